# These modules are imported when they are first used as attributes of the package.
from . import by_function as by_function
from . import rewrite as rewrite
