# These modules are imported when they are first used as attributes of the package.
from . import blame as blame
from . import compare as compare
from . import creation as creation
from . import edit_runs as edit_runs
from . import entries as entries
from . import free_form as free_form
from . import frozen_fields as frozen_fields
from . import log as log
from . import merge as merge
from . import merge_graphs as merge_graphs
from . import push as push
from . import rebase as rebase
from . import undo as undo
from . import update as update
from . import variable_log as variable_log
from . import verify as verify
