"""One list of the layers of two matched computations, with the removed layers in their old places."""

from typing import NamedTuple

import numpy as np

from gstore.analysis.flat.layering import layering_of
from gstore.core.arrays import ABSENT, Ints
from gstore.history.compare.match_computations import MatchedComputation


class JoinedLayers(NamedTuple):
    """The layers of an old and a new computation, with their `names` in running order.

    `old` and `new` give each node's layer, as an index into `names`.
    """

    names: list[str]
    old: Ints
    new: Ints

    def of(self, old: int, new: int) -> int:
        """Return the layer of a node, given its old and its new position. The new one decides unless it is ABSENT."""
        return self.old.item(old) if new == ABSENT else self.new.item(new)


def joined_layers(matched: MatchedComputation) -> JoinedLayers:
    """Join the layers of two matched computations. An old layer takes the name of the new one that has its nodes."""
    before, after = layering_of(matched.old.flat).layers, layering_of(matched.new.flat).layers
    paired = np.flatnonzero(matched.nodes.counterparts != ABSENT)
    successors = np.full(len(before.values), ABSENT, np.int32)  # for each old layer, the new one that has its nodes
    successors[before.codes[matched.nodes.counterparts[paired]]] = after.codes[paired]

    # A removed layer is appended, and sorts behind the last old layer before it that was kept.
    names = list(after.values)
    places = list(range(len(names)))
    last_place = -1
    for layer, successor in enumerate(successors.tolist()):
        if successor == ABSENT:
            successors[layer] = len(names)
            names.append(before.values[layer])
            places.append(last_place)
        else:
            last_place = successor
    order = np.argsort(places, kind="stable")
    rank = np.argsort(order).astype(np.int32)
    return JoinedLayers([names[layer] for layer in order], rank[successors[before.codes]], rank[after.codes])
