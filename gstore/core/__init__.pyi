# These modules are imported when they are first used as attributes of the package.
from . import attr_sets as attr_sets
from . import attr_values as attr_values
from . import byte_planes as byte_planes
from . import columns as columns
from . import compare as compare
from . import constants as constants
from . import elements as elements
from . import markup as markup
from . import packing as packing
from . import patching as patching
from . import removal as removal
from . import summaries as summaries
