# These modules are imported when they are first used as attributes of the package.
from . import exposing as exposing
from . import keys as keys
from . import whole as whole
