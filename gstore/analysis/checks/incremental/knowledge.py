"""What earlier checks have found out about a main graph, which each checked commit hands on to the next."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from gstore.tf.state import State

if TYPE_CHECKING:
    from gstore.analysis.shapes.kinds import ShapeInfos
    from gstore.tf.ops.registry import CustomOps

ShapesById = dict[int, "ShapeInfos"]

_MOST_GRAPHS = 4


@dataclass
class Knowledge:
    """What earlier checks have found out about a main graph. The next check owns it, and brings it up to date."""

    shapes: ShapesById = field(default_factory=dict)
    sound: set[Hashable] = field(default_factory=set)  # the features of nodes that give no finding


_kept: dict[Hashable, Knowledge] = {}  # by revision, oldest first


def take_knowledge(state: State) -> Knowledge:
    """Remove and return what is known of a revision. The caller then owns it, so threads share nothing."""
    return _kept.pop(_key(state.identity.token, state.custom_ops), None) or Knowledge()


def keep_knowledge(digest: str, custom_ops: CustomOps, known: Knowledge) -> None:
    """Keep what is known of the revision with this digest for the check of the next commit."""
    if known.shapes or known.sound:
        _kept[_key(digest, custom_ops)] = known
        for oldest in list(_kept)[:-_MOST_GRAPHS]:
            _kept.pop(oldest, None)


def _key(token: Hashable, custom_ops: CustomOps) -> Hashable:
    """Return a key for the token of a state's identity, together with the custom ops that it is read with."""
    return token, frozenset(custom_ops.items())
