# These modules are imported when they are first used as attributes of the package.
from . import checks as checks
from . import flat as flat
from . import frames as frames
from . import order as order
from . import patterns as patterns
from . import precompute as precompute
from . import reach as reach
from . import render as render
from . import repeats as repeats
from . import scopes as scopes
from . import search as search
from . import shapes as shapes
from . import subgraphs as subgraphs
from . import summary as summary
from . import weight_sources as weight_sources
