"""The edits that a user can make."""

from collections.abc import Iterable, Mapping
from typing import Any

from google.protobuf import json_format
from google.protobuf.message import Message

from gstore import limits, proto
from gstore.core import attr_sets, attr_values, wire
from gstore.core.inputs import CONTROL, Input, normalised
from gstore.core.rows import MAIN, NodeRow
from gstore.core.tensor import to_shape
from gstore.edit import bypass, extract, prune, rewrites, script, shapes
from gstore.edit.builder import Builder, with_constant_type
from gstore.edit.editor import Editor, Handle, NodeLike
from gstore.edit.extract import Report
from gstore.edit.journal import LoggedAttr
from gstore.edit.rewrites import refusal
from gstore.edit.staging import Draft, with_attrs
from gstore.errors import Fault, not_found
from gstore.sql import shared
from gstore.values import Forward
from gstore.view import View


class Mutation:
    """Edits to a graph, or to one function's body, inside the transaction that `Graph.mutate` opened.

    A node is given by its name as of the last apply, as a Node, or as the Handle that added it.
    The primitives, up to `remove_attr`, only stage, and have TensorFlow's semantics: inputs refer to names, and
    nothing follows a node that is renamed. Each later edit applies what is staged, and then itself.
    """

    def __init__(self, editor: Editor, body: str = MAIN) -> None:
        self._editor, self._workspace, self._body = editor, editor.workspace, body

    @property
    def view(self) -> View:
        """Sees what this mutation has applied. It is invalid after the block."""
        return View(self._workspace.state, self._body)

    @property
    def revision(self) -> int | None:
        """After the block, the revision that it made, or None if nothing changed."""
        return self._editor.revision

    @property
    def warnings(self) -> list[Fault]:
        """After the block, what it also issued as GraphWarnings."""
        return list(self._editor.warnings)

    def function(self, name: str) -> "Mutation":
        """The same edits for a function's body. They reach every caller of that function."""
        self._workspace.graph.require_body(name)
        return Mutation(self._editor, name)

    def add_node(
        self,
        name: str | Message,
        op: str | None = None,
        inputs: Iterable[NodeLike] = (),
        device: str = "",
        attrs: Mapping[str, Any] | None = None,
    ) -> Handle:
        """Add a node as given, or a NodeDef, without asking whether it suits its op."""
        rest = proto.NodeDef()
        if wire.is_message(name, "NodeDef") and isinstance(name, Message):
            node = proto.NodeDef.FromString(name.SerializeToString())
            name, op, inputs, device = node.name, node.op, list(node.input), node.device
            attrs = {**node.attr, **(attrs or {})}
            rest.CopyFrom(node)
            for field in ("name", "op", "input", "device", "attr"):
                rest.ClearField(field)
        if not isinstance(name, str) or op is None:
            raise refusal(self._body, "add_node takes a name and an op, or a NodeDef")
        texts = self._texts(inputs)
        reads = list(map(self._input, texts))
        try:
            attrs = with_constant_type(op, attrs or {})
        except (ValueError, TypeError) as error:
            raise refusal(self._body, f"attribute 'value' of {name!r} cannot be set: {error}", name) from None
        draft = self._new_draft(name, op, device, rest.SerializeToString(), reads, attrs)
        fields = {"name": name, "op": op, "input": texts, "device": device, "attr": _logged(draft.row)}
        definition = {key: value for key, value in fields.items() if value} | json_format.MessageToDict(rest)
        self._editor.record(self._body, "add_node", **{"def": definition})
        return self._editor.add(self._body, draft)

    def build(
        self,
        name: str,
        op: str,
        *inputs: NodeLike | Forward | Iterable[NodeLike | Forward],
        controls: Iterable[NodeLike] = (),
        device: str = "",
        attrs: Mapping[str, Any] | None = None,
    ) -> Handle:
        """Add a node that is checked against its op, with inferred and default attributes filled in.

        Give one input for each of the op's arguments, and a list where it takes a list. Raises BuildError.
        """
        editor, body = self._editor, self._body

        def tensor(given: Any) -> str | Forward:
            if isinstance(given, Forward):
                return Forward(editor.input_text(body, given.name), _converted(body, attr_values.to_dtype, given.dtype))
            return editor.input_text(body, given)

        arguments = [list(map(tensor, each)) if isinstance(each, list | tuple) else tensor(each) for each in inputs]
        waited = [text.removeprefix("^") for text in self._texts(controls)]
        builder = Builder(
            self._workspace.state, body, name, limits.checked_text(op, "op"), lambda n: editor.staging.holder(body, n)
        )
        builder.build(arguments, attrs := attrs or {})
        draft = self._new_draft(
            name, op, device, b"", builder.inputs + [self._control(each) for each in waited], builder.attrs
        )
        flat = (each for argument in arguments for each in (argument if isinstance(argument, list) else [argument]))
        editor.forwards += [(body, name, each) for each in flat if isinstance(each, Forward)]
        logged_keys = {*attrs, "dtype"} if op == "Const" else attrs  # a replay does not infer it from an AttrValue
        given = {key: value for key, value in _logged(draft.row).items() if key in logged_keys}
        editor.record(body, "build", name=name, op=op, inputs=arguments, controls=waited, device=device, attrs=given)
        return editor.add(body, draft)

    def remove_node(self, node: NodeLike) -> None:
        self._draft("remove_node", node).removed = True

    def set_name(self, node: NodeLike, name: str) -> None:
        """Its consumers keep reading the old name. `rename` is the edit that takes them along."""
        draft = self._draft("set_name", node, name=limits.checked_text(name, "node name"))
        self._editor.staging.rename(self._body, draft, name)

    def set_op(self, node: NodeLike, op: str) -> None:
        draft = self._draft("set_op", node, op=limits.checked_text(op, "op"))
        draft.row = draft.row._replace(op=op)

    def set_device(self, node: NodeLike, device: str) -> None:
        draft = self._draft("set_device", node, device=limits.checked_text(device, "device"))
        draft.row = draft.row._replace(device=device)

    def set_fanin(self, node: NodeLike, index: int, input: NodeLike) -> None:
        """Fill or replace one regular input. It may lie past the end, if no gap is left at the apply."""
        index, text = self._editor.index(self._body, index), self._editor.input_text(self._body, input)
        if (read := self._input(text)).output_index == CONTROL:
            raise refusal(self._body, f"{text!r} is a control input; use add_control")
        self._draft("set_fanin", node, index=index, input=text).slots[index] = read

    def remove_fanin(self, node: NodeLike, index: int) -> None:
        """Empty one slot. Later inputs do not shift down."""
        index = self._editor.index(self._body, index)
        self._draft("remove_fanin", node, index=index).slots[index] = None

    def add_control(self, node: NodeLike, input: NodeLike) -> None:
        source = self._control(input).src
        self._draft("add_control", node, input=source).controls[source] = True

    def remove_control(self, node: NodeLike, input: NodeLike) -> None:
        source = self._control(input).src
        self._draft("remove_control", node, input=source).controls[source] = False

    def set_attr(self, node: NodeLike, key: str, value: Any) -> None:
        """Takes what `Node.attrs` gives, text, arrays, AttrValues, and TensorFlow's tensors, shapes and types."""
        draft, logged = self._editor.draft(self._body, node)
        draft.set_attr(key, stored := self._editor.attr(self._body, draft.row, key, value))
        self._editor.record(self._body, "set_attr", node=logged, key=key, value=LoggedAttr(stored))
        if key == "dtype" and (retyped := self._editor.value_for_new_type(self._body, draft.row)):
            self.set_attr(node, "value", retyped)

    def remove_attr(self, node: NodeLike, key: str) -> None:
        self._draft("remove_attr", node, key=limits.checked_text(key, "attribute key", most=None)).set_attr(key, None)

    def reset(self) -> None:
        """Forget what is staged, in every body."""
        self._editor.reset()

    def apply(self) -> None:
        """Validate what is staged and show it in `view`. A failure discards it, and keeps what was applied before."""
        self._editor.apply(logged=True)

    def rename(self, old: NodeLike, new: str) -> None:
        """Rename a node. Its consumers and every other reference follow."""
        with self._editor.whole_edit(self._body, "rename") as entry:
            [row] = self._editor.rows(self._body, (old,))
            rewrites.rename(self._workspace, self._body, [row], {row.name: new})
            entry.update(old=row.name, new=new)

    def rename_scope(self, old: str, new: str) -> None:
        """Rename every node under a name scope. An empty `old` adds a scope, and an empty `new` strips one."""
        with self._editor.whole_edit(self._body, "rename_scope") as entry:
            entry.update(old=limits.checked_text(old, "scope"), new=limits.checked_text(new, "scope"))
            rewrites.rename_scope(self._workspace, self._body, old, new)

    def rewire(self, old: NodeLike, new: NodeLike) -> None:
        """Make every consumer of one tensor read another, except the nodes that the new one is computed from."""
        with self._editor.whole_edit(self._body, "rewire") as entry:
            entry.update(zip(("old", "new"), self._texts([old, new]), strict=True))
            rewrites.rewire(self._workspace, self._body, entry["old"], entry["new"])

    def remove(self, *nodes: NodeLike) -> None:
        """Remove nodes with their control edges, colocations and collection entries."""
        with self._editor.whole_edit(self._body, "remove") as entry:
            rewrites.remove(self._workspace, self._body, rows := self._editor.rows(self._body, nodes))
            entry.update(nodes=[row.name for row in rows])

    def bypass(self, *nodes: NodeLike) -> None:
        """Forward the nodes' regular and control fanins to their fanouts, then remove them."""
        with self._editor.whole_edit(self._body, "bypass") as entry:
            bypass.bypass(self._workspace, self._body, rows := self._editor.rows(self._body, nodes))
            entry.update(nodes=[row.name for row in rows])

    def extract(self, outputs: Iterable[NodeLike], inputs: Iterable[NodeLike] | Mapping[str, Any] = ()) -> Report:
        """Keep only what the outputs need. The tensors in `inputs` become placeholders.

        To cut behind an unknown op, make `inputs` a mapping of tensors to their types.
        """
        with self._editor.whole_edit(self._body, "extract") as entry:
            entry.update(outputs=self._texts(outputs), inputs=self._texts(inputs))
            types = inputs if isinstance(inputs, Mapping) else {}
            cuts = {
                t: None if types.get(t) is None else _converted(self._body, attr_values.to_dtype, types[t])
                for t in entry["inputs"]
            }
            entry.update(inputs=cuts if types else entry["inputs"])
            return extract.extract(self._workspace, self._body, entry["outputs"], cuts)

    def prune(self, keep: Iterable[NodeLike]) -> Report:
        """Keep only what these nodes and the signatures need, then bypass every trivial node that can go safely."""
        with self._editor.whole_edit(self._body, "prune") as entry:
            entry.update(keep=self._texts(keep))
            return prune.prune(self._workspace, self._body, entry["keep"])

    def set_shape(self, node: NodeLike, shape: Any) -> None:
        """Set a placeholder's shape, such as `[None, 4]`. Signatures follow, and stale shape annotations go."""
        with self._editor.whole_edit(self._body, "set_shape") as entry:
            [row], new = self._editor.rows(self._body, (node,)), _converted(self._body, to_shape, shape)
            shapes.set_shape(self._workspace, self._body, row, new)
            entry.update(node=row.name, shape=new.dims)

    def replace_device(self, pattern: str, device: str) -> int:
        """Move every node whose device matches, in function bodies too. Returns how many moved."""
        with self._editor.whole_edit(self._body, "replace_device") as entry:
            entry.update(pattern=limits.checked_text(pattern, "pattern"), device=limits.checked_text(device, "device"))
            return rewrites.replace_device(self._workspace, self._body, pattern, device)

    def sort(self, ignore_cycles: bool = False) -> None:
        """Store the topological order as the order of the nodes. As in TensorFlow, a second sort may differ."""
        with self._editor.whole_edit(self._body, "sort") as entry:
            rewrites.sort(self._workspace, self._body, ignore_cycles)
            entry.update({"ignore_cycles": True} if ignore_cycles else {})

    def run(self, edits: Iterable[Mapping[str, Any]]) -> None:
        """Make edits given in their JSON form, as `Revision.edits` and `gstore.read_edits` give them."""
        script.run(self, edits, len(self._editor.handles), self._logged_blob)

    def _logged_blob(self, digest: str) -> bytes:
        if limits.text_problem(digest) or not shared.has_blob(self._workspace.graph.base.reads, digest):
            raise not_found("blob", digest)
        return self._workspace.graph.blob(digest)

    def _draft(self, verb: str, node: NodeLike, **fields: Any) -> Draft:
        draft, logged = self._editor.draft(self._body, node)
        self._editor.record(self._body, verb, node=logged, **fields)
        return draft

    def _texts(self, given: Iterable[Any]) -> list[str]:
        several = [given] if isinstance(given, str) or not isinstance(given, Iterable) else given
        return [self._editor.input_text(self._body, each) for each in several]

    def _input(self, text: str) -> Input:
        return normalised(text, bool(self._body))

    def _control(self, given: NodeLike) -> Input:
        return Input(self._editor.input_text(self._body, given).removeprefix("^"), CONTROL)

    def _new_draft(
        self, name: str, op: str, device: str, rest: bytes, reads: list[Input], attrs: Mapping[str, Any]
    ) -> Draft:
        regular = [read for read in reads if not read.is_control]
        if any(read.src == name for read in reads):
            raise refusal(self._body, f"{name!r} would be its own input", name)
        if regular != reads[: len(regular)]:
            raise refusal(self._body, f"{name!r} has a regular input after a control input", name)
        texts = (
            limits.checked_text(name, "node name"),
            limits.checked_text(op, "op"),
            limits.checked_text(device, "device"),
        )
        row = NodeRow(self._workspace.new_id(self._body), *texts, rest)
        row = with_attrs(row, self._editor.attrs(self._body, row, attrs))
        return Draft(None, row, dict(enumerate(regular)), {read.src: True for read in reads[len(regular) :]})


def _logged(row: NodeRow) -> dict[str, LoggedAttr]:
    return {key: LoggedAttr(value) for key, value in attr_sets.values_of(row.attrs).items()}


def _converted(body: str, convert: Any, value: Any) -> Any:
    try:
        return convert(value)
    except (ValueError, TypeError) as error:
        raise refusal(body, str(error)) from None
