# These modules are imported when they are first used as attributes of the package.
from . import assemble as assemble
from . import checkpoints as checkpoints
from . import export as export
from . import kinds as kinds
from . import numpy_files as numpy_files
from . import paths as paths
from . import read as read
from . import sources as sources
from . import text as text
