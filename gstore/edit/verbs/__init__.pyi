# These modules are imported when they are first used as attributes of the package.
from . import adding as adding
from . import parameters as parameters
