"""What `View.match` finds."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property

from gstore.analysis.patterns.search import RowMatch
from gstore.api.node import Node
from gstore.api.node_batch import NodeBatch
from gstore.core.errors import NotFoundError, listed
from gstore.core.inputs import spell
from gstore.core.rows import MAIN
from gstore.tf.state import State

_MATCHES_PER_QUERY = 500


class Match(Mapping[str, str]):
    """Each name in the pattern gives its tensor, as `Node.inputs` would spell it."""

    def __init__(self, found: RowMatch, batch: NodeBatch) -> None:
        self._found = found
        self._batch = batch

    @property
    def root(self) -> Node:
        return Node(self._batch, self._found.root)

    @property
    def nodes(self) -> tuple[Node, ...]:
        """Those that the pattern's ops matched, the root first."""
        return tuple(Node(self._batch, row) for row in self._found.nodes)

    @property
    def function(self) -> str:
        """The body that it is in, which is "" for the main graph."""
        return self._found.body

    def __getitem__(self, name: str) -> str:
        if name not in self._found.tensors:
            raise NotFoundError.of("no_key", f"the match has no tensor {name!r}, but {listed(self) or 'none'}")
        return spell(*self._found.tensors[name], in_function=self.function != MAIN)

    def __iter__(self) -> Iterator[str]:
        return iter(self._found.tensors)

    def __len__(self) -> int:
        return len(self._found.tensors)

    def __bool__(self) -> bool:
        return True

    def __eq__(self, other: object) -> bool:
        return (self.nodes, dict(self)) == (other.nodes, dict(other)) if isinstance(other, Match) else NotImplemented

    def __hash__(self) -> int:
        return hash(self.nodes)

    def __repr__(self) -> str:
        return f"<Match at {self.root.name!r} {dict(self)}>"


class Matches(list[Match]):
    """A list of matches, which can say why it is empty."""

    def __init__(self, matches: Iterable[Match], explain: Callable[[], str]) -> None:
        super().__init__(matches)
        self._explain = explain

    @cached_property
    def nearest_miss(self) -> str | None:
        """If nothing matches, where the most of the pattern did, and what failed there."""
        return None if self else self._explain()


def with_nodes(state: State, body: str, found: list[RowMatch]) -> Iterator[Match]:
    for start in range(0, len(found), _MATCHES_PER_QUERY):
        matches = found[start : start + _MATCHES_PER_QUERY]
        rows = list({row.id: row for each in matches for row in each.nodes}.values())
        batch = NodeBatch(state, state.body(body), rows)
        yield from (Match(each, batch) for each in matches)
