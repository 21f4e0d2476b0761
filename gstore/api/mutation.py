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

        Its edits reach every caller of the function. `name` may be shortened as in `View.functions`. Inputs may be
        written as "x:1", and gstore spells them as a body must. The input of a result can change, but the list of
        arguments and results cannot. If `remove` or `bypass` takes away a control result, the nodes that it waited for
        become control results, so that they still run.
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

        Known ops are TensorFlow's, the graph's own functions, those in a meta graph's op list, and those given to
        `gstore.open`. Types are checked here, and shapes at the commit.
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

        The value may be anything that `Node.attrs` gives, text, a tuple, a NumPy value, an AttrValue, or one of
        TensorFlow's tensors, variables, shapes and types. Where the op declares the attribute's kind, a type or a
        function may be given by its name, and a shape as a list with None for unknown sizes. In a list, integers among
        floats become floats.

        The `value` of a Const gets its type as follows. To change that type, set `dtype` and then `value`.

        - Plain numbers take the Const's `dtype`. Without one, they become bool, float32, complex128, or the first of
          int32, int64 and uint64 that fits. A float is rounded, and any other loss is refused.
        - An array or a tensor keeps its own type, which must be the Const's. What `numpy.asarray` gives for a bfloat16
          or quantized tensor is accepted too.
        - A list of arrays or NumPy scalars takes the Const's `dtype` if that changes no value.
        - Text and bytes become strings, with every byte kept.

        If a placeholder's `dtype` changes from one type of real number to another, a Cast named `NAME/retyped` keeps
        the model computing as before. A TensorFlow 2 model refuses any other change of that type.
        """
        self._do(primitives.set_attr, node=node, key=key, value=value)

    def remove_attr(self, node: NodeLike, key: str) -> None:
        """Stage the removal of one attribute of a node, if it has that attribute."""
        self._do(primitives.remove_attr, node=node, key=key)

    def reset(self) -> None:
        """Discard all that is staged, in every body. What was applied stays."""
        self._do(primitives.reset)

    def apply(self) -> None:
        """Validate what is staged, and show it in `view`. A Node that was looked up earlier does not follow.

        If the result is not valid, this discards what is staged and raises MutationError. What was applied before
        stays. It is not valid if two nodes have one name, an input or another reference names no node, a node reads
        itself, or there is a gap among a node's inputs. It also refuses what would make TensorFlow abort: an `_Arg` or
        `_Retval` added to a function, a function that calls itself, and a negative `parallel_iterations`.
        """
        self._do(primitives.apply)

    def update_shapes(self) -> None:
        """Apply what is staged, and show in `view` the shapes that the commit would write to nodes and signatures."""
        self.apply()
        self._context.refresh_types_and_annotations()

    def rename(self, old: NodeLike, new: str) -> None:
        """Rename a node. Its consumers and every other reference follow.

        References are held by colocations, signatures, the saver, assets, collections, the object graph and debug info.
        Checkpoint keys, signature keys, `shared_name` and `frame_name` only look like node names, and do not follow.
        """
        self._do(transforms.rename.rename, old=old, new=new)

    def rename_scope(self, old: str, new: str) -> None:
        """Rename every node under a name scope. An empty `old` adds a scope, and an empty `new` strips one."""
        self._do(transforms.rename.rename_scope, old=old, new=new)

    def rewire(self, old: NodeLike, new: NodeLike) -> None:
        """Make the consumers of the tensor `old` read the tensor `new` instead. Signatures and collections follow.

        The nodes that `new` is computed from keep reading `old`. The edit is refused if the two types differ.
        """
        self._do(transforms.rewire.rewire, old=old, new=new)

    def remove(self, *nodes: NodeLike) -> None:
        """Remove nodes, with their control edges, colocations and collection entries.

        The edit is refused if a regular consumer, a signature or the saver needs one of the nodes, or if a constant
        would fall out of its loop or branch.
        """
        self._do(transforms.remove.remove, nodes=nodes)

    def bypass(self, *nodes: NodeLike) -> None:
        """Remove nodes, and connect their regular and control inputs to their consumers.

        The edit is refused for a node that changes the type, has several inputs, is a control-flow op, carries the
        branch of a Switch, or is needed by a reference.
        """
        self._do(transforms.bypass.bypass, nodes=nodes)

    def extract(
        self, outputs: Iterable[NodeLike], inputs: Iterable[NodeLike] | Mapping[str, Any] = ()
    ) -> transforms.report.Report:
        """Keep only the nodes that `outputs` need, and return a Report of the result.

        The tensors in `inputs` become placeholders. One takes its node's name if it stands for port 0 of a node that
        goes, and is otherwise called `NODE_PORT`. To cut behind an unknown op, make `inputs` a mapping of tensors to
        their types. Neither an output nor an input may be inside a loop.

        The initializers of the variables, tables and iterators that stay are kept too, and so is a SavedModel's init
        op. In a function, so are its results and its stateful and unknown ops. Signatures and collections lose what is
        gone, and a signature that now needs a new placeholder gains it as an input.

        Variables, tables, assets and functions that nothing needs are dropped, from the saver and the checkpoint too.
        To keep a variable, name its node among the outputs. The saved methods that used them go as well, and so do
        `keras_metadata.pb` and a SavedModel's other meta graphs. A call keeps all that it is passed, so freeze or
        inline a TensorFlow 2 model to cut inside a signature.

        The edit is refused if the checkpoint is damaged, or if weights would stay behind. Freezing first avoids each of
        the reasons for which they would:

        - Only some parts of a partitioned variable are needed.
        - A variable is needed only for the initial value of another, as by a moving average.
        - The saver computes its keys, is a registered saver, or restores what goes together with what stays.
        - `tf.saved_model.load` cannot be made to follow the cut.
        """
        return self._do(transforms.extract.extract, outputs=outputs, inputs=inputs)

    def prune(self, keep: Iterable[NodeLike], *, idle_controls: bool = False) -> transforms.report.Report:
        """Keep only what the nodes in `keep` and the signatures need, then bypass each trivial node that can go safely.

        It cuts as `extract` does, but also keeps the targets of colocations. `keep` may be empty if there are
        signatures. Trivial nodes are Identity, StopGradient, PreventGradient, an AddN or IdentityN with one input, and
        a NoOp or Const that does nothing. Returns a Report, whose `kept` says why trivial nodes stayed.

        With `idle_controls`, the control edges that wait for no stateful op, loop or branch are removed first.
        TensorFlow's freezing leaves such edges behind.
        """
        return self._do(transforms.prune.prune, keep=keep, idle_controls=idle_controls)

    def rewrite(self, pattern: str, replacement: str | Callable[[Mutation, api.match.Match], NodeLike | None]) -> int:
        """Replace each match of a pattern, in function bodies too, and return how many were replaced.

        `replacement` is either text such as "Tanh(x)", which uses the pattern's names, or a function. A function is
        called with the Mutation of the match's body and the Match. It returns the tensor that it has built, or None to
        leave that match alone.

        - The root of a match keeps its name, device, consumers and references, and takes on the new op. Other new nodes
          are named below it. Each output that is read must keep its type.
        - The new nodes get the control inputs of all the matched ones, and stay in their loop or branch.
        - A matched node goes, unless it has an effect, or something else reads it, waits for it or names it.
        - A replacement that is only a tensor, such as "x", leaves an Identity under the root's name.
        - All matches are found first. Where the root of one is among the nodes of another, the first in graph order
          wins.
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

        The ops that are folded are Identity, StopGradient, ZerosLike, OnesLike, Reshape, ExpandDims, Squeeze,
        Transpose, Pack, ConcatV2, Slice, StridedSlice, GatherV2, Fill, BroadcastTo, Tile, Cast, Range, MatMul, Neg,
        Abs, Square, Sqrt, Rsqrt, Reciprocal, Exp, Log, Tanh, Floor, Ceil, Round, Add, AddV2, Sub, Mul, RealDiv, Div,
        TruncateDiv, FloorDiv, FloorMod, Pow, Maximum, Minimum, SquaredDifference, Equal, NotEqual, Less, LessEqual,
        Greater, GreaterEqual, LogicalAnd, LogicalOr, LogicalNot, SelectV2, Sum, Prod, Max, Min, Mean, All and Any, and
        where the shape is the same in every run, Shape, Size and Rank.

        - Floating-point results may differ from TensorFlow's in the last digits.
        - Of a Switch, If or Case whose condition is constant, only the live branch is kept.
        - It leaves alone text, arithmetic on 16-bit floats or subnormal numbers, nodes that a signature feeds, and
          whatever TensorFlow refuses or does not define, such as an integer division by zero.
        - No value grows beyond both 16 KB and twice the size of the constants that it comes from.
        - A folded shape does not follow a later `set_shape`, so set shapes first.
        """
        return self._do(transforms.folding.constants.fold_constants)

    def fold_batch_norms(self) -> transforms.report.Report:
        """Fold each batch norm into the constant weights of the convolution or matrix product before it.

        It takes a fused batch norm, or the multiply and add that Keras 3 writes, and leaves a BiasAdd. The convolution
        may have one to three dimensions, and may be depthwise, transposed or dilated. A batch norm stays if the new
        weights would overflow or underflow. Returns a Report, whose `kept` says why each one stayed.
        """
        return self._do(transforms.folding.batch_norms.fold_batch_norms)

    def set_rules(self, rules: analysis.checks.rules.Rules) -> None:
        """Replace the graph's rules, which this commit and every later one must keep."""
        self._do(transforms.set_rules.set_rules, rules=rules)

    def set_shape(self, node: NodeLike, shape: Any) -> None:
        """Set a placeholder's shape, such as `[None, 4]`. Signatures and shape annotations follow.

        A Reshape that only passes the changed axis on gets -1 for it. If other constants seem to hold the old size, a
        checked commit is refused as `baked_size`. The default of a PlaceholderWithDefault must fit the new shape, so
        set its Const in the same mutation.
        """
        self._do(transforms.set_shape.set_shape, node=node, shape=shape)

    def set_variable(self, name: str, value: Any, *, resize: bool = False) -> None:
        """Give a variable a value of its own shape and type, in every copy that TensorFlow's loaders read.

        An array of another type is refused, unless it is the type that `Variables.export` writes and no value changes.
        Plain numbers, text and lists take on the variable's type: a float is rounded, and any other loss is refused. A
        partitioned variable takes its whole value.

        With `resize`, the value may have other sizes, and the model's shapes follow as after `slice_variable`.
        """
        self._do(transforms.set_variable.set_variable, name=name, value=value, resize=resize)

    def slice_variable(self, name: str, indices: Iterable[int], axis: int = -1) -> None:
        """Keep only `indices` of one axis of a variable, in that order. `name` may also be a frozen model's constant.

        Resize the variables that belong together, such as a kernel and its bias, in one mutation. The checkpoint,
        initial values, optimizer slots, functions and signatures all follow, so the model can still be trained. A
        partitioned variable is refused until the model is frozen.

        Constants that hold the old size follow where the shapes prove their new value: the target of a Reshape, the
        bound on an embedding's ids, and what `tf.shape` left. Any other constant that seems to hold it refuses a
        checked commit as `baked_size`, until it is set in the same mutation.

        So does a scale that seems to come from the old size `d`, and the fault gives its new value. gstore does not set
        it, since the weights were trained with the old one. It looks for these factors and their reciprocals, and
        cannot see one that was multiplied into another number or into the weights:

        - On attention's scores, query or key, or another product that sums over `d`: `d`, `sqrt(d)` and `d**0.25`.
        - On a sum over `d`: `d` and `d - 1`.
        - On embeddings of width `d`: `sqrt(d)` and `d**0.25`.
        - On any other tensor that has that axis or comes from a sum over it: `d`, `sqrt(d)` and `d**0.25`, except for
          `sqrt(2)`, 2, 3, 5, 6, 10, 100 and 255, which models use at any size.
        """
        self._do(transforms.resize.slice_variable, name=name, indices=indices, axis=axis)

    def extend_variable(self, name: str, values: Any, axis: int = 0) -> None:
        """Add `values` to the end of one axis of a variable. `name` may also be a frozen model's constant.

        Its optimizer slots grow by zeros. All else follows as after `slice_variable`.
        """
        self._do(transforms.resize.extend_variable, name=name, values=values, axis=axis)

    def quantize(self, dtype: str, min_size: int = 1024) -> transforms.report.Report:
        """Store a frozen model's weights as "float16" or "int8", and return a Report. It computes in its old type.

        A weight is a float constant of rank 2 or more, with at least `min_size` elements. In int8, each output channel
        has a scale of its own, and so does each row of an embedding table. A weight stays as it is if it would overflow
        or underflow, has values that are not finite, is read as whole numbers, or would take no less room.
        """
        return self._do(transforms.quantize.quantize, dtype=dtype, min_size=min_size)

    def rename_input(self, old: str, new: str, signature: str | None = None) -> None:
        """Change the key of a signature's input from `old` to `new`.

        By default the signature is `serving_default`, or else the only one. The key becomes a Python parameter, so it
        is refused if it is a keyword, or gives the same parameter as another key, as "a-b" and "a_b" do.
        """
        self._do(transforms.signatures.keys.rename_input, old=old, new=new, signature=signature)

    def rename_output(self, old: str, new: str, signature: str | None = None) -> None:
        """Change the key of a signature's output from `old` to `new`.

        By default the signature is `serving_default`, or else the only one.
        """
        self._do(transforms.signatures.keys.rename_output, old=old, new=new, signature=signature)

    def add_output(self, key: str, tensor: NodeLike, signature: str | None = None) -> None:
        """Make a signature also return `tensor`, under `key`.

        Name the tensor as the signature's flat view does. It cannot be a resource handle, or lie inside a loop or
        branch. By default the signature is `serving_default`, or else the only one.

        The functions on the way to the tensor are cloned, as `exposing1_NAME`, so that other signatures stay as they
        are. A later edit of the original function alone is refused. `function("@KEY")` finds the clone, and `rewrite`
        reaches both.
        """
        self._do(transforms.signatures.exposing.add_output, key=key, tensor=tensor, signature=signature)

    def remove_output(self, key: str, signature: str | None = None) -> None:
        """Remove the output `key` from a signature, which must have another output.

        By default the signature is `serving_default`, or else the only one. The nodes and weights that computed the
        output stay until the model is frozen.
        """
        self._do(transforms.signatures.keys.remove_output, key=key, signature=signature)

    def rename_signature(self, old: str, new: str) -> None:
        """Change the key of a signature from `old` to `new`."""
        self._do(transforms.signatures.whole.rename_signature, old=old, new=new)

    def remove_signature(self, key: str) -> None:
        """Remove a signature, with the nodes and functions that only it used. Its weights stay until a `prune`."""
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

        A GraphDef or a meta graph becomes a SavedModel with the tag `serve`, and gets an init op if it has tables to
        fill. The edit is refused if the outputs need a placeholder that is not an input, a variable without a value, or
        a table that nothing can fill. TensorFlow Serving does not fetch a tensor that is fed, so an output that is also
        an input gets an Identity named `NODE/Output`.

        In a TensorFlow 2 model, the tensors are those of the flat view of `signature`, or its keys. The new signature
        shares the model's variables and tables, and gets its own copy of the nodes. An inlined model must be frozen
        first.
        """
        self._do(transforms.add_signature.add_signature, key=key, inputs=inputs, outputs=outputs, signature=signature)

    def inline(self) -> None:
        """Replace every call of the main graph by its function's body, under the call's name as a scope.

        The call itself becomes an IdentityN, and a node without a device gets that of its call. If, Case and While
        stay, and so do all variables and signatures.

        In a TensorFlow 2 model, a session then runs the inlined nodes, while `tf.saved_model.load` still runs the
        functions. Edits of signatures change both, and any other edit of either is refused. So inline last, or freeze.
        """
        self._do(transforms.inline.inline)

    def freeze(self, signature: str | None = None) -> transforms.report.Report:
        """Keep one signature, with its calls inlined and with constants for the variables that it only reads.

        Its inputs and outputs become nodes that are named for their keys, and other nodes are named as in the flat
        view. The checkpoint, the saver, the object graph, custom gradients and other meta graphs are removed. A
        variable that serving writes stays a variable, and the init op sets it and fills the tables. Returns a Report.

        If you name a signature, all others go. Otherwise it takes `serving_default` or the only one. Another signature
        then goes if it is the same, and stays if it gives the same outputs under other keys. If it computes anything
        else, the commit is refused until you name one. A graph without signatures keeps all that it computes, training
        included, so use `extract` or `add_signature` first.

        Freezing is refused if the checkpoint lacks a value or holds it in another shape, if the weights exceed 2 GiB,
        or if the signature uses other saved state, such as an iterator. It is also refused if the init op and the
        signature share a TensorFlow 1 loop that reads a variable which stays.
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
        """Copy in another graph, with `prefix/` before the names of its nodes and variables.

        `source` is a file, a message or a view. `connect` maps a placeholder on either side to the tensor that replaces
        it, whose type and shape must fit. The keys of `signature` may be used as names, and so may the keys of the
        source's signature, with the prefix. `outputs` gives `signature` more outputs.

        A placeholder of the source that a signature now needs becomes its input, under its own key, or with the prefix
        if that key is taken. A replaced input goes unless the splice reads it, so `{"x": "pre/out", "pre/in": "x"}`
        puts a step behind the input `x`. The two sides share no function, table, queue or loop. The splice is refused
        if it leaves open a size that constants hold.

        The source's variables join the checkpoint. The saver restores them but does not save them, so train the result
        with `tf.saved_model.load` and `tf.saved_model.save`. Freeze the source first if this graph has no checkpoint,
        if a variable is partitioned, or if a TensorFlow 2 model would get reference variables. A frozen model that
        writes to variables cannot be a source.

        In a GraphDef, a TensorFlow 1 model or a frozen model, any tensor can be connected. All of the source but its
        saver joins the main graph, and other signatures change too if they have a replaced input.

        In a TensorFlow 2 model, only the signature's inputs and outputs can be connected, and other signatures stay as
        they are. An EnsureShape guards a tensor whose shape is less well known than its placeholder's. The source's
        static tables are filled before each lookup, and its assets and mutable tables are refused. An inlined model
        must be frozen first.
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
        """Make the edits of an edit script, given in their JSON form as `Revision.edits` and `read_edits` give them."""
        from gstore.edit import script  # noqa: PLC0415  (it imports every verb)

        script.run(self._editor, self._context, edits)

    def _do(self, verb: Verb[R], /, **arguments: Any) -> R:
        """Run a verb on this mutation's body."""
        return verb.perform(Call(self._editor, self._context, verb.name), arguments)
