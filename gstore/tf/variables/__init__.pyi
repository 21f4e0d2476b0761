# These modules are imported when they are first used as attributes of the package.
from . import lookup as lookup
from . import relevance as relevance
