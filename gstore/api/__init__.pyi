# These modules are imported when they are first used as attributes of the package.
from . import match as match
from . import mutation as mutation
from . import variable as variable
from . import visits as visits
