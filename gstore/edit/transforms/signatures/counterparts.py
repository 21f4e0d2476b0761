"""Matching the nodes of an inlined main graph with their counterparts in a signature's wrapper.

Once the main graph is inlined, each node of a signature exists twice: there, and in the wrapper's functions.
"""

from gstore.analysis.flat.expand import Expansion
from gstore.analysis.flat.inlined import InlinedNode
from gstore.analysis.flat.naming import Paths


def call_path(inlined_name: str) -> str:
    """Return the name of an inlined node without that of the signature's call.

    >>> call_path("StatefulPartitionedCall_1/inner/Relu")
    'inner/Relu'
    """
    return inlined_name.partition("/")[2]


def by_call_path(wrapper: Expansion) -> dict[str, InlinedNode]:
    """Return the nodes that a wrapper runs, by their call paths."""
    paths = Paths()
    return {paths.name(node): node for node in wrapper.nodes if node.is_from_stored_body() and not node.row.stand_in}
