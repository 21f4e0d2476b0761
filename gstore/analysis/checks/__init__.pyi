# These modules are imported when they are first used as attributes of the package.
from . import graph as graph
from . import rules as rules
from . import servable as servable
from . import violations as violations
