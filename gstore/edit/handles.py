"""Handles, by which a user refers to the nodes that a mutation adds."""

from gstore.core.rows import NodeRow
from gstore.core.values import DType
from gstore.edit.staging import Draft
from gstore.edit.workspace import Workspace
from gstore.tf.node_refs import NodeBase
from gstore.tf.ops.arguments import Arguments


class AddedNode:
    """Follows one added node through the later edits of its mutation."""

    def __init__(self, workspace: Workspace, body: str, draft: Draft) -> None:
        self.body = body
        self.id = draft.row.id
        self.draft = draft  # the node's latest draft
        self._workspace = workspace
        self._outputs: Arguments | None = None
        self.outputs()  # cache them now, so that the handle has them even if the mutation fails

    @property
    def row(self) -> NodeRow:
        """The node as it is staged, or else as it was applied. A removed node keeps its last row."""
        if self.draft.is_staged:
            return self.draft.row
        changes = self._workspace.overlay.delta.bodies[self.body]
        return changes.nodes.after(self.id, None) or self.draft.row

    def outputs(self) -> Arguments | None:
        """Return the outputs of the node's op, or None if the op is unknown.

        Once the mutation has ended no op can be looked up, so the last answer is returned.
        """
        if self._workspace.overlay.is_open:
            self._outputs = self._workspace.state.ops.outputs(self.row.op, self.row.attrs)
        return self._outputs


class Handle:
    """A node that a mutation added, as returned by `Mutation.add_node` and `Mutation.build`.

    In later edits of that mutation it stands for the node, and as an input for the node's output 0.
    """

    def __init__(self, node: AddedNode) -> None:
        self._node = node

    @property
    def name(self) -> str:
        """The node's current name, which follows later edits of the mutation."""
        return self._node.row.name

    @property
    def output_types(self) -> tuple[DType | None, ...] | None:
        """The type of each output port, or None if the op is unknown. A type that cannot be told is None."""
        outputs = self._node.outputs()
        return outputs.dtypes() if outputs else None

    def output(self, port: int) -> str:
        """Return the input that reads the node's output `port`, such as "split:1"."""
        return f"{self.name}:{port}"

    def __repr__(self) -> str:
        return f"<Handle {self.name!r}>"


NodeLike = str | int | NodeBase | Handle  # a number is an index into the nodes that the mutation added


class Handles:
    """All the nodes that one mutation has added, numbered in order from 0."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._nodes: list[AddedNode] = []
        self._numbers: dict[tuple[str, int], int] = {}  # by body and id
        self._by_handle: dict[Handle, AddedNode] = {}
        self._handles: dict[AddedNode, Handle] = {}
        self._applied_count = 0  # the nodes after these are only staged

    def __len__(self) -> int:
        return len(self._nodes)

    def add(self, body: str, draft: Draft) -> Handle:
        """Register a newly staged node, and return its handle."""
        node = AddedNode(self._workspace, body, draft)
        self._numbers[body, node.id] = len(self._nodes)
        self._nodes.append(node)
        handle = Handle(node)
        self._by_handle[handle] = node
        self._handles[node] = handle
        return handle

    def find(self, given: Handle | int) -> AddedNode | None:
        """Return the node for a handle or a number, or None if it is not one of this mutation's."""
        if isinstance(given, Handle):
            return self._by_handle.get(given)
        return self._nodes[given] if 0 <= given < len(self._nodes) else None

    def added_since(self, first: int, body: str) -> list[Handle]:
        """Return the handles of a body's nodes from number `first` on, apart from those whose drafts are removed."""
        nodes = [node for node in self._nodes[first:] if node.body == body and not node.draft.removed]
        return [self._handles[node] for node in nodes]

    def forget_since(self, first: int) -> None:
        """Forget the nodes from number `first` on, even if they were applied."""
        self._applied_count = first
        self.forget_staged()

    def number(self, body: str, node: int) -> int:
        """Return the number of an added node, given its body and id."""
        return self._numbers[body, node]

    def track_draft(self, body: str, draft: Draft) -> None:
        """Make a node's handle show a new draft, if the node has a handle."""
        number = self._numbers.get((body, draft.row.id))
        if number is not None:
            self._nodes[number].draft = draft

    def keep_staged(self) -> None:
        """Record that the staged nodes have been applied."""
        self._applied_count = len(self._nodes)

    def forget_staged(self) -> None:
        """Forget the nodes that were added since the last successful apply."""
        for node in self._nodes[self._applied_count :]:
            del self._numbers[node.body, node.id]
        del self._nodes[self._applied_count :]

    def cache_outputs(self) -> None:
        """Look up each node's outputs, so that its handle can still give them after the mutation has ended."""
        for node in self._nodes:
            node.outputs()
