# These modules are imported when they are first used as attributes of the package.
from . import first_rows as first_rows
