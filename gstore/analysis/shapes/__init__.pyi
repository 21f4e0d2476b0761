# These modules are imported when they are first used as attributes of the package.
from . import kinds as kinds
from . import lookup as lookup
