"""The nodes that a mutation adds, as its user holds them."""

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
        self.draft = draft  # the latest that was staged
        self._workspace = workspace
        self._outputs: Arguments | None = None
        self.outputs()  # so that it has an answer even if the mutation fails

    @property
    def row(self) -> NodeRow:
        """As staged, or else as applied. A node that is gone stays as it last was."""
        if self.draft.is_staged:
            return self.draft.row
        return self._workspace.overlay.delta.bodies[self.body].nodes.after(self.id, None) or self.draft.row

    def outputs(self) -> Arguments | None:
        """Once the mutation has ended no op can be looked up, so the last answer stands."""
        if self._workspace.overlay.is_open:
            self._outputs = self._workspace.state.ops.outputs(self.row.op, self.row.attrs)
        return self._outputs


class Handle:
    """A node that a mutation added. It stands for that node in later edits, and for its output 0 as an input."""

    def __init__(self, node: AddedNode) -> None:
        self._node = node

    @property
    def name(self) -> str:
        return self._node.row.name

    @property
    def output_types(self) -> tuple[DType | None, ...] | None:
        """One for each port, or None if the op is unknown."""
        outputs = self._node.outputs()
        return outputs.dtypes() if outputs else None

    def output(self, port: int) -> str:
        """The input that reads one of its ports."""
        return f"{self.name}:{port}"

    def __repr__(self) -> str:
        return f"<Handle {self.name!r}>"


NodeLike = str | int | NodeBase | Handle  # a number counts the nodes that the mutation added


class Handles:
    """All the nodes that one mutation has added, in order."""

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
        node = AddedNode(self._workspace, body, draft)
        self._numbers[body, node.id] = len(self._nodes)
        self._nodes.append(node)
        handle = Handle(node)
        self._by_handle[handle] = node
        self._handles[node] = handle
        return handle

    def find(self, given: Handle | int) -> AddedNode | None:
        """None for a handle of another mutation, or a number that no node has."""
        if isinstance(given, Handle):
            return self._by_handle.get(given)
        return self._nodes[given] if 0 <= given < len(self._nodes) else None

    def added_since(self, first: int, body: str) -> list[Handle]:
        """The handles from this number on, of the nodes that a body still has or is to get."""
        nodes = [node for node in self._nodes[first:] if node.body == body and not node.draft.removed]
        return [self._handles[node] for node in nodes]

    def forget_since(self, first: int) -> None:
        self._applied_count = first
        self.forget_staged()

    def number(self, body: str, node: int) -> int:
        return self._numbers[body, node]

    def follow(self, body: str, draft: Draft) -> None:
        """Show a new draft through the node's handle, if it has one."""
        number = self._numbers.get((body, draft.row.id))
        if number is not None:
            self._nodes[number].draft = draft

    def keep_staged(self) -> None:
        self._applied_count = len(self._nodes)

    def forget_staged(self) -> None:
        for node in self._nodes[self._applied_count :]:
            del self._numbers[node.body, node.id]
        del self._nodes[self._applied_count :]

    def settle(self) -> None:
        """Work out what each handle says after the mutation has ended."""
        for node in self._nodes:
            node.outputs()
