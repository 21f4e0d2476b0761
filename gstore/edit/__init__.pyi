# These modules are imported when they are first used as attributes of the package.
from . import commit as commit
from . import context as context
from . import edit_log as edit_log
from . import review as review
from . import verbs as verbs
from . import workspace as workspace
