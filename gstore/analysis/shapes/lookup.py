"""Looking up a node's shapes. A lookup reads only what the node depends on, and is cached until the state changes."""

import threading
from collections.abc import Callable, Collection, Container
from functools import partial, reduce
from typing import NamedTuple

from gstore.analysis.shapes import shape_info
from gstore.analysis.shapes.inference import Edited, Inference
from gstore.analysis.shapes.kinds import ShapeInfos
from gstore.analysis.shapes.passes import Pass
from gstore.analysis.shapes.shape_info import Dims, ShapeInfo
from gstore.core.columns import Columns
from gstore.core.reader import BodyReader
from gstore.core.rows import MAIN, Edge, NodeRow
from gstore.core.system.collector import collector_paused
from gstore.core.values import DType
from gstore.tf.calls import Callee
from gstore.tf.state import State

# What a walk through the indexes costs, in units of the time that inferring one node of a whole body takes.
_COST_PER_STEP = 40
_COST_PER_NODE = 4


class Upstream(NamedTuple):
    """The result of a walk upstream: the nodes found, the positions `ends` at which it stopped, and its cost."""

    columns: Columns
    ends: list[int]
    cost: int


def upstream(
    body: BodyReader, rows: Collection[NodeRow], stops_at: Callable[[NodeRow], bool], budget: float
) -> Upstream:
    """Collect `rows` and what they read, by following regular inputs through the indexes.

    The walk goes no further at a node for which `stops_at` is true, and ends once its cost passes `budget`.
    """
    found = {row.name: row for row in rows}
    edges: list[Edge] = []
    ends: set[str] = set()
    frontier = list(rows)
    cost = 0
    while frontier:
        cost += _COST_PER_STEP + _COST_PER_NODE * len(frontier)
        if cost > budget:
            ends.update(row.name for row in frontier)
            break
        inputs = body.fanins([row.id for row in frontier], control=False)
        edges += inputs
        sources = body.named({edge.src for edge in inputs} - found.keys())
        found |= {row.name: row for row in sources}
        ends.update(row.name for row in sources if stops_at(row))
        frontier = [row for row in sources if row.name not in ends]
    listed = list(found.values())[::-1]
    end_positions = [position for position, row in enumerate(listed) if row.name in ends]
    return Upstream(Columns.of(listed, edges), end_positions, cost)


class _Everything(Container[int]):
    """A container that holds every node id."""

    def __contains__(self, node: object) -> bool:
        return True


class Shapes:
    """The shapes of one state, inferred on demand and cached. Threads may share it."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._is_edited = bool(edited_nodes(state))
        self.inference = Inference(state, edited_nodes(state))
        self._from_main = Inference(state, edited_nodes(state))  # so that its passes are those of real calls alone
        self._by_id: dict[str, dict[int, ShapeInfos]] = {}
        self._main: Pass | None = None
        self._spent = 0
        self._lock = threading.RLock()

    def of_node(self, body: str, row: NodeRow, expect_many: bool = False) -> ShapeInfos:
        """Return what is known of a node's outputs, by port.

        The tuple may be short if the outputs are not known, or are very many. With `expect_many`, the whole body is
        inferred at once.
        """
        known = self._by_id.get(body)
        if known is None or row.id not in known:
            with self._lock, collector_paused():
                self._infer(body, row, expect_many)
        return self._by_id[body][row.id]

    def dims(self, body: str, row: NodeRow, port: int) -> Dims:
        """Return what is known of the shape of one output of a node."""
        outputs = self.of_node(body, row)
        return outputs[port].dims if 0 <= port < len(outputs) else None

    def of_main(self) -> Pass:
        """Return the pass through the whole main graph, making it on first use."""
        with self._lock, collector_paused():
            if self._main is None:
                self._main = self._from_main.of_columns(MAIN, self._state.body(MAIN).columns())
            return self._main

    def _infer(self, body: str, row: NodeRow, expect_many: bool) -> None:
        """Infer and cache a node's outputs, from its ancestors alone where that is cheaper than from the whole body."""
        if body != MAIN:
            self._remember_function(body)
            return
        wants_whole_body = self._main is not None or expect_many or self._is_edited
        if wants_whole_body or not self._infer_upstream(row):
            self._remember(self.of_main())

    def _infer_upstream(self, row: NodeRow) -> bool:
        """Infer a node from its ancestors alone. Return False once such walks have cost as much as the whole body."""
        body = self._state.body(MAIN)
        known = self._by_id.get(MAIN, {})
        budget = body.next_id() - self._spent
        part = upstream(body, [row], lambda each: each.id in known, budget)
        self._spent += part.cost
        if part.cost > budget:
            return False
        given = {node: known[part.columns.ids.item(node)] for node in part.ends}
        self._remember(self.inference.of_columns(MAIN, part.columns, given))
        return True

    def _remember(self, body_pass: Pass) -> None:
        """Cache the outputs of every node of a pass, by id."""
        by_id = zip(body_pass.plan.columns.ids.tolist(), (each or () for each in body_pass.outputs), strict=True)
        self._by_id.setdefault(body_pass.plan.body, {}).update(by_id)

    def _remember_function(self, function: str) -> None:
        """Infer a function's body, and cache the outputs of its nodes."""
        body_pass = self.of_function(function)
        if body_pass is None:
            columns = self._state.body(function).columns()
            body_pass = self.inference.of_columns(function, columns)
        self._remember(body_pass)

    def of_function(self, function: str) -> Pass | None:
        """Return a pass through a function that holds for any call of it, or None if it cannot be inferred.

        Each argument is as the function declares it, or else as all its callers give it.
        """
        with self._lock:
            declared = self.inference.declared(function)
            signature = self._state.library.signature(function)
            assert signature is not None
            is_declared = [
                _has_known_rank(info, each.type) for info, each in zip(declared, signature.input_arg, strict=True)
            ]
            if all(is_declared) and not self._is_edited:
                return self.inference.of_function(Callee(function, {}))

            self.of_main()
            passes = self._from_main.passes[function]
            arguments, changed = [], []
            for index, info in enumerate(declared):
                is_changed = any(each.plan.arguments[index] in each.changed for each in passes)
                header_suffices = is_declared[index] and not is_changed
                arguments.append(info if header_suffices or not passes else _given_by_callers(passes, index))
                changed.append(is_changed)
            return self.inference.of_function(Callee(function, {}), tuple(arguments), tuple(changed))


def _has_known_rank(declared: ShapeInfo, dtype: int) -> bool:
    """Return whether an argument's declaration gives its rank, or for a handle, the rank of what it holds."""
    is_handle = dtype in (DType.RESOURCE, DType.VARIANT)
    return (declared.element if is_handle else declared.dims) is not None


def _given_by_callers(passes: list[Pass], index: int) -> ShapeInfo:
    """Return what holds for the argument `index` in all these passes."""
    given: list[ShapeInfo] = []
    for each in passes:
        argument = each.plan.arguments[index]
        given += each.outputs[argument] or ()
    return reduce(shape_info.either, given)


def edited_nodes(state: State) -> Edited:
    """Return the nodes of an open mutation from which on annotations may be stale, by body.

    In a flat view of such a mutation, that is every node.
    """
    edited = state.stored.shape_edits()
    if edited and state.stored is not state:
        return dict.fromkeys([MAIN, *state.library], _Everything())
    return edited


def shapes_of(state: State) -> Shapes:
    """Return the shapes of a state, which are cached until it changes."""
    return state.cached("shapes", partial(Shapes, state))
