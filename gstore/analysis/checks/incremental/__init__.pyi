# These modules are imported when they are first used as attributes of the package.
from . import cycles as cycles
from . import frames as frames
from . import model as model
from . import shapes as shapes
