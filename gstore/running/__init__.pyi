# These modules are imported when they are first used as attributes of the package.
from . import bisect as bisect
from . import comparison as comparison
from . import feeds as feeds
from . import model as model
from . import options as options
