# These modules are imported when they are first used as attributes of the package.
from . import blobs as blobs
from . import derived as derived
from . import metadata as metadata
from . import notes as notes
from . import objects as objects
from . import read as read
from . import transfer as transfer
from . import write as write
