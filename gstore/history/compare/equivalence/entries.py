"""Describing a whole model by the places where its clients and its loaders come in."""

from collections import defaultdict
from collections.abc import Hashable

import numpy as np

from gstore import proto
from gstore.analysis.flat.flatten import saver_only
from gstore.core import wire
from gstore.core.arrays import pick
from gstore.core.inputs import Input
from gstore.core.rows import MAIN
from gstore.history.compare.equivalence.bodies import Bodies
from gstore.history.compare.equivalence.contents import Contents
from gstore.history.compare.equivalence.isomorphism import Description, Vertex
from gstore.history.compare.equivalence.objects import Objects
from gstore.history.compare.named_nodes import inputs_and_outputs, is_used_by_name
from gstore.tf import saved_model, signatures
from gstore.tf.collections import INIT_OPS
from gstore.tf.parts import PartKind
from gstore.tf.state import State

_RUN_BY_LOADERS = (*INIT_OPS, "saved_model_train_op")
# `tf.saved_model.load` initialises these for a TensorFlow 1 model that has no init op.
_RUN_WITHOUT_INIT_OP = (saved_model.TABLE_INITIALIZERS, "local_variables")
_ONLY_FOR_GRADIENTS = ("cond_context", "while_context")
_LAST_LEGACY_PRODUCER = 21  # up to this version of GraphDef, a scalar Placeholder takes any shape


class Model:
    """One model as a graph of vertices. Unless `with_weights` is set, the values in its checkpoint are left out."""

    def __init__(self, state: State, with_weights: bool) -> None:
        contents = Contents(state, with_weights)
        self.state = state
        self.bodies = Bodies(state, contents)
        self.objects = Objects(state, self.bodies, contents)

    def root(self, other: State) -> Vertex:
        """Return the vertex that leads to all that clients can reach, for a comparison with the model `other`."""
        return Vertex(self._root, (other,))

    def _root(self, other: State) -> Description:
        """Describe the model by its signatures, collections and objects, and by its nodes if clients name them."""
        state = self.state
        links = {f"signature {key!r}": Vertex(self._signature, (key,)) for key in sorted(state.signatures)}
        links |= {f"attribute {key!r}": self.objects.vertex(each) for key, each in self.objects.attributes().items()}
        members = [*self.bodies.other_restoring_nodes(), *self.objects.always_loaded()]
        if is_used_by_name(state):
            columns = state.body(MAIN).columns()
            names = pick(columns.names, np.flatnonzero(~saver_only(state, columns)))
            # A name that both graphs have must mean the same in both, wherever its node is.
            binding = inputs_and_outputs(state).union(other.body(MAIN).columns().names)
            links |= {f"node {name!r}": self.bodies.node(name) for name in names if name in binding}
            members += map(self.bodies.node, names)
        for name, tensors in self._collections().items():
            links[f"collection {name!r}"] = Vertex(self._collection, (name, tuple(tensors)))
        version = min(state.meta_graph.producer, _LAST_LEGACY_PRODUCER + 1)
        facts = {"version": version, "checkpoint": self.objects.foreign_checkpoint()}
        return Description("the model", facts, links, members)

    def _signature(self, key: str) -> Description:
        """Describe a signature by all its fields, with links in place of the names of its tensors."""
        signature = self.state.signatures[key]
        tensors = {}
        for role, infos in (("input", signature.inputs), ("output", signature.outputs)):
            for name in sorted(infos):
                for number, read in enumerate(signatures.tensors_of(infos[name])):
                    tensors[f"tensor {number} of {role} {name!r}"] = read
                _clear_names(infos[name])
        return self._with_tensors(f"signature {key!r}", {"keys, types or defaults": wire.canonical(signature)}, tensors)

    def _collections(self) -> dict[str, list[Input]]:
        """Return the tensors in each collection that a loader runs, or that a client can look nodes up in."""
        state = self.state
        run: tuple[str, ...] = _RUN_BY_LOADERS
        if saved_model.init_op(state) is None and not state.meta_graph.has_object_graph:
            run += _RUN_WITHOUT_INIT_OP
        offers_all = is_used_by_name(state)
        found = defaultdict(list)
        for occurrence in state.references.occurrences(MAIN):
            kind, name = occurrence.part
            if kind is PartKind.COLLECTION and (name in run or offers_all) and name not in _ONLY_FOR_GRADIENTS:
                found[name].append(Input(occurrence.name, occurrence.port or 0))
        return found

    def _collection(self, name: str, tensors: tuple[Input, ...]) -> Description:
        """Describe a collection by its tensors, in their order."""
        return self._with_tensors(f"collection {name!r}", {}, {f"entry {at}": each for at, each in enumerate(tensors)})

    def _with_tensors(self, name: str, facts: dict[str, Hashable], tensors: dict[str, Input]) -> Description:
        """Return a description that links to some tensors of the main graph."""
        ports = {f"the port of {words}": read.output_index for words, read in tensors.items()}
        return Description(name, facts | ports, {words: self.bodies.node(read.src) for words, read in tensors.items()})


def _clear_names(info: proto.TensorInfo) -> None:
    """Blank the tensor names in an input or output of a signature."""
    for dense in signatures.dense_infos(info):
        if dense.HasField("coo_sparse"):
            dense.coo_sparse.Clear()
        else:
            dense.ClearField("name")
