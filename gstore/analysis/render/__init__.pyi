# These modules are imported when they are first used as attributes of the package.
from . import draw as draw
from . import layers as layers
from . import outline as outline
