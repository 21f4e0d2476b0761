"""The edits that a user can make. Each method gives a verb its Python signature and its documentation."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, TypeVar

from google.protobuf.message import Message

from gstore.analysis.checks.rules import Rules
from gstore.analysis.patterns.search import RowMatch
from gstore.api.match import Match, with_nodes
from gstore.api.view import View, body_of, state_of
from gstore.core.errors import Fault
from gstore.core.values import Forward
from gstore.edit import script
from gstore.edit.context import EditContext
from gstore.edit.edit_log import Edit
from gstore.edit.editor import Editor
from gstore.edit.handles import Handle, NodeLike
from gstore.edit.transforms import (
    add_signature,
    bypass,
    devices,
    extract,
    inline,
    prune,
    remove,
    rename,
    rewire,
    set_rules,
    set_shape,
    set_variable,
    sort,
)
from gstore.edit.transforms.folding import batch_norms, constants
from gstore.edit.transforms.freezing import freeze
from gstore.edit.transforms.report import Report
from gstore.edit.transforms.rewriting import rewrite
from gstore.edit.transforms.rewriting.by_function import rewrite_by_function
from gstore.edit.transforms.signatures import exposing, keys, whole
from gstore.edit.transforms.splicing import splice
from gstore.edit.verbs import adding, primitives
from gstore.edit.verbs.declare import Verb
from gstore.formats.sources import Source
from gstore.tf.node_refs import BodyRef

R = TypeVar("R")


def read_edits(source: Source) -> list[Edit]:
    """Read an edit script from a path, bytes or a binary file, and check its form.

    It may be a JSON list, JSON Lines, or what `gstore show --json` prints.
    """
    return script.read(source)


class Mutation:
    """Edits to a graph, or to one function's body, inside the transaction that `Graph.mutate` opened.

    A node is given by its name as of the last apply, as a Node, or as the Handle that added it.
    The primitives, up to `remove_attr`, only stage, and have TensorFlow's semantics: inputs refer to names, and
    nothing follows a node that is renamed. Each later edit applies what is staged, and then itself.
    """

    def __init__(self, editor: Editor, context: EditContext) -> None:
        self._editor = editor
        self._context = context

    @property
    def view(self) -> View:
        """Sees what this mutation has applied. It is invalid after the block."""
        return View(self._context.state, self._context.name)

    @property
    def revision(self) -> int | None:
        """After the block, the revision that it made, or None if nothing changed."""
        return self._editor.outcome.revision

    @property
    def warnings(self) -> list[Fault]:
        """After the block, what it also issued as GraphWarnings."""
        return list(self._editor.outcome.warnings)

    def function(self, name: str) -> "Mutation":
        """The same edits for a function's body. They reach every caller of that function."""
        return Mutation(self._editor, self._context.function(name))

    def add_node(
        self,
        name: str | Message,
        op: str | None = None,
        inputs: Iterable[NodeLike] = (),
        device: str = "",
        attrs: Mapping[str, Any] | None = None,
    ) -> Handle:
        """Add a node as given, or a NodeDef, without asking whether it suits its op."""
        return self._do(adding.add_node, name=name, op=op, inputs=inputs, device=device, attrs=attrs)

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
        return self._do(adding.build, name=name, op=op, inputs=inputs, controls=controls, device=device, attrs=attrs)

    def remove_node(self, node: NodeLike) -> None:
        self._do(primitives.remove_node, node=node)

    def set_name(self, node: NodeLike, name: str) -> None:
        """Its consumers keep reading the old name. `rename` is the edit that takes them along."""
        self._do(primitives.set_name, node=node, name=name)

    def set_op(self, node: NodeLike, op: str) -> None:
        self._do(primitives.set_op, node=node, op=op)

    def set_device(self, node: NodeLike, device: str) -> None:
        self._do(primitives.set_device, node=node, device=device)

    def set_fanin(self, node: NodeLike, index: int, input: NodeLike) -> None:
        """Fill or replace one regular input. It may lie past the end, if no gap is left at the apply."""
        self._do(primitives.set_fanin, node=node, index=index, input=input)

    def remove_fanin(self, node: NodeLike, index: int) -> None:
        """Empty one slot. Later inputs do not shift down."""
        self._do(primitives.remove_fanin, node=node, index=index)

    def add_control(self, node: NodeLike, input: NodeLike) -> None:
        self._do(primitives.add_control, node=node, input=input)

    def remove_control(self, node: NodeLike, input: NodeLike) -> None:
        self._do(primitives.remove_control, node=node, input=input)

    def set_attr(self, node: NodeLike, key: str, value: Any) -> None:
        """Takes what `Node.attrs` gives, text, arrays, AttrValues, and TensorFlow's tensors, shapes and types."""
        self._do(primitives.set_attr, node=node, key=key, value=value)

    def remove_attr(self, node: NodeLike, key: str) -> None:
        self._do(primitives.remove_attr, node=node, key=key)

    def reset(self) -> None:
        """Forget what is staged, in every body."""
        self._do(primitives.reset)

    def apply(self) -> None:
        """Validate what is staged and show it in `view`. A failure discards it, and keeps what was applied before."""
        self._do(primitives.apply)

    def rename(self, old: NodeLike, new: str) -> None:
        """Rename a node. Its consumers and every other reference follow."""
        self._do(rename.rename, old=old, new=new)

    def rename_scope(self, old: str, new: str) -> None:
        """Rename every node under a name scope. An empty `old` adds a scope, and an empty `new` strips one."""
        self._do(rename.rename_scope, old=old, new=new)

    def rewire(self, old: NodeLike, new: NodeLike) -> None:
        """Make every consumer of one tensor read another, except the nodes that the new one is computed from."""
        self._do(rewire.rewire, old=old, new=new)

    def remove(self, *nodes: NodeLike) -> None:
        """Remove nodes with their control edges, colocations and collection entries."""
        self._do(remove.remove, nodes=nodes)

    def bypass(self, *nodes: NodeLike) -> None:
        """Forward the nodes' regular and control fanins to their fanouts, then remove them."""
        self._do(bypass.bypass, nodes=nodes)

    def extract(self, outputs: Iterable[NodeLike], inputs: Iterable[NodeLike] | Mapping[str, Any] = ()) -> Report:
        """Keep only what the outputs need. The tensors in `inputs` become placeholders.

        To cut behind an unknown op, make `inputs` a mapping of tensors to their types.
        """
        return self._do(extract.extract, outputs=outputs, inputs=inputs)

    def prune(self, keep: Iterable[NodeLike], *, idle_controls: bool = False) -> Report:
        """Keep only what these nodes and the signatures need, then bypass every trivial node that can go safely.

        With `idle_controls`, control edges that wait for nothing stateful go first, as TensorFlow's freezing leaves.
        """
        return self._do(prune.prune, keep=keep, idle_controls=idle_controls)

    def rewrite(self, pattern: str, replacement: "str | Callable[[Mutation, Match], NodeLike | None]") -> int:
        """Replace each match of a pattern, in function bodies too. Returns how many were replaced.

        A replacement such as "Tanh(x)" uses the pattern's names. A function is given the Mutation of the match's body,
        and returns the tensor that it has built, or None to leave that match.
        """
        if not callable(replacement):
            return self._do(rewrite.rewrite, pattern=pattern, replacement=replacement)

        def builders(context: EditContext, found: list[RowMatch]) -> Iterator[Callable[[], NodeLike | None]]:
            in_body = Mutation(self._editor, context)
            for match in with_nodes(context.state, context.name, found):
                yield partial(replacement, in_body, match)

        return rewrite_by_function(self._editor, self._context, pattern, builders)

    def fold_constants(self) -> Report:
        """Replace what is the same in every run by constants, and keep only the live branch of a constant condition."""
        return self._do(constants.fold_constants)

    def fold_batch_norms(self) -> Report:
        """Fold each batch norm into the constant weights of the convolution or matrix product before it."""
        return self._do(batch_norms.fold_batch_norms)

    def set_rules(self, rules: Rules) -> None:
        """Hold every commit from this one on to these rules, in place of the earlier ones."""
        self._do(set_rules.set_rules, rules=rules)

    def set_shape(self, node: NodeLike, shape: Any) -> None:
        """Set a placeholder's shape, such as `[None, 4]`. Signatures and shape annotations follow."""
        self._do(set_shape.set_shape, node=node, shape=shape)

    def set_variable(self, name: str, value: Any) -> None:
        """Give a variable a value of its own shape and type, in every copy that TensorFlow's loaders read."""
        self._do(set_variable.set_variable, name=name, value=value)

    def rename_input(self, old: str, new: str, signature: str | None = None) -> None:
        """Give an input of a signature another key. By default the signature is `serving_default`, or the only one."""
        self._do(keys.rename_input, old=old, new=new, signature=signature)

    def rename_output(self, old: str, new: str, signature: str | None = None) -> None:
        self._do(keys.rename_output, old=old, new=new, signature=signature)

    def add_output(self, key: str, tensor: NodeLike, signature: str | None = None) -> None:
        """Have a signature also return a tensor, which is named as its flat view names it."""
        self._do(exposing.add_output, key=key, tensor=tensor, signature=signature)

    def remove_output(self, key: str, signature: str | None = None) -> None:
        self._do(keys.remove_output, key=key, signature=signature)

    def rename_signature(self, old: str, new: str) -> None:
        self._do(whole.rename_signature, old=old, new=new)

    def remove_signature(self, key: str) -> None:
        """Remove a signature, with the nodes and functions that only it used."""
        self._do(whole.remove_signature, key=key)

    def add_signature(
        self, key: str, inputs: Mapping[str, NodeLike] | None = None, outputs: Mapping[str, NodeLike] | None = None
    ) -> None:
        """Give keys to tensors of the main graph. A GraphDef or a meta graph becomes a SavedModel.

        A TensorFlow 2 model must be frozen first.
        """
        self._do(add_signature.add_signature, key=key, inputs=inputs, outputs=outputs)

    def inline(self) -> None:
        """Replace every call of the main graph by its function's body, under the call's name as a scope."""
        self._do(inline.inline)

    def freeze(self, signature: str | None = None) -> Report:
        """Keep one signature, with its calls inlined and with constants for the variables that it only reads.

        Inputs and outputs become nodes that are named for their keys. The checkpoint and the objects go.
        """
        return self._do(freeze.freeze, signature=signature)

    def splice(
        self,
        source: Source | View,
        prefix: str,
        connect: Mapping[str, NodeLike] | None = None,
        signature: str | None = None,
        outputs: Mapping[str, NodeLike] | None = None,
    ) -> None:
        """Copy in a file, a message or a view that has no variables, with `prefix/` before its nodes' names.

        `connect` maps a placeholder on either side to the tensor that replaces it. This side's names may be the
        signature's keys. `outputs` gives the signature more outputs.
        """
        given = BodyRef(state_of(source), body_of(source)) if isinstance(source, View) else source
        self._do(splice.splice, source=given, prefix=prefix, connect=connect, signature=signature, outputs=outputs)

    def replace_device(self, pattern: str, device: str) -> int:
        """Move every node whose device matches, in function bodies too. Returns how many moved."""
        return self._do(devices.replace_device, pattern=pattern, device=device)

    def sort(self, ignore_cycles: bool = False) -> None:
        """Store the topological order as the order of the nodes. As in TensorFlow, a second sort may differ."""
        self._do(sort.sort, ignore_cycles=ignore_cycles)

    def run(self, edits: Iterable[Mapping[str, Any]]) -> None:
        """Make edits given in their JSON form, as `Revision.edits` and `gstore.read_edits` give them."""
        script.run(self._editor, self._context, edits)

    def _do(self, verb: Verb[R], /, **arguments: Any) -> R:
        return verb(self._editor, self._context, **arguments)
