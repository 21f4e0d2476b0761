"""Changing an inlined graph in memory, for the edits that then store it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from gstore import proto
from gstore.analysis.flat.expand import Expansion
from gstore.analysis.flat.inlined import CallInstance, InlinedNode, InlinedOutput
from gstore.core import attr_sets
from gstore.core.attr_sets import with_attrs
from gstore.core.blobs import Blobs
from gstore.core.rows import NO_NODE, NodeRow
from gstore.core.traversal import reachable
from gstore.core.values import DType
from gstore.tf.annotations import OUTPUT_SHAPES
from gstore.tf.effects import Effects
from gstore.tf.ops import families
from gstore.tf.state import State

AttrChanges = Mapping[str, proto.AttrValue | None]  # None removes an attribute


class Use(NamedTuple):
    """One regular input of an inlined node."""

    consumer: InlinedNode
    slot: int


class Wiring:
    """The nodes of an expansion in graph order, with methods that change them. New large attributes go to `blobs`."""

    def __init__(self, state: State, expansion: Expansion, blobs: Blobs) -> None:
        self.state = state
        self.root = expansion.root
        self.nodes = expansion.nodes
        self.blobs = blobs
        blobs.update(expansion.blobs)
        self._ahead_of: dict[InlinedNode, list[InlinedNode]] = defaultdict(list)

    def uses(self) -> dict[InlinedOutput, list[Use]]:
        """Map each output to the inputs that read it now."""
        found = defaultdict(list)
        for node in self.nodes:
            for slot, output in enumerate(node.inputs):
                found[output].append(Use(node, slot))
        return found

    def attr(self, node: InlinedNode, key: str) -> proto.AttrValue:
        """Return a copy of a node's attribute, without a large tensor's values. An absent one is an empty message."""
        stored = attr_sets.values_of(node.attrs).get(key, b"")
        return attr_sets.without_weights(stored, self.blob)

    def blob(self, digest: str) -> bytes:
        """Read a blob, whether it is new or stored."""
        return self.blobs.read(digest) if digest in self.blobs else self.state.reader.blob(digest)

    def set_attrs(self, node: InlinedNode, changes: AttrChanges) -> None:
        """Set attributes of a node, and remove those whose value is None."""
        stored = {
            key: None if value is None else attr_sets.store(key, value, self.blobs) for key, value in changes.items()
        }
        node.attrs = with_attrs(node.row._replace(attrs=node.attrs), stored).attrs

    def turn_into(self, node: InlinedNode, op: str, attrs: AttrChanges, keep: Iterable[str] = ()) -> None:
        """Give a node another op and the attributes `attrs`. Of its old attributes, only those in `keep` stay."""
        own = attr_sets.values_of(node.attrs)
        node.op = op
        node.attrs = attr_sets.encode({key: own[key] for key in keep if key in own})
        self.set_attrs(node, attrs)

    def new(
        self, instance: CallInstance, name: str, op: str, attrs: AttrChanges, inputs: Iterable[InlinedOutput] = ()
    ) -> InlinedNode:
        """Make a node that no stored body has. The caller must still add it to the graph."""
        node = InlinedNode(instance, NodeRow(NO_NODE, name, op, "", b""), op, b"", list(inputs))
        self.set_attrs(node, attrs)
        return node

    def add_ahead_of(self, consumer: InlinedNode, node: InlinedNode) -> None:
        """Add a new node to the graph, just before `consumer` in graph order."""
        self._ahead_of[consumer].append(node)

    def all_nodes(self) -> list[InlinedNode]:
        """Return the nodes in graph order, with those from `add_ahead_of`."""
        ordered: list[InlinedNode] = []
        for node in self.nodes:
            ordered += self._ahead_of.get(node, ())
            ordered.append(node)
        return ordered

    def keep_as_node(self, node: InlinedNode) -> None:
        """Make a pass-through node a real one. A call becomes an IdentityN of its results, or a NoOp if it has none."""
        node.is_pass_through = False
        if node.op in ("Identity", "IdentityN", "NoOp"):
            return
        outputs = self.state.ops.outputs(node.op, node.attrs)
        types = [dtype or DType.INVALID for dtype in outputs.dtypes()] if outputs else []
        if len(types) != len(node.inputs) or DType.INVALID in types:
            raise node.refusal("type_mismatch", "does not have the outputs of its function")
        if types:
            self.turn_into(node, "IdentityN", {"T": proto.AttrValue(list={"type": types})}, keep=[OUTPUT_SHAPES])
        else:
            self.turn_into(node, "NoOp", {})

    def mark_leftovers_of_calls(self) -> None:
        """Mark as pass-through the NoOps and identities that calls leave behind, as after `inline`.

        A graph with version 1 branches or loops is left alone, because these nodes can mean more there.
        """
        if any(node.op in families.CONTROL_FLOW for node in self.nodes):
            return
        for node in self.nodes:
            node.is_pass_through |= node.op in ("NoOp", "IdentityN")
        for (source, _), uses in self.uses().items():
            source.is_pass_through |= source.op == "Identity" and all(use.consumer.op == "IdentityN" for use in uses)

    def wait_for_dangling_effects(self) -> list[InlinedNode]:
        """Make each outermost call wait for the side effects in it that nothing waits for, and return those nodes.

        A session runs them too.
        """
        op_effects = Effects(self.state)
        needed = set(reachable(self.root.nodes.values(), InlinedNode.sources))
        unneeded = [node for node in self.nodes if node not in needed and not node.is_pass_through]
        dangling = [node for node in unneeded if not node.row.stand_in and op_effects.of(node.op, node.attrs)]
        for node in dangling:
            node.instance.callers()[0].controls.append(node)
        return dangling

    def inherit_devices(self) -> None:
        """Give each function's node that names no device the device of the nearest call around it that names one."""
        for node in self.nodes:
            if node.instance.call is not None and not node.row.device:
                devices = [call.row.device for call in node.instance.callers() if call.row.device]
                if devices:
                    node.row = node.row._replace(device=devices[-1])
