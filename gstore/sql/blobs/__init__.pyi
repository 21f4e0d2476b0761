# These modules are imported when they are first used as attributes of the package.
from . import blob_reads as blob_reads
from . import segments as segments
