"""`Match` and `Matches`: the results of `View.match`."""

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
    """One place where a pattern fits, as a mapping from each name in the pattern to its tensor.

    Tensors are written as in `Node.inputs`.
    """

    def __init__(self, found: RowMatch, batch: NodeBatch) -> None:
        self._found = found
        self._batch = batch

    @property
    def root(self) -> Node:
        """The node that the pattern's outermost op matched."""
        return Node(self._batch, self._found.root)

    @property
    def nodes(self) -> tuple[Node, ...]:
        """The nodes that the pattern's ops matched, with the root first."""
        return tuple(Node(self._batch, row) for row in self._found.nodes)

    @property
    def function(self) -> str:
        """The name of the function that holds the match, or "" for the main graph."""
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
        if not isinstance(other, Match):
            return NotImplemented
        return self.nodes == other.nodes and dict(self) == dict(other)

    def __hash__(self) -> int:
        return hash(self.nodes)

    def __repr__(self) -> str:
        return f"<Match at {self.root.name!r} {dict(self)}>"


class Matches(list[Match]):
    """The list of matches that `View.match` returns. If it is empty, `nearest_miss` says why."""

    def __init__(self, matches: Iterable[Match], explain: Callable[[], str]) -> None:
        super().__init__(matches)
        self._explain = explain

    @cached_property
    def nearest_miss(self) -> str | None:
        """A sentence on where the most of the pattern matched and what failed there, or None if there are matches."""
        return None if self else self._explain()


def wrap_matches(state: State, body: str, found: list[RowMatch]) -> Iterator[Match]:
    """Yield a `Match` for each result of a search in one body. Their nodes read their edges in batches."""
    for start in range(0, len(found), _MATCHES_PER_QUERY):
        matches = found[start : start + _MATCHES_PER_QUERY]
        rows_by_id = {row.id: row for each in matches for row in each.nodes}
        batch = NodeBatch(state, state.body(body), list(rows_by_id.values()))
        yield from (Match(each, batch) for each in matches)
