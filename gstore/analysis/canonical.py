"""A canonical order for the nodes of a labelled graph: isomorphic graphs, so ordered, are identical.

Colours are refined until all nodes of one colour, a cell, see the same colours around them. Links that the colours
already imply are set aside, which splits most symmetric graphs into components that are ordered one by one. Where a
component is still ambiguous, each candidate for the first place is tried and the least result wins. Two tries with one
result reveal a symmetry, which rules out further candidates.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Generator

Links = dict[int, dict[int, int]]  # for each node, the label of the pair that it forms with each neighbour
Colours = dict[int, int]  # by node
Order = list[int]
_Cells = dict[int, set[int]]  # the nodes of each colour
_Orbits = dict[int, set[int]]  # for each node, the nodes that a known symmetry maps it to
_Certificate = tuple[object, ...]
_Task = Generator["_Task", Order, Order]  # yields subtasks and is sent their results, in place of recursion


class OverBudget(Exception):
    """The graph is too regular to order in the steps allowed."""


def canonical_order(links: Links, colours: Colours, budget: int) -> Order:
    """Return the nodes in canonical order, or raise OverBudget after about `budget` steps.

    `links[a][b]` and `links[b][a]` must determine each other.

    >>> canonical_order({7: {8: 0}, 8: {7: 1, 9: 0}, 9: {8: 1}}, {7: 0, 8: 0, 9: 0}, budget=100)
    [9, 8, 7]
    """
    every_colour = sorted(set(colours.values()))
    return _run_task(_Solver(budget).solve(links, dict(colours), splitters=every_colour))


def _run_task(task: _Task) -> Order:
    """Run a task and its subtasks on an explicit stack, and return the task's result."""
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
    """The search for a canonical order, with the number of steps that it may still take."""

    def __init__(self, budget: int) -> None:
        self._steps_left = budget

    def _spend(self, steps: int) -> None:
        """Take steps from the budget, and raise OverBudget if it runs out."""
        self._steps_left -= steps
        if self._steps_left < 0:
            raise OverBudget

    def solve(self, links: Links, colours: Colours, splitters: list[int]) -> _Task:
        """Order a graph, changing `colours`. The `splitters` are the colours that may yet split other cells."""
        self._spend(len(links) + sum(map(len, links.values())))
        cells = self._refine(links, colours, splitters)
        if len(cells) == len(colours):
            return sorted(colours, key=colours.__getitem__)
        links = _without_implied_links(links, colours, cells)
        components = _connected_components(links)
        if len(components) == 1:
            return (yield from self._try_candidates(links, colours, cells))
        return (yield from self._solve_components(links, colours, components))

    def _solve_components(self, links: Links, colours: Colours, components: list[list[int]]) -> _Task:
        """Order each connected component by itself, and join the results in the order of their certificates."""
        orders = []
        for component in components:
            if len(component) == 1:
                order = component
            else:
                component_links = {node: links[node] for node in component}
                component_colours = {node: colours[node] for node in component}
                order = yield self.solve(component_links, component_colours, splitters=[])
            orders.append(order)
        orders.sort(key=lambda order: _certificate(order, links, colours))
        whole = []
        for order in orders:
            whole += order
        return whole

    def _try_candidates(self, links: Links, colours: Colours, cells: _Cells) -> _Task:
        """Give each node of the smallest ambiguous cell a colour of its own in turn, and keep the least result."""
        ambiguous = [colour for colour, cell in cells.items() if len(cell) > 1]
        smallest = min(ambiguous, key=lambda colour: (len(cells[colour]), colour))
        new_colour = max(cells) + 1
        orbits = {node: {node} for node in cells[smallest]}
        results: dict[_Certificate, Order] = {}
        tried: set[int] = set()
        for candidate in cells[smallest]:
            if not tried.isdisjoint(orbits[candidate]):
                continue
            tried.add(candidate)
            order = yield self.solve(links, colours | {candidate: new_colour}, splitters=[new_colour])
            equivalent_order = results.setdefault(_certificate(order, links, colours), order)
            _join_orbits(orbits, order, equivalent_order)
        return results[min(results)]

    def _refine(self, links: Links, colours: Colours, splitters: list[int]) -> _Cells:
        """Split colours in place until no cell can be split, and return the cells.

        New colours are numbered in an order that no node's identity affects.
        """
        cells: _Cells = defaultdict(set)
        for node, colour in colours.items():
            cells[colour].add(node)
        queue = deque(splitters)
        queued = set(splitters)
        new_colour = max(cells, default=0) + 1
        while queue and len(cells) < len(colours):
            splitter = queue.popleft()
            queued.remove(splitter)
            for colour, groups in self._neighbour_groups(links, colours, cells[splitter]):
                covers_the_cell = sum(map(len, groups)) == len(cells[colour])
                if covers_the_cell:
                    del groups[0]  # one group must keep the old colour
                fragments = [colour]
                for group in groups:
                    cells[colour].difference_update(group)
                    cells[new_colour] = set(group)
                    colours.update(dict.fromkeys(group, new_colour))
                    fragments.append(new_colour)
                    new_colour += 1
                if colour in queued:
                    fragments.remove(colour)
                else:  # what one fragment would tell follows from the others, so skip the largest, as Hopcroft does
                    fragments.remove(max(fragments, key=lambda fragment: len(cells[fragment])))
                queue += fragments
                queued.update(fragments)
        return cells

    def _neighbour_groups(self, links: Links, colours: Colours, cell: set[int]) -> list[tuple[int, list[list[int]]]]:
        """Return each colour among a cell's neighbours, with those neighbours grouped by their links to the cell."""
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


def _join_orbits(orbits: _Orbits, order: Order, equivalent_order: Order) -> None:
    """Record the symmetry that maps each node of one order to the node in the same place of the other."""
    for one, other in zip(order, equivalent_order, strict=True):
        if one in orbits and orbits[one] is not orbits[other]:
            small, large = sorted((orbits[one], orbits[other]), key=len)
            large.update(small)
            orbits.update(dict.fromkeys(small, large))


def _without_implied_links(links: Links, colours: Colours, cells: _Cells) -> Links:
    """Return sparser links: where most pairs between two colours have one label, swap that label and no link."""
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
    """Map each colour to the label that joins a node of `colour` to most nodes of that colour, if any does."""
    sample = next(iter(cells[colour]))  # after refining, all nodes of a cell have alike neighbours
    counts = Counter((colours[neighbour], label) for neighbour, label in links[sample].items())
    usual = {}
    for (other_colour, label), count in counts.items():
        possible_neighbours = len(cells[other_colour])
        if other_colour == colour:
            possible_neighbours -= 1
        if 2 * count > possible_neighbours:
            usual[other_colour] = label
    return usual


def _connected_components(links: Links) -> list[list[int]]:
    """Return the nodes of each connected component."""
    components = []
    seen: set[int] = set()
    for start in links:
        if start in seen:
            continue
        seen.add(start)
        component = [start]
        for node in component:  # the list grows during the loop
            unseen = [neighbour for neighbour in links[node] if neighbour not in seen]
            seen.update(unseen)
            component += unseen
        components.append(component)
    return components


def _certificate(order: Order, links: Links, colours: Colours) -> _Certificate:
    """Return the graph in a form that can be compared, with each node replaced by its place in `order`."""
    places = {node: place for place, node in enumerate(order)}
    rows = []
    for node in order:
        neighbours = sorted((places[neighbour], label) for neighbour, label in links[node].items())
        rows.append((colours[node], *neighbours))
    return tuple(rows)
