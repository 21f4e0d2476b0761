# These modules are imported when they are first used as attributes of the package.
from . import annotating as annotating
from . import commit as commit
from . import conflicts as conflicts
from . import context as context
from . import edit_log as edit_log
from . import node_builder as node_builder
from . import replacing as replacing
from . import resizing as resizing
from . import retyping as retyping
from . import review as review
from . import shape_edits as shape_edits
from . import side_files as side_files
from . import validate as validate
from . import verbs as verbs
from . import workspace as workspace
