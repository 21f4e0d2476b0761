"""What the Mutation objects of one transaction share, and how they turn a user's arguments into drafts."""

import operator
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from gstore import limits, proto
from gstore.core import attr_sets, attr_values, elements, tensor_values, wire
from gstore.core.attr_sets import Large, Stored
from gstore.core.blobs import Blobs
from gstore.core.rows import NodeRow
from gstore.edit.builder import check_forward, constant, is_constant_value
from gstore.edit.journal import Journal
from gstore.edit.rewrites import refusal
from gstore.edit.staging import Draft, Staging
from gstore.edit.workspace import Workspace
from gstore.errors import Fault, NotFoundError
from gstore.node import Node, locate
from gstore.system.collector import collector_paused
from gstore.tf.ops.arguments import Arguments
from gstore.values import DType, Forward


class Handle:
    """A node that a mutation added. It stands for that node in later edits, and for its output 0 as an input."""

    def __init__(self, editor: "Editor", body: str, draft: Draft, outputs: Arguments | None) -> None:
        self._editor, self._body, self._draft, self._outputs = editor, body, draft, outputs

    @property
    def name(self) -> str:
        row = self._editor.current(self._body, self._draft.row.id) if self._editor.workspace.graph.is_open else None
        return (row or self._draft.row).name

    @property
    def output_types(self) -> tuple[DType | None, ...] | None:
        """One for each port, or None if the op is unknown."""
        return self._outputs.dtypes() if self._outputs else None

    def output(self, port: int) -> str:
        """The input that reads one of its ports."""
        return f"{self.name}:{port}"

    def __repr__(self) -> str:
        return f"<Handle {self.name!r}>"


NodeLike = str | int | Node | Handle


class _Narrowed(NamedTuple):
    """An array that a Const stored in its own type, such as float32 in bfloat16."""

    given: proto.AttrValue
    stored: Stored


class Editor:
    def __init__(self, workspace: Workspace, overwrite: bool) -> None:
        self.workspace = workspace
        self.staging, self.journal = Staging(workspace, overwrite), Journal()
        self.handles: list[Handle] = []
        self.forwards: list[tuple[str, str, Forward]] = []
        self.revision: int | None = None
        self.warnings: list[Fault] = []
        self._applied_handles = 0
        self._narrowed: dict[tuple[str, int], _Narrowed] = {}

    def record(self, body: str, verb: str, **fields: Any) -> None:
        self.journal.staged.append({"do": verb, **fields, **({"function": body} if body else {})})

    def reset(self) -> None:
        self.staging.clear()
        del self.handles[self._applied_handles :], self.forwards[:], self.journal.staged[:]

    def apply(self, *, logged: bool) -> None:
        self.workspace.graph.base  # noqa: B018  (raises once the mutation has ended)
        if not self.journal.staged:
            return
        try:
            with collector_paused(), self.workspace.atomic():
                self.staging.apply()
                for promise in self.forwards:
                    check_forward(self.workspace.state, *promise)
            self.journal.applied += self.journal.staged + [{"do": "apply"}] * logged
            self._applied_handles = len(self.handles)
        finally:
            self.reset()

    @contextmanager
    def whole_edit(self, body: str, verb: str) -> Iterator[dict[str, Any]]:
        """Apply what is staged, then run an edit whole or not at all. The block fills in the edit's log entry."""
        self.apply(logged=True)
        fields: dict[str, Any] = {}
        with collector_paused(), self.workspace.atomic():
            yield fields
        if self.journal.applied[-1:] == [{"do": "apply"}]:  # which this edit implies
            self.journal.applied.pop()
        self.record(body, verb, **fields)
        self.journal.applied.append(self.journal.staged.pop())

    def add(self, body: str, draft: Draft) -> Handle:
        self.staging.add(body, draft)
        self.handles.append(Handle(self, body, draft, self.workspace.ops.outputs(draft.row.op, draft.row.attrs)))
        return self.handles[-1]

    def current(self, body: str, node: int) -> NodeRow | None:
        draft = self.staging.get(body, node)
        return draft.row if draft else next(iter(self.workspace.graph.body(body).numbered([node])), None)

    def draft(self, body: str, node: NodeLike) -> tuple[Draft, str | int]:
        """The draft of a node, and how the log refers to it."""
        if isinstance(node, str):
            return self.staging.draft(body, self.workspace.require(body, [node])[0]), node
        number = self._id_of(body, node)
        draft = self.staging.get(body, number) or self.staging.draft(body, self._row(body, number, node))
        if draft.old:
            return draft, draft.old.name
        staged = range(len(self.handles) - 1, self._applied_handles - 1, -1)
        return draft, next(at for at in staged if self.handles[at]._draft is draft)

    def rows(self, body: str, nodes: tuple[NodeLike, ...]) -> list[NodeRow]:
        """Applied nodes, each once."""
        named = self.workspace.require(body, [node for node in nodes if isinstance(node, str)])
        others = [self._row(body, self._id_of(body, node), node) for node in nodes if not isinstance(node, str)]
        return list(dict.fromkeys(named + others))

    def _row(self, body: str, number: int, node: NodeLike) -> NodeRow:
        for row in self.workspace.graph.body(body).numbered([number]):
            return row
        if self.workspace.base:
            self.workspace.base.check(body, [number])
        raise NotFoundError.of("no_node", f"the node of {node!r} is not in the graph any more")

    def _id_of(self, body: str, node: object) -> int:
        if type(node) is int:
            if not 0 <= node < len(self.handles):
                raise NotFoundError.of("no_node", "that number is not one of an added node; they count from 0")
            node = self.handles[node]
        if isinstance(node, Handle) and node._editor is self and node._body == body:
            return node._draft.row.id
        if isinstance(node, Node):
            state, its_body, row = locate(node)
            ours = self.workspace.state.identity
            if its_body == body and (
                state.identity == ours or (state.identity.revision and state.identity.graph == ours.graph)
            ):
                return row.id
        raise refusal(body, f"{node!r:.80} is not a name, nor a node or handle of this graph and body")

    def input_text(self, body: str, given: object) -> str:
        if isinstance(given, str):
            return limits.checked_text(given, "input", most=2 * limits.NAME_BYTES)
        row = self.current(body, self._id_of(body, given))
        if row is None:
            raise NotFoundError.of("no_node", f"the node of {given!r} is not in the graph any more")
        return row.name

    def index(self, body: str, index: Any) -> int:
        if not hasattr(index, "__index__") or not 0 <= index <= limits.PORT:
            raise refusal(body, f"an input's index counts from 0, so it cannot be {index!r:.40}")
        return operator.index(index)

    def attr(self, body: str, row: NodeRow, key: str, value: Any) -> Stored:
        """A value in the kind that the op declares, where it fits, unless the node already holds it in its own kind."""
        current, options, problem = attr_sets.values_of(row.attrs).get(key), [], None
        limits.checked_text(key, "attribute key", most=None)
        if is_constant_value(row.op, key, value) and not _is_held_as_other_kind(current, value):
            try:
                value = self._constant(body, row, value)
            except (ValueError, TypeError) as error:
                raise refusal(body, f"attribute {key!r} of {row.name!r} cannot be set: {error}", row.name) from None
        is_plain = not wire.is_message(value, "AttrValue")
        for kind in dict.fromkeys([self.workspace.ops.declared_kind(row.op, key) if is_plain else None, None]):
            try:
                options.append(attr_sets.store(key, attr_values.from_python(value, kind), self.workspace.graph.blobs))
            except (ValueError, TypeError, OverflowError, RecursionError) as error:
                problem = problem or error
        if current is not None and current in options:
            if isinstance(current, Large):
                self._note_if_stored(body, row, key, current)
            return current
        if not options or (problem and isinstance(value, str)):  # text that is not the type it should name is a typo
            raise refusal(body, f"attribute {key!r} of {row.name!r} cannot be set: {problem}", row.name)
        return options[0]

    def _constant(self, body: str, row: NodeRow, value: Any) -> proto.AttrValue:
        declared = _constant_type(row)
        try:
            typed = constant(value, declared)
        except tensor_values.WrongKindError:
            return constant(value, None)  # its dtype may be set next, and the commit warns if it is not
        if declared in elements.READ_AS and typed.tensor.dtype == declared and tensor_values.is_tensor(value):
            self._narrowed[body, row.id] = _Narrowed(constant(value, None), attr_sets.store("value", typed, Blobs()))
        return typed

    def value_for_new_type(self, body: str, row: NodeRow) -> proto.AttrValue | None:
        """The array that a Const was given in this mutation, if it was narrowed and the Const now has its type."""
        narrowed = self._narrowed.get((body, row.id))
        if narrowed is None or narrowed.stored != attr_sets.values_of(row.attrs).get("value"):
            return None
        return narrowed.given if narrowed.given.tensor.dtype == _constant_type(row) else None

    def _note_if_stored(self, body: str, row: NodeRow, key: str, value: Large) -> None:
        if any(
            attr_sets.values_of(r.attrs).get(key) == value
            for r in self.workspace.graph.base.body(body).numbered([row.id])
        ):
            self.journal.stored_blobs.add(value.digest)

    def attrs(self, body: str, row: NodeRow, values: Mapping[str, Any]) -> dict[str, Stored | None]:
        return {key: self.attr(body, row, key, value) for key, value in values.items()}


def _constant_type(row: NodeRow) -> DType:
    return DType(attr_sets.peek(attr_sets.values_of(row.attrs).get("dtype")).type).base


def _is_held_as_other_kind(current: Stored | None, value: Any) -> bool:
    """Whether a malformed Const, whose value is no tensor, is being given that value again."""
    if current is None or attr_sets.peek(current).HasField("tensor"):
        return False
    try:
        return current == attr_sets.store("value", attr_values.from_python(value), Blobs())
    except (ValueError, TypeError, OverflowError, RecursionError):
        return False
