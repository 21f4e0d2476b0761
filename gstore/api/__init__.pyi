# These modules are imported when they are first used as attributes of the package.
from . import data_frames as data_frames
from . import match as match
from . import mutation as mutation
from . import variable as variable
from . import view as view
from . import view_display as view_display
from . import visits as visits
