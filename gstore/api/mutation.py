"""`Mutation`: the edits that a user can make. Each method gives a verb its Python signature and documentation."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from google.protobuf.message import Message

from gstore import analysis, api, edit, formats
from gstore.api.view import View, body_of, state_of
from gstore.core.errors import Fault
from gstore.core.values import Forward
from gstore.edit import transforms
from gstore.edit.context import EditContext
from gstore.edit.edit_log import Edit
from gstore.edit.editor import Editor
from gstore.edit.handles import Handle, NodeLike
from gstore.edit.verbs import primitives
from gstore.edit.verbs.call import Call
from gstore.edit.verbs.declare import Verb
from gstore.tf.node_refs import BodyRef

if TYPE_CHECKING:
    from gstore.analysis.patterns.search import RowMatch

R = TypeVar("R")


def read_edits(source: formats.sources.Source) -> list[Edit]:
    """Read an edit script from a path, bytes or a binary file, and return its edits for `Mutation.run`.

    The script may be a JSON list, JSON Lines, or what `gstore show --json` prints. Raises FormatError if an edit does
    not have the right form.
    """
    from gstore.edit import script  # noqa: PLC0415  (it imports every verb)

    return script.read(source)


class Mutation:
    """Edits to a graph, or to one function's body, inside the transaction that `Graph.mutate` opened.

    A node is given by its name as of the last apply, as a Node, or as the Handle that added it.

    The primitives are the methods from `add_node` to `remove_attr`. They only stage a change until the next `apply`,
    and have TensorFlow's semantics: inputs refer to names, and nothing follows a node that is renamed. Every other edit
    first applies what is staged, and then does its whole job or none of it.
    """

    def __init__(self, editor: Editor, context: EditContext) -> None:
        self._editor = editor
        self._context = context

    @property
    def view(self) -> View:
        """A live view of the body, with all that this mutation has applied so far.

        It does not show what is only staged, and cannot be used after the `with` block.
        """
        return View(self._context.state, self._context.name)

    @property
    def revision(self) -> int | None:
        """The number of the revision that the mutation committed, once the `with` block has ended.

        It is None until then, and also if nothing was committed.
        """
        return self._editor.outcome.revision

    @property
    def warnings(self) -> list[Fault]:
        """The faults that the mutation issued as GraphWarnings when its `with` block ended."""
        return list(self._editor.outcome.warnings)

    def function(self, name: str) -> Mutation:
        """Return a Mutation that edits a function's body in the same transaction.

        Its edits reach every caller of the function. `name` may be shortened as in `View.functions`.
        """
        return Mutation(self._editor, self._context.function(name))

    def add_node(
        self,
        name: str | Message,
        op: str | None = None,
        inputs: Iterable[NodeLike] = (),
        device: str = "",
        attrs: Mapping[str, Any] | None = None,
    ) -> Handle:
        """Stage a new node exactly as given, without checking it against its op, and return its Handle.

        Give either a name and an op, or a NodeDef as `name`. To have the node checked and its attributes filled in, use
        `build`.
        """
        return self._do(edit.verbs.adding.add_node, name=name, op=op, inputs=inputs, device=device, attrs=attrs)

    def build(
        self,
        name: str,
        op: str,
        *inputs: NodeLike | Forward | Iterable[NodeLike | Forward],
        controls: Iterable[NodeLike] = (),
        device: str = "",
        attrs: Mapping[str, Any] | None = None,
    ) -> Handle:
        """Stage a new node that is checked against its op, and return its Handle.

        Give one input for each of the op's arguments, and a list where it takes a list. A `Forward` names a tensor that
        is built later. `controls` are the nodes to wait for. Inferred and default attributes are filled in. Raises
        BuildError with all of the node's problems.
        """
        return self._do(
            edit.verbs.adding.build, name=name, op=op, inputs=inputs, controls=controls, device=device, attrs=attrs
        )

    def remove_node(self, node: NodeLike) -> None:
        """Stage the removal of a node.

        Its consumers keep their inputs, so the apply fails unless those change too or another node takes the name. To
        drop control edges and references along with a node, use `remove`.
        """
        self._do(primitives.remove_node, node=node)

    def set_name(self, node: NodeLike, name: str) -> None:
        """Stage a new name for a node.

        Its consumers keep reading the old name. To have them follow, use `rename`.
        """
        self._do(primitives.set_name, node=node, name=name)

    def set_op(self, node: NodeLike, op: str) -> None:
        """Stage a new op for a node. Its inputs and attributes stay as they are."""
        self._do(primitives.set_op, node=node, op=op)

    def set_device(self, node: NodeLike, device: str) -> None:
        """Stage a new device for a node. An empty string clears the device."""
        self._do(primitives.set_device, node=node, device=device)

    def set_fanin(self, node: NodeLike, index: int, input: NodeLike) -> None:
        """Stage `input` as a node's regular input number `index`, which counts from 0.

        The index may lie past the last input, provided that no gap is left at the apply.
        """
        self._do(primitives.set_fanin, node=node, index=index, input=input)

    def remove_fanin(self, node: NodeLike, index: int) -> None:
        """Stage the removal of a node's regular input number `index`.

        Later inputs do not shift down, and the apply fails if a gap is left.
        """
        self._do(primitives.remove_fanin, node=node, index=index)

    def add_control(self, node: NodeLike, input: NodeLike) -> None:
        """Stage a control input that makes `node` wait for `input`. Nothing changes if it has that one already."""
        self._do(primitives.add_control, node=node, input=input)

    def remove_control(self, node: NodeLike, input: NodeLike) -> None:
        """Stage the removal of the control input of `node` from `input`, if it has one."""
        self._do(primitives.remove_control, node=node, input=input)

    def set_attr(self, node: NodeLike, key: str, value: Any) -> None:
        """Stage a new value for one attribute of a node.

        The value may be anything that `Node.attrs` gives, text, an array, an AttrValue, or one of TensorFlow's tensors,
        shapes and types.
        """
        self._do(primitives.set_attr, node=node, key=key, value=value)

    def remove_attr(self, node: NodeLike, key: str) -> None:
        """Stage the removal of one attribute of a node, if it has that attribute."""
        self._do(primitives.remove_attr, node=node, key=key)

    def reset(self) -> None:
        """Discard all that is staged, in every body. What was applied stays."""
        self._do(primitives.reset)

    def apply(self) -> None:
        """Validate what is staged, and show it in `view`.

        If it is not valid, this discards it and raises. What was applied before stays.
        """
        self._do(primitives.apply)

    def update_shapes(self) -> None:
        """Apply what is staged, and show in `view` the shapes that the commit would write to nodes and signatures."""
        self.apply()
        self._context.refresh_types_and_annotations()

    def rename(self, old: NodeLike, new: str) -> None:
        """Rename a node. Its consumers and every other reference follow."""
        self._do(transforms.rename.rename, old=old, new=new)

    def rename_scope(self, old: str, new: str) -> None:
        """Rename every node under a name scope. An empty `old` adds a scope, and an empty `new` strips one."""
        self._do(transforms.rename.rename_scope, old=old, new=new)

    def rewire(self, old: NodeLike, new: NodeLike) -> None:
        """Make the consumers of the tensor `old` read the tensor `new` instead.

        The nodes that `new` is computed from keep reading `old`. The edit is refused if the two types differ.
        """
        self._do(transforms.rewire.rewire, old=old, new=new)

    def remove(self, *nodes: NodeLike) -> None:
        """Remove nodes, with their control edges, colocations and collection entries.

        The edit is refused if a regular consumer, a signature or the saver needs one of the nodes.
        """
        self._do(transforms.remove.remove, nodes=nodes)

    def bypass(self, *nodes: NodeLike) -> None:
        """Remove nodes, and connect their regular and control inputs to their consumers."""
        self._do(transforms.bypass.bypass, nodes=nodes)

    def extract(
        self, outputs: Iterable[NodeLike], inputs: Iterable[NodeLike] | Mapping[str, Any] = ()
    ) -> transforms.report.Report:
        """Keep only the nodes that `outputs` need, and return a Report of the result.

        The tensors in `inputs` become placeholders. To cut behind an unknown op, make `inputs` a mapping of tensors to
        their types.
        """
        return self._do(transforms.extract.extract, outputs=outputs, inputs=inputs)

    def prune(self, keep: Iterable[NodeLike], *, idle_controls: bool = False) -> transforms.report.Report:
        """Keep only what the nodes in `keep` and the signatures need, then bypass each trivial node that can go safely.

        With `idle_controls`, the control edges that wait for nothing stateful are removed first. TensorFlow's freezing
        leaves such edges behind. Returns a Report, whose `kept` says why trivial nodes stayed.
        """
        return self._do(transforms.prune.prune, keep=keep, idle_controls=idle_controls)

    def rewrite(self, pattern: str, replacement: str | Callable[[Mutation, api.match.Match], NodeLike | None]) -> int:
        """Replace each match of a pattern, in function bodies too, and return how many were replaced.

        `replacement` is either text such as "Tanh(x)", which uses the pattern's names, or a function. A function is
        called with the Mutation of the match's body and the Match. It returns the tensor that it has built, or None to
        leave that match alone.
        """
        if not callable(replacement):
            return self._do(transforms.rewriting.rewrite.rewrite, pattern=pattern, replacement=replacement)

        def builders(context: EditContext, found: list[RowMatch]) -> Iterator[Callable[[], NodeLike | None]]:
            """Yield, for each match in one body, a call of the user's function on that match."""
            in_body = Mutation(self._editor, context)
            for match in api.match.wrap_matches(context.state, context.name, found):
                yield partial(replacement, in_body, match)

        return transforms.rewriting.by_function.rewrite_by_function(self._editor, self._context, pattern, builders)

    def fold_constants(self) -> transforms.report.Report:
        """Replace the tensors that are the same in every run by constants, and return a Report.

        Of a condition that is constant, only the live branch is kept.
        """
        return self._do(transforms.folding.constants.fold_constants)

    def fold_batch_norms(self) -> transforms.report.Report:
        """Fold each batch norm into the constant weights of the convolution or matrix product before it.

        Returns a Report of the result.
        """
        return self._do(transforms.folding.batch_norms.fold_batch_norms)

    def set_rules(self, rules: analysis.checks.rules.Rules) -> None:
        """Replace the graph's rules, which this commit and every later one must keep."""
        self._do(transforms.set_rules.set_rules, rules=rules)

    def set_shape(self, node: NodeLike, shape: Any) -> None:
        """Set a placeholder's shape, such as `[None, 4]`. Signatures and shape annotations follow."""
        self._do(transforms.set_shape.set_shape, node=node, shape=shape)

    def set_variable(self, name: str, value: Any, *, resize: bool = False) -> None:
        """Give a variable a value of its own shape and type, in every copy that TensorFlow's loaders read.

        With `resize`, the value may have other sizes, and the model's shapes follow as after `slice_variable`.
        """
        self._do(transforms.set_variable.set_variable, name=name, value=value, resize=resize)

    def slice_variable(self, name: str, indices: Iterable[int], axis: int = -1) -> None:
        """Keep only `indices` of one axis of a variable, in that order. `name` may also be a frozen model's constant.

        Its optimizer slots, the model's shapes and the constants that provably hold its size all follow. Resize the
        variables that belong together, such as a kernel and its bias, in one mutation.
        """
        self._do(transforms.resize.slice_variable, name=name, indices=indices, axis=axis)

    def extend_variable(self, name: str, values: Any, axis: int = 0) -> None:
        """Add `values` to the end of one axis of a variable. All else follows as after `slice_variable`."""
        self._do(transforms.resize.extend_variable, name=name, values=values, axis=axis)

    def quantize(self, dtype: str, min_size: int = 1024) -> transforms.report.Report:
        """Store a frozen model's weights as "float16" or "int8", and return a Report. It computes in its old type.

        A weight is a float constant of rank 2 or more, with at least `min_size` elements. In int8, each output channel
        has a scale of its own.
        """
        return self._do(transforms.quantize.quantize, dtype=dtype, min_size=min_size)

    def rename_input(self, old: str, new: str, signature: str | None = None) -> None:
        """Change the key of a signature's input from `old` to `new`.

        By default the signature is `serving_default`, or else the only one.
        """
        self._do(transforms.signatures.keys.rename_input, old=old, new=new, signature=signature)

    def rename_output(self, old: str, new: str, signature: str | None = None) -> None:
        """Change the key of a signature's output from `old` to `new`.

        By default the signature is `serving_default`, or else the only one.
        """
        self._do(transforms.signatures.keys.rename_output, old=old, new=new, signature=signature)

    def add_output(self, key: str, tensor: NodeLike, signature: str | None = None) -> None:
        """Make a signature also return `tensor`, under `key`.

        Name the tensor as the signature's flat view does. By default the signature is `serving_default`, or else the
        only one.
        """
        self._do(transforms.signatures.exposing.add_output, key=key, tensor=tensor, signature=signature)

    def remove_output(self, key: str, signature: str | None = None) -> None:
        """Remove the output `key` from a signature, which must have another output.

        By default the signature is `serving_default`, or else the only one.
        """
        self._do(transforms.signatures.keys.remove_output, key=key, signature=signature)

    def rename_signature(self, old: str, new: str) -> None:
        """Change the key of a signature from `old` to `new`."""
        self._do(transforms.signatures.whole.rename_signature, old=old, new=new)

    def remove_signature(self, key: str) -> None:
        """Remove a signature, with the nodes and functions that only it used."""
        self._do(transforms.signatures.whole.remove_signature, key=key)

    def add_signature(
        self,
        key: str,
        inputs: Mapping[str, NodeLike] | None = None,
        outputs: Mapping[str, NodeLike] | None = None,
        *,
        signature: str | None = None,
    ) -> None:
        """Add a signature named `key`, whose `inputs` and `outputs` map keys to tensors of the main graph.

        A GraphDef or a meta graph becomes a SavedModel. In a TensorFlow 2 model, the tensors are those of the flat
        view of `signature`, or its keys.
        """
        self._do(transforms.add_signature.add_signature, key=key, inputs=inputs, outputs=outputs, signature=signature)

    def inline(self) -> None:
        """Replace every call of the main graph by its function's body, under the call's name as a scope."""
        self._do(transforms.inline.inline)

    def freeze(self, signature: str | None = None) -> transforms.report.Report:
        """Keep one signature, with its calls inlined and with constants for the variables that it only reads.

        Its inputs and outputs become nodes that are named for their keys. The checkpoint and the object graph are
        removed. If the model's signatures compute different things, name the one to keep. Returns a Report.
        """
        return self._do(transforms.freezing.freeze.freeze, signature=signature, keep_aliases=True)

    def splice(
        self,
        source: formats.sources.Source | View,
        prefix: str,
        connect: Mapping[str, NodeLike] | None = None,
        signature: str | None = None,
        outputs: Mapping[str, NodeLike] | None = None,
    ) -> None:
        """Copy in another graph, with `prefix/` before the names of its nodes.

        `source` is a file, a message or a view, and its variables come along. `connect` maps a placeholder on either
        side to the tensor that replaces it. On this graph's side, the keys of `signature` may be used as names.
        `outputs` gives that signature more outputs.
        """
        given = BodyRef(state_of(source), body_of(source)) if isinstance(source, View) else source
        self._do(
            transforms.splicing.splice.splice,
            source=given,
            prefix=prefix,
            connect=connect,
            signature=signature,
            outputs=outputs,
        )

    def replace_device(self, pattern: str, device: str) -> int:
        """Move every node whose device matches `pattern` to `device`, and return how many moved.

        In the pattern, `*` stands for any text and `?` for one character. An edit of the main graph covers the function
        bodies too.
        """
        return self._do(transforms.devices.replace_device, pattern=pattern, device=device)

    def sort(self, ignore_cycles: bool = False) -> None:
        """Store the topological order as the order of the nodes.

        As in TensorFlow, a second sort may give another order. A cycle that is not a loop raises SortError, unless
        `ignore_cycles` is set.
        """
        self._do(transforms.sort.sort, ignore_cycles=ignore_cycles)

    def run(self, edits: Iterable[Mapping[str, Any]]) -> None:
        """Make edits given in their JSON form, as `Revision.edits` and `gstore.read_edits` give them."""
        from gstore.edit import script  # noqa: PLC0415  (it imports every verb)

        script.run(self._editor, self._context, edits)

    def _do(self, verb: Verb[R], /, **arguments: Any) -> R:
        """Run a verb on this mutation's body."""
        return verb.perform(Call(self._editor, self._context, verb.name), arguments)
