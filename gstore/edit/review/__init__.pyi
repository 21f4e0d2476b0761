# These modules are imported when they are first used as attributes of the package.
from . import before_commit as before_commit
from . import loaders as loaders
from . import methods as methods
from . import old_names as old_names
from . import rule_checks as rule_checks
from . import size_checks as size_checks
