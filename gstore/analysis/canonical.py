"""A canonical order for the nodes of a labelled graph: isomorphic graphs, so ordered, are identical.

Colours are refined until all nodes of one colour, a cell, see the same colours around them. Links that the colours
already imply are set aside, which splits most symmetric graphs into pieces that are ordered one by one. Where a piece
is still ambiguous, each candidate for the first place is tried and the least result wins. Two tries with one result
reveal a symmetry, which rules out further candidates.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Generator

Links = dict[int, dict[int, int]]  # for each node, the label of the pair that it forms with each neighbour
Colours = dict[int, int]  # by node
Order = list[int]
_Cells = dict[int, set[int]]  # the nodes of each colour
_Orbits = dict[int, set[int]]  # for each node, those that a known symmetry maps it to
_Certificate = tuple[object, ...]
_Task = Generator["_Task", Order, Order]  # yields subtasks and is sent their results, in place of recursion


class OverBudget(Exception):
    """The graph is too regular to order in the steps allowed."""


def canonical_order(links: Links, colours: Colours, budget: int) -> Order:
    """The nodes in canonical order. Raises OverBudget after about `budget` steps.

    `links[a][b]` and `links[b][a]` must determine each other.

    >>> canonical_order({7: {8: 0}, 8: {7: 1, 9: 0}, 9: {8: 1}}, {7: 0, 8: 0, 9: 0}, budget=100)
    [9, 8, 7]
    """
    every_colour = sorted(set(colours.values()))
    return _run(_Solver(budget).solve(links, dict(colours), unsettled=every_colour))


def _run(task: _Task) -> Order:
    """Run a task and its subtasks on a stack of our own."""
    stack = [task]
    result: Order | None = None  # of the subtask that has just ended
    while True:
        try:
            subtask = next(stack[-1]) if result is None else stack[-1].send(result)
        except StopIteration as stop:
            order: Order = stop.value
            stack.pop()
            if not stack:
                return order
            result = order
        else:
            stack.append(subtask)
            result = None


class _Solver:
    def __init__(self, budget: int) -> None:
        self._steps_left = budget

    def _spend(self, steps: int) -> None:
        self._steps_left -= steps
        if self._steps_left < 0:
            raise OverBudget

    def solve(self, links: Links, colours: Colours, unsettled: list[int]) -> _Task:
        """Order a graph, changing `colours`. The `unsettled` colours are those that may yet split others."""
        self._spend(len(links) + sum(map(len, links.values())))
        cells = self._refine(links, colours, unsettled)
        if len(cells) == len(colours):
            return sorted(colours, key=colours.__getitem__)
        links = _without_implied(links, colours, cells)
        pieces = _components(links)
        if len(pieces) == 1:
            return (yield from self._try_each(links, colours, cells))
        return (yield from self._solve_apart(links, colours, pieces))

    def _solve_apart(self, links: Links, colours: Colours, pieces: list[list[int]]) -> _Task:
        orders = []
        for piece in pieces:
            if len(piece) == 1:
                order = piece
            else:
                piece_links = {node: links[node] for node in piece}
                piece_colours = {node: colours[node] for node in piece}
                order = yield self.solve(piece_links, piece_colours, unsettled=[])
            orders.append(order)
        orders.sort(key=lambda order: _certificate(order, links, colours))
        whole = []
        for order in orders:
            whole += order
        return whole

    def _try_each(self, links: Links, colours: Colours, cells: _Cells) -> _Task:
        """Give each node of the smallest ambiguous cell a colour of its own in turn, and keep the least result."""
        ambiguous = [colour for colour, cell in cells.items() if len(cell) > 1]
        smallest = min(ambiguous, key=lambda colour: (len(cells[colour]), colour))
        fresh = max(cells) + 1
        orbits = {node: {node} for node in cells[smallest]}
        results: dict[_Certificate, Order] = {}
        tried: set[int] = set()
        for candidate in cells[smallest]:
            if not tried.isdisjoint(orbits[candidate]):
                continue
            tried.add(candidate)
            order = yield self.solve(links, colours | {candidate: fresh}, unsettled=[fresh])
            twin = results.setdefault(_certificate(order, links, colours), order)
            _join_orbits(orbits, order, twin)
        return results[min(results)]

    def _refine(self, links: Links, colours: Colours, unsettled: list[int]) -> _Cells:
        """Split colours in place. New colours are numbered in an order that no node's identity affects."""
        cells: _Cells = defaultdict(set)
        for node, colour in colours.items():
            cells[colour].add(node)
        queue = deque(unsettled)
        queued = set(unsettled)
        fresh = max(cells, default=0) + 1
        while queue and len(cells) < len(colours):
            splitter = queue.popleft()
            queued.remove(splitter)
            for colour, groups in self._neighbour_groups(links, colours, cells[splitter]):
                covers_the_cell = sum(map(len, groups)) == len(cells[colour])
                if covers_the_cell:
                    del groups[0]  # some must keep the old colour
                fragments = [colour]
                for group in groups:
                    cells[colour].difference_update(group)
                    cells[fresh] = set(group)
                    colours.update(dict.fromkeys(group, fresh))
                    fragments.append(fresh)
                    fresh += 1
                if colour in queued:
                    fragments.remove(colour)
                else:  # what one fragment would tell follows from the others, so skip the largest, as Hopcroft does
                    fragments.remove(max(fragments, key=lambda fragment: len(cells[fragment])))
                queue += fragments
                queued.update(fragments)
        return cells

    def _neighbour_groups(self, links: Links, colours: Colours, cell: set[int]) -> list[tuple[int, list[list[int]]]]:
        """Each colour among a cell's neighbours, with those neighbours grouped by their links to the cell."""
        labels_by_neighbour: dict[int, list[int]] = defaultdict(list)
        for member in cell:
            self._spend(len(links[member]))
            for neighbour, label in links[member].items():
                labels_by_neighbour[neighbour].append(label)
        by_colour: dict[int, dict[tuple[int, ...], list[int]]] = defaultdict(dict)
        for neighbour, labels in labels_by_neighbour.items():
            by_labels = by_colour[colours[neighbour]]
            by_labels.setdefault(tuple(sorted(labels)), []).append(neighbour)
        found = []
        for colour, by_labels in sorted(by_colour.items()):
            groups = [group for _, group in sorted(by_labels.items())]
            found.append((colour, groups))
        return found


def _join_orbits(orbits: _Orbits, order: Order, twin: Order) -> None:
    """Record the symmetry that maps each node of one order to the node in the same place of the other."""
    for one, other in zip(order, twin, strict=True):
        if one in orbits and orbits[one] is not orbits[other]:
            small, large = sorted((orbits[one], orbits[other]), key=len)
            large.update(small)
            orbits.update(dict.fromkeys(small, large))


def _without_implied(links: Links, colours: Colours, cells: _Cells) -> Links:
    """Thin out the links: where most pairs between two colours have one label, swap that label and no link."""
    sparse: Links = {}
    for colour, cell in cells.items():
        usual = _usual_labels(links, colours, cells, colour)
        for node in cell:
            own = links[node]
            kept = {neighbour: label for neighbour, label in own.items() if usual.get(colours[neighbour]) != label}
            for other_colour, label in usual.items():
                unlinked = [other for other in cells[other_colour] if other not in own and other != node]
                kept.update(dict.fromkeys(unlinked, label))
            sparse[node] = kept
    return sparse


def _usual_labels(links: Links, colours: Colours, cells: _Cells, colour: int) -> dict[int, int]:
    """For each colour, the label that joins a node of `colour` to most of its nodes, where there is one."""
    sample = next(iter(cells[colour]))  # after refining, all nodes of a cell see the same
    counts = Counter((colours[neighbour], label) for neighbour, label in links[sample].items())
    usual = {}
    for (other_colour, label), count in counts.items():
        counterparts = len(cells[other_colour])
        if other_colour == colour:
            counterparts -= 1
        if 2 * count > counterparts:
            usual[other_colour] = label
    return usual


def _components(links: Links) -> list[list[int]]:
    pieces = []
    seen: set[int] = set()
    for start in links:
        if start in seen:
            continue
        seen.add(start)
        piece = [start]
        for node in piece:  # which grows meanwhile
            unseen = [neighbour for neighbour in links[node] if neighbour not in seen]
            seen.update(unseen)
            piece += unseen
        pieces.append(piece)
    return pieces


def _certificate(order: Order, links: Links, colours: Colours) -> _Certificate:
    """The graph with each node replaced by its place in `order`, in a form that can be compared."""
    places = {node: place for place, node in enumerate(order)}
    rows = []
    for node in order:
        neighbours = sorted((places[neighbour], label) for neighbour, label in links[node].items())
        rows.append((colours[node], *neighbours))
    return tuple(rows)
