"""What the layers below `api/` know of the nodes and views that users pass to an edit."""

from typing import NamedTuple

from gstore.core.rows import NodeRow
from gstore.tf.state import State


class BodyRef(NamedTuple):
    """One body of a state, which is what a View shows."""

    state: State
    body: str


class NodeRef(NamedTuple):
    """A node's row, with the state and the body that store it."""

    state: State
    body: str
    row: NodeRow


class NodeBase:
    """The base class of the public Node."""

    __slots__ = ()

    @property
    def name(self) -> str:
        """The node's name in the view that it came from."""
        raise NotImplementedError

    def _ref(self) -> NodeRef:
        """Return the stored node that this Node shows."""
        raise NotImplementedError


def ref_of(node: NodeBase) -> NodeRef:
    """Return the stored node that a Node shows. A node of a flat view is stored elsewhere, under another name."""
    return node._ref()  # noqa: SLF001  (a Node has no public name for it)
