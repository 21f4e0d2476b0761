# These modules are imported when they are first used as attributes of the package.
from . import checkpoint as checkpoint
from . import collections as collections
from . import function_names as function_names
from . import library as library
from . import meta_graph as meta_graph
from . import ops as ops
from . import ports as ports
from . import references as references
from . import signatures as signatures
from . import tensor_spans as tensor_spans
from . import variables as variables
