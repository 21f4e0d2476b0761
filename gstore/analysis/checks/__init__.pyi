# These modules are imported when they are first used as attributes of the package.
from . import gate as gate
from . import graph as graph
from . import nans as nans
from . import new_violations as new_violations
from . import promotion as promotion
from . import rules as rules
from . import shapes as shapes
