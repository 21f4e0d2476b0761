# These modules are imported when they are first used as attributes of the package.
from . import diff as diff
from . import draw as draw
from . import sides as sides
from . import significant as significant
