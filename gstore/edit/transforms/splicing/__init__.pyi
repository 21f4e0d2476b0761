# These modules are imported when they are first used as attributes of the package.
from . import splice as splice
