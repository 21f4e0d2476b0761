# These modules are imported when they are first used as attributes of the package.
from . import backends as backends
from . import object_store as object_store
