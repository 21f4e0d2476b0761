"""The layers of a paired run, with those that were removed in their old places."""

from typing import NamedTuple

import numpy as np

from gstore.analysis.flat.layering import layering_of
from gstore.core.arrays import ABSENT, Ints
from gstore.history.compare.match_computations import MatchedComputation


class JoinedLayers(NamedTuple):
    """`old` and `new` give each node's layer, as an index into `names`, which are in running order."""

    names: list[str]
    old: Ints
    new: Ints

    def of(self, old: int, new: int) -> int:
        """The layer of a node, given its positions."""
        return self.old.item(old) if new == ABSENT else self.new.item(new)


def joined_layers(run: MatchedComputation) -> JoinedLayers:
    """An old layer goes by the name of the new one that has its nodes."""
    before, after = layering_of(run.old.flat).layers, layering_of(run.new.flat).layers
    paired = np.flatnonzero(run.nodes.counterparts != ABSENT)
    heirs = np.full(len(before.values), ABSENT, np.int32)
    heirs[before.codes[run.nodes.counterparts[paired]]] = after.codes[paired]

    names = list(after.values)
    places = list(range(len(names)))
    last_place = -1
    for layer, heir in enumerate(heirs.tolist()):
        if heir == ABSENT:
            heirs[layer] = len(names)
            names.append(before.values[layer])
            places.append(last_place)
        else:
            last_place = heir
    order = np.argsort(places, kind="stable")
    rank = np.argsort(order).astype(np.int32)
    return JoinedLayers([names[layer] for layer in order], rank[heirs[before.codes]], rank[after.codes])
