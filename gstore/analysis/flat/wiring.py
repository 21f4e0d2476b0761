"""Reworking an expanded graph, for the edits that write one down."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from gstore import proto
from gstore.analysis.flat.expand import Expansion
from gstore.analysis.flat.inlined import CallInstance, InlinedNode, InlinedOutput
from gstore.analysis.flat.pass_through import reached
from gstore.core import attr_sets
from gstore.core.attr_sets import with_attrs
from gstore.core.blobs import Blobs
from gstore.core.rows import NO_NODE, NodeRow
from gstore.core.values import DType
from gstore.tf.annotations import OUTPUT_SHAPES
from gstore.tf.effects import Effects
from gstore.tf.state import State

AttrChanges = Mapping[str, proto.AttrValue | None]  # None removes an attribute


class Use(NamedTuple):
    """One regular input of a copy."""

    consumer: InlinedNode
    slot: int


class Wiring:
    """The copies of an expansion, in order. New large attributes go to `blobs`."""

    def __init__(self, state: State, expansion: Expansion, blobs: Blobs) -> None:
        self.state = state
        self.root = expansion.root
        self.copies = expansion.copies
        self.blobs = blobs
        blobs.update(expansion.blobs)
        self._ahead_of: dict[InlinedNode, list[InlinedNode]] = defaultdict(list)

    def uses(self) -> dict[InlinedOutput, list[Use]]:
        """The readers of each tensor, as they are now."""
        found = defaultdict(list)
        for copy in self.copies:
            for slot, output in enumerate(copy.inputs):
                found[output].append(Use(copy, slot))
        return found

    def attr(self, copy: InlinedNode, key: str) -> proto.AttrValue:
        """A copy of an attribute. An absent one is an empty message."""
        stored = attr_sets.values_of(copy.attrs).get(key, b"")
        return attr_sets.without_weights(stored, self.blob)

    def blob(self, digest: str) -> bytes:
        return self.blobs.read(digest) if digest in self.blobs else self.state.reader.blob(digest)

    def set_attrs(self, copy: InlinedNode, changes: AttrChanges) -> None:
        stored = {
            key: None if value is None else attr_sets.store(key, value, self.blobs) for key, value in changes.items()
        }
        copy.attrs = with_attrs(copy.row._replace(attrs=copy.attrs), stored).attrs

    def turn_into(self, copy: InlinedNode, op: str, attrs: AttrChanges, keep: Iterable[str] = ()) -> None:
        """Give a copy another op, with these attributes and with those of its own that are to be kept."""
        own = attr_sets.values_of(copy.attrs)
        copy.op = op
        copy.attrs = attr_sets.encode({key: own[key] for key in keep if key in own})
        self.set_attrs(copy, attrs)

    def new(
        self, run: CallInstance, name: str, op: str, attrs: AttrChanges, inputs: Iterable[InlinedOutput] = ()
    ) -> InlinedNode:
        """A node that no body has. It is not among the copies until it is added."""
        copy = InlinedNode(run, NodeRow(NO_NODE, name, op, "", b""), op, b"", list(inputs))
        self.set_attrs(copy, attrs)
        return copy

    def add_ahead_of(self, consumer: InlinedNode, copy: InlinedNode) -> None:
        self._ahead_of[consumer].append(copy)

    def all_copies(self) -> list[InlinedNode]:
        """With those that were added ahead of others."""
        return [each for copy in self.copies for each in (*self._ahead_of.get(copy, ()), copy)]

    def keep_as_node(self, copy: InlinedNode) -> None:
        """Make plumbing a node after all. A call becomes what passes its results on."""
        copy.is_pass_through = False
        if copy.op in ("Identity", "IdentityN", "NoOp"):
            return
        outputs = self.state.ops.outputs(copy.op, copy.attrs)
        types = [dtype or DType.INVALID for dtype in outputs.dtypes()] if outputs else []
        if len(types) != len(copy.inputs) or DType.INVALID in types:
            raise copy.refusal("type_mismatch", "does not have the outputs of its function")
        if types:
            self.turn_into(copy, "IdentityN", {"T": proto.AttrValue(list={"type": types})}, keep=[OUTPUT_SHAPES])
        else:
            self.turn_into(copy, "NoOp", {})

    def adopt_stray_effects(self) -> list[InlinedNode]:
        """Make each call wait for the effects in it that nothing waits for, as a session does. Returns those."""
        judge = Effects(self.state)
        needed = reached(self.root.nodes.values(), InlinedNode.sources)
        unneeded = [copy for copy in self.copies if copy not in needed and not copy.is_pass_through]
        strays = [copy for copy in unneeded if not copy.row.stand_in and judge.of(copy.op, copy.attrs)]
        for copy in strays:
            copy.instance.callers()[0].controls.append(copy)
        return strays

    def inherit_devices(self) -> None:
        """A node of a body runs on its call's device, unless it names one."""
        for copy in self.copies:
            if copy.instance.call is not None and not copy.row.device:
                devices = [call.row.device for call in copy.instance.callers() if call.row.device]
                copy.row = copy.row._replace(device=devices[-1]) if devices else copy.row
