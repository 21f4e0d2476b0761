"""Handles, by which a user refers to the nodes that a mutation adds."""

from gstore.core.rows import NodeRow
from gstore.core.values import DType
from gstore.edit.staging import Draft
from gstore.edit.workspace import Workspace
from gstore.tf.node_refs import NodeBase
from gstore.tf.ops.arguments import Arguments


class Handle:
    """A node that a mutation added, as returned by `Mutation.add_node` and `Mutation.build`.

    In later edits of that mutation it stands for the node, and as an input for the node's output 0.
    """

    __slots__ = ("_handles", "_serial")

    def __init__(self, handles: "Handles", serial: int) -> None:
        self._handles = handles
        self._serial = serial

    @property
    def name(self) -> str:
        """The node's current name, which follows later edits of the mutation."""
        return self._handles.row(self._serial).name

    @property
    def output_types(self) -> tuple[DType | None, ...] | None:
        """The type of each output port, or None if the op is unknown. A type that cannot be told is None."""
        outputs = self._handles.outputs(self._handles.row(self._serial))
        return outputs.dtypes() if outputs else None

    def output(self, port: int) -> str:
        """Return the input that reads the node's output `port`, such as "split:1"."""
        return f"{self.name}:{port}"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Handle) and (self._handles, self._serial) == (other._handles, other._serial)

    def __hash__(self) -> int:
        return self._serial

    def __repr__(self) -> str:
        return f"<Handle {self.name!r}>"


NodeLike = str | int | NodeBase | Handle  # a number is an index into the nodes that the mutation added


class Handles:
    """All the nodes that one mutation has added, numbered in order from 0.

    A Handle has a serial number instead, which is never used again, even if its node is discarded.
    """

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._drafts: list[Draft] = []  # the latest draft of each node, by serial number
        self._last_rows: list[NodeRow] = []  # which take the place of the drafts when the mutation ends
        self._serials: list[int] = []  # by number
        self._numbers: dict[str, dict[int, int]] = {}  # by body and id
        self._applied_count = 0  # the nodes after these are only staged
        self._outputs: dict[tuple[str, bytes], Arguments | None] = {}  # by op and attributes

    def __len__(self) -> int:
        return len(self._serials)

    def add(self, draft: Draft) -> Handle:
        """Register a newly staged node, and return its handle."""
        row = draft.row
        serial = len(self._drafts)
        if draft.body not in self._numbers:
            self._numbers[draft.body] = {}
        self._numbers[draft.body][row.id] = len(self._serials)
        self._serials.append(serial)
        self._drafts.append(draft)
        if (row.op, row.attrs) not in self._outputs:  # so that the handle has them even if the mutation fails
            self.outputs(row)
        return Handle(self, serial)

    def row(self, serial: int) -> NodeRow:
        """Return a node as it is staged, or else as it was applied. A removed node keeps its last row."""
        if self._last_rows:
            return self._last_rows[serial]
        draft = self._drafts[serial]
        if draft.is_staged:
            return draft.row
        return self._workspace.overlay.delta.bodies[draft.body].nodes.after(draft.row.id, None) or draft.row

    def outputs(self, row: NodeRow) -> Arguments | None:
        """Return the outputs of a node's op, or None if the op is unknown.

        Once the mutation has ended no op can be looked up, so the last answer is returned.
        """
        if self._workspace.overlay.is_open:
            self._outputs[row.op, row.attrs] = self._workspace.state.ops.outputs(row.op, row.attrs)
        return self._outputs.get((row.op, row.attrs))

    def find(self, given: Handle | int) -> Draft | None:
        """Return the draft for a handle or a number, or None if it is not one of this mutation's nodes."""
        if isinstance(given, Handle):
            return self._drafts[given._serial] if given._handles is self else None  # noqa: SLF001
        return self._drafts[self._serials[given]] if 0 <= given < len(self._serials) else None

    def added_since(self, first: int, body: str) -> list[Handle]:
        """Return the handles of a body's nodes from number `first` on, apart from those whose drafts are removed."""
        drafts = {serial: self._drafts[serial] for serial in self._serials[first:]}
        return [Handle(self, serial) for serial, draft in drafts.items() if draft.body == body and not draft.removed]

    def forget_since(self, first: int) -> None:
        """Forget the nodes from number `first` on, even if they were applied."""
        self._applied_count = first
        self.forget_staged()

    def number(self, draft: Draft) -> int:
        """Return the number of an added node."""
        return self._numbers[draft.body][draft.row.id]

    def track_draft(self, draft: Draft) -> None:
        """Make a node's handle show a new draft, if the node has a handle."""
        if self._serials and draft.row.id in self._numbers.get(draft.body, ()):
            self._drafts[self._serials[self.number(draft)]] = draft

    def keep_staged(self) -> None:
        """Record that the staged nodes have been applied."""
        self._applied_count = len(self._serials)

    def forget_staged(self) -> None:
        """Forget the nodes that were added since the last successful apply."""
        while len(self._serials) > self._applied_count:
            draft = self._drafts[self._serials.pop()]
            del self._numbers[draft.body][draft.row.id]

    def close(self) -> None:
        """Keep of each node only its last row, which is all that its handle shows."""
        self._last_rows = list(map(self.row, range(len(self._drafts))))
        self._drafts = []

    def cache_outputs(self) -> None:
        """Look up each node's outputs, so that its handle can still give them after the mutation has ended."""
        for body in self._numbers:
            rows = self._workspace.overlay.delta.bodies[body].nodes.opened()
            added = self._numbers[body]
            for row in {(row.op, row.attrs): row for row in rows if row.id in added}.values():
                self.outputs(row)
