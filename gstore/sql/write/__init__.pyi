# These modules are imported when they are first used as attributes of the package.
from . import first_rows as first_rows
from . import new_blobs as new_blobs
