"""A canonical order for the nodes of a labelled graph: isomorphic graphs, so ordered, are identical.

Colours are refined until all nodes of one colour see the same colours around them. Links that the colours already
imply are set aside, which splits most symmetric graphs into pieces that are ordered one by one. Where a piece is
still ambiguous, each candidate for the first place is tried and the least result wins. Two tries with one result
reveal a symmetry, which rules out further candidates.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Generator

from gstore import limits

Links = dict[int, dict[int, int]]  # for each node, the label of the pair that it forms with each neighbour
Colours = dict[int, int]
Order = list[int]
_Task = Generator["_Task", Order, Order]  # yields subtasks and is sent their results, in place of recursion


def canonical_order(links: Links, colours: Colours, budget: int) -> Order:
    """`links[a][b]` and `links[b][a]` must determine each other. Raises after about `budget` steps.

    >>> canonical_order({7: {8: 0}, 8: {7: 1, 9: 0}, 9: {8: 1}}, {7: 0, 8: 0, 9: 0}, budget=100)
    [9, 8, 7]
    """
    stack = [_Solver(budget).solve(links, dict(colours), sorted(set(colours.values())))]
    result: Order | None = None
    while stack:
        try:
            stack.append(next(stack[-1]) if result is None else stack[-1].send(result))
            result = None
        except StopIteration as done:
            stack.pop()
            result = done.value
    assert result is not None
    return result


class _Solver:
    def __init__(self, budget: int) -> None:
        self._budget = self._left = budget

    def _spend(self, steps: int) -> None:
        self._left -= steps
        if self._left < 0:
            raise limits.exceeded(f"this subgraph is too regular to order in {self._budget:,} steps; raise budget=")

    def solve(self, links: Links, colours: Colours, unsettled: list[int]) -> _Task:
        self._spend(len(links) + sum(map(len, links.values())))
        cells = self._refine(links, colours, unsettled)
        if len(cells) == len(colours):
            return sorted(colours, key=colours.__getitem__)
        links = _without_implied(links, colours, cells)
        pieces = _components(links)
        if len(pieces) == 1:
            return (yield from self._try_each(links, colours, cells))
        orders = []
        for piece in pieces:
            subtask = self.solve({n: links[n] for n in piece}, {n: colours[n] for n in piece}, [])
            orders.append(piece if len(piece) == 1 else (yield subtask))
        orders.sort(key=lambda order: _certificate(order, links, colours))
        return [node for order in orders for node in order]

    def _try_each(self, links: Links, colours: Colours, cells: dict[int, set[int]]) -> _Task:
        _, target = min((len(cell), colour) for colour, cell in cells.items() if len(cell) > 1)
        fresh, orbits = max(cells) + 1, {node: {node} for node in cells[target]}
        results: dict[tuple[object, ...], Order] = {}
        tried: set[int] = set()
        for candidate in cells[target]:
            if tried & orbits[candidate]:
                continue
            tried.add(candidate)
            order = yield self.solve(links, colours | {candidate: fresh}, [fresh])
            twin = results.setdefault(_certificate(order, links, colours), order)
            for one, other in zip(order, twin, strict=True):
                if one in orbits and orbits[one] is not orbits[other]:
                    small, large = sorted((orbits[one], orbits[other]), key=len)
                    large |= small
                    orbits.update(dict.fromkeys(small, large))
        return results[min(results)]

    def _refine(self, links: Links, colours: Colours, unsettled: list[int]) -> dict[int, set[int]]:
        """Split colours in place. New colours are numbered in an order that no node's identity affects."""
        cells: dict[int, set[int]] = defaultdict(set)
        for node, colour in colours.items():
            cells[colour].add(node)
        queue, queued, fresh = deque(unsettled), set(unsettled), max(cells, default=0) + 1
        while queue and len(cells) < len(colours):
            queued.remove(splitter := queue.popleft())
            seen: dict[int, list[int]] = defaultdict(list)
            for member in cells[splitter]:
                self._spend(len(links[member]))
                for neighbour, label in links[member].items():
                    seen[neighbour].append(label)
            touched: dict[int, dict[tuple[int, ...], list[int]]] = defaultdict(dict)
            for node, labels in seen.items():
                touched[colours[node]].setdefault(tuple(sorted(labels)), []).append(node)
            for colour, by_labels in sorted(touched.items()):
                groups = [by_labels[labels] for labels in sorted(by_labels)]
                if sum(map(len, groups)) == len(cells[colour]):
                    del groups[0]  # some must keep the old colour
                fragments = [colour, *range(fresh, fresh + len(groups))]
                for group in groups:
                    cells[colour].difference_update(group)
                    cells[fresh] = set(group)
                    colours.update(dict.fromkeys(group, fresh))
                    fresh += 1
                # What one fragment would tell follows from the others, so skip the largest, as Hopcroft does.
                fragments.remove(colour if colour in queued else max(fragments, key=lambda each: len(cells[each])))
                queue += fragments
                queued.update(fragments)
        return cells


def _without_implied(links: Links, colours: Colours, cells: dict[int, set[int]]) -> Links:
    """Where most pairs between two colours have one label, swap the meanings of that label and of no link."""
    sparse: Links = {}
    for colour, cell in cells.items():
        sample = Counter((colours[neighbour], label) for neighbour, label in links[next(iter(cell))].items())
        usual = {other: label for (other, label), n in sample.items() if 2 * n > len(cells[other]) - (other == colour)}
        for node in cell:
            sparse[node] = {n: label for n, label in links[node].items() if usual.get(colours[n]) != label}
            for other, label in usual.items():
                sparse[node].update((n, label) for n in cells[other] if n not in links[node] and n != node)
    return sparse


def _components(links: Links) -> list[Order]:
    pieces, seen = [], set[int]()
    for start in links:
        if start not in seen:
            seen.add(start)
            piece = [start]
            for node in piece:
                new = [neighbour for neighbour in links[node] if neighbour not in seen]
                seen.update(new)
                piece += new
            pieces.append(piece)
    return pieces


def _certificate(order: Order, links: Links, colours: Colours) -> tuple[object, ...]:
    rank = {node: at for at, node in enumerate(order)}
    return tuple((colours[node], *sorted((rank[n], label) for n, label in links[node].items())) for node in order)
