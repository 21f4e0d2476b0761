# These modules are imported when they are first used as attributes of the package.
from . import bulk as bulk
from . import changes as changes
from . import small_bodies as small_bodies
