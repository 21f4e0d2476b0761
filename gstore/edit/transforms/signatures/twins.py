"""Once the main graph is inlined, each node of a signature is there twice: in it, and in the wrapper's functions."""

from gstore.analysis.flat.expand import Expansion
from gstore.analysis.flat.inlined import InlinedNode
from gstore.analysis.flat.naming import Paths


def call_path(inlined_name: str) -> str:
    """The name of an inlined node without that of the signature's call.

    >>> call_path("StatefulPartitionedCall_1/inner/Relu")
    'inner/Relu'
    """
    return inlined_name.partition("/")[2]


def by_call_path(wrapper: Expansion) -> dict[str, InlinedNode]:
    """The nodes that a wrapper runs."""
    paths = Paths()
    return {paths.name(copy): copy for copy in wrapper.copies if copy.is_of_its_body() and not copy.row.stand_in}
