# These modules are imported when they are first used as attributes of the package.
from . import elsewhere as elsewhere
from . import layers as layers
from . import state as state
