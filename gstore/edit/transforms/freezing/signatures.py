"""What becomes of a model's other signatures when it is frozen and none is named.

One that repeats the frozen signature goes, as Keras's `serve` does. One that gives the same tensors under other keys
stays. Any other would be lost, so the user must choose.
"""

from collections.abc import Mapping

from gstore import proto
from gstore.analysis.flat.expand import Expansion
from gstore.analysis.flat.flatten import named_by_signature, upstream_columns
from gstore.analysis.flat.inlined import InlinedNode, InlinedOutput
from gstore.analysis.flat.pass_through import PassThroughs
from gstore.analysis.flat.wiring import Wiring
from gstore.core import attr_sets
from gstore.core.blobs import Blobs
from gstore.core.errors import Advice, InvalidGraphError, listed
from gstore.core.inputs import Input
from gstore.core.rows import MAIN
from gstore.edit.context import EditContext
from gstore.edit.transforms.freezing.keys import with_tensors
from gstore.tf import signatures
from gstore.tf.annotations import OUTPUT_SHAPES
from gstore.tf.effects import Effects
from gstore.tf.state import State

SIGNATURES_DIFFER = "signatures_differ"


def aliases_to_keep(context: EditContext, key: str) -> dict[str, proto.SignatureDef]:
    """Return the other signatures that the tensors of the signature `key` can serve, rewritten to name those.

    Repeats of that signature are left out. If some signature needs other tensors, a checked commit is refused.
    """
    state = context.state
    aliases = {}
    lost = []
    for other in state.signatures.served:
        if other == key:
            continue
        try:
            alias = _Comparison(state, key, other).alias()
        except InvalidGraphError:
            alias = None
        if alias is None:
            lost.append(other)
        elif _interface(alias) != _interface(state.signatures[key]):
            aliases[other] = alias
    if lost:
        problem = f"freezing {key!r} drops the signatures that differ from it: {listed(lost)}"
        advice = Advice(f"name the one to keep, as in freeze({key!r})", f"name the one to keep, as in -s {key}")
        context.refuse_if_checked(SIGNATURES_DIFFER, problem, advice=advice)
    return aliases


def _interface(signature: proto.SignatureDef) -> tuple[object, ...]:
    """Return a signature's method, the tensors of its keys, and its defaults."""
    fed = {key: signatures.tensors_of(info) for key, info in signature.inputs.items()}
    fetched = {key: signatures.tensors_of(info) for key, info in signature.outputs.items()}
    return signature.method_name, fed, fetched, dict(signature.defaults)


def _tensors(infos: Mapping[str, proto.TensorInfo]) -> dict[Input, str]:
    """Return the tensors of a signature's inputs or outputs, each with its key."""
    return {read: key for key in sorted(infos) for read in signatures.tensors_of(infos[key])}


class _Comparison:
    """A comparison of what two signatures compute, with their calls inlined. "Ours" is the one that is frozen."""

    def __init__(self, state: State, key: str, other: str) -> None:
        self._state = state
        self._ours = state.signatures[key]
        self._theirs = state.signatures[other]
        columns = state.body(MAIN).columns()
        named = [read.src for each in (key, other) for read in named_by_signature(state, each, columns)]
        wiring = Wiring(state, Expansion(state, MAIN, upstream_columns(columns, named)), Blobs())
        wiring.wait_for_dangling_effects()
        wiring.mark_leftovers_of_calls()
        self._nodes = wiring.root.nodes
        self._our_inputs = {self._output(read): read for read in _tensors(self._ours.inputs)}
        self._their_inputs = {self._output(read): read for read in _tensors(self._theirs.inputs)}
        for node, _ in [*self._our_inputs, *self._their_inputs]:
            node.is_pass_through = False
        self._pass_throughs = PassThroughs(wiring.nodes, Effects(state))
        for node in wiring.nodes:
            if not node.is_pass_through:
                self._pass_throughs.bypass(node)
        self._fed: dict[Input, Input] = {}  # our input for each of theirs
        self._equal: set[tuple[InlinedNode, InlinedNode]] = set()

    def alias(self) -> proto.SignatureDef | None:
        """Return their signature as it reads with our tensors, or None if ours cannot serve it."""
        our_outputs = _tensors(self._ours.outputs)
        fetched = {}
        for theirs, key in _tensors(self._theirs.outputs).items():
            same_key_first = [read for read in our_outputs if our_outputs[read] == key] + list(our_outputs)
            ours = next((read for read in same_key_first if self._computes_same(read, theirs)), None)
            if ours is None:
                return None
            fetched[theirs] = ours
        self._pair_unread_inputs()
        is_one_to_one = len(set(self._fed.values())) == len(self._fed) == len(self._their_inputs)
        if not is_one_to_one:
            return None
        return with_tensors(self._theirs, _spelled(self._fed), _spelled(fetched))

    def _output(self, read: Input) -> InlinedOutput:
        """Return the output that a signature names."""
        return InlinedOutput(self._nodes[read.src], max(read.output_index, 0))

    def _pair_unread_inputs(self) -> None:
        """Pair by their keys the inputs that no output depends on."""
        for key in self._theirs.inputs.keys() & self._ours.inputs.keys():
            ours = signatures.tensors_of(self._ours.inputs[key])
            for theirs, our in zip(signatures.tensors_of(self._theirs.inputs[key]), ours, strict=False):
                if _form(self._nodes[our.src]) == _form(self._nodes[theirs.src]):
                    self._fed.setdefault(theirs, our)

    def _computes_same(self, our_read: Input, their_read: Input) -> bool:
        """Return whether two outputs come from equal nodes. If so, record which inputs correspond."""
        our_end = self._pass_throughs.resolve(self._output(our_read))
        their_end = self._pass_throughs.resolve(self._output(their_read))
        if len(our_end.waits) != len(their_end.waits):
            return False
        pending = [(our_end.output, their_end.output), *_paired(list(our_end.waits), list(their_end.waits))]
        fed = dict(self._fed)
        seen = set()
        while pending:
            ours, theirs = pending.pop()
            pair = ours.node, theirs.node
            if ours.port != theirs.port or not self._are_alike(*pair):
                return False
            our_input = self._our_inputs.get(ours)
            their_input = self._their_inputs.get(theirs)
            if our_input or their_input:
                if not (our_input and their_input) or fed.setdefault(their_input, our_input) != our_input:
                    return False
            elif pair not in seen and pair not in self._equal:
                seen.add(pair)
                pending += zip(ours.node.inputs, theirs.node.inputs, strict=True)
                pending += _paired(ours.node.controls, theirs.node.controls)
        self._fed = fed
        self._equal |= seen
        return True

    def _are_alike(self, ours: InlinedNode, theirs: InlinedNode) -> bool:
        """Return whether two nodes give the same for the same inputs. A variable or a table is like only itself."""
        if ours is theirs:
            return True
        holds_state = not ours.inputs and self._state.ops.may_have_effect(ours.op)
        return not holds_state and _form(ours) == _form(theirs)


def _form(node: InlinedNode) -> tuple[object, ...]:
    """Return a node's op, its numbers of inputs, and its attributes without the shape annotation."""
    attrs = {key: value for key, value in attr_sets.values_of(node.attrs).items() if key != OUTPUT_SHAPES}
    return node.op, len(node.inputs), len(node.controls), attrs


def _paired(ours: list[InlinedNode], theirs: list[InlinedNode]) -> list[tuple[InlinedOutput, InlinedOutput]]:
    """Pair two equally long lists of control inputs, as the first outputs of their nodes."""
    return [(InlinedOutput(our, 0), InlinedOutput(their, 0)) for our, their in zip(ours, theirs, strict=True)]


def _spelled(tensors: dict[Input, Input]) -> dict[Input, str]:
    """Return the mapping with each value written as a signature writes it."""
    return {old: f"{new.src}:{new.output_index}" for old, new in tensors.items()}
