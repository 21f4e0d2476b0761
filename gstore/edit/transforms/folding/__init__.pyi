# These modules are imported when they are first used as attributes of the package.
from . import batch_norms as batch_norms
from . import constants as constants
