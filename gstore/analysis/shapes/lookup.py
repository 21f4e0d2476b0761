"""The shapes of a node, found by reading no more than it depends on, and kept for as long as the state stands."""

import threading
from collections.abc import Callable, Collection, Container
from functools import partial, reduce
from typing import NamedTuple

from gstore.analysis.shapes import shape_info
from gstore.analysis.shapes.inference import Edited, Inference
from gstore.analysis.shapes.kinds import Facts
from gstore.analysis.shapes.passes import Pass
from gstore.analysis.shapes.shape_info import ShapeInfo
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
    """Some nodes with what they read. The walk went no further at the nodes `ends`, given by position."""

    columns: Columns
    ends: list[int]
    cost: int


def upstream(
    body: BodyReader, rows: Collection[NodeRow], stops_at: Callable[[NodeRow], bool], budget: float
) -> Upstream:
    """Follow regular inputs through the indexes, until they end or the budget does."""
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
    return Upstream(Columns.of(listed, edges), [at for at, row in enumerate(listed) if row.name in ends], cost)


class _Everything(Container[int]):
    def __contains__(self, node: object) -> bool:
        return True


class Shapes:
    """The facts of one state. Threads may share it."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._is_edited = bool(edited_nodes(state))
        self.inference = Inference(state, edited_nodes(state))
        self._from_main = Inference(state, edited_nodes(state))  # so that its passes are those of real calls alone
        self._by_id: dict[str, dict[int, Facts]] = {}
        self._main: Pass | None = None
        self._spent = 0
        self._lock = threading.RLock()

    def of_node(self, body: str, row: NodeRow, expect_many: bool = False) -> Facts:
        """A node's facts by port. The tuple may be short if its outputs are not known, or are very many."""
        known = self._by_id.get(body)
        if known is None or row.id not in known:
            with self._lock, collector_paused():
                self._infer(body, row, expect_many)
        return self._by_id[body][row.id]

    def of_main(self) -> Pass:
        with self._lock, collector_paused():
            if self._main is None:
                self._main = self._from_main.of_columns(MAIN, self._state.body(MAIN).columns())
            return self._main

    def _infer(self, body: str, row: NodeRow, expect_many: bool) -> None:
        if body != MAIN:
            self._keep_function(body)
            return
        wants_whole_body = self._main is not None or expect_many or self._is_edited
        if wants_whole_body or not self._infer_upstream(row):
            self._keep(self.of_main())

    def _infer_upstream(self, row: NodeRow) -> bool:
        """Infer only what a node reads. False once such walks have cost as much as the whole body would."""
        body = self._state.body(MAIN)
        known = self._by_id.get(MAIN, {})
        budget = body.next_id() - self._spent
        part = upstream(body, [row], lambda each: each.id in known, budget)
        self._spent += part.cost
        if part.cost > budget:
            return False
        given = {node: known[part.columns.ids.item(node)] for node in part.ends}
        self._keep(self.inference.of_columns(MAIN, part.columns, given))
        return True

    def _keep(self, done: Pass) -> None:
        by_id = zip(done.plan.columns.ids.tolist(), (each or () for each in done.facts), strict=True)
        self._by_id.setdefault(done.plan.body, {}).update(by_id)

    def _keep_function(self, function: str) -> None:
        done = self.of_function(function)
        if done is None:
            columns = self._state.body(function).columns()
            done = self.inference.of_columns(function, columns)
        self._keep(done)

    def of_function(self, function: str) -> Pass | None:
        """A body's facts for any call: its arguments are as it declares them, or else as all its callers give them."""
        with self._lock:
            declared = self.inference.declared(function)
            signature = self._state.library.signature(function)
            assert signature is not None
            is_told = [_tells_all(fact, each.type) for fact, each in zip(declared, signature.input_arg, strict=True)]
            if all(is_told) and not self._is_edited:
                return self.inference.of_function(Callee(function, {}))

            self.of_main()
            passes = self._from_main.passes[function]
            arguments, changed = [], []
            for index, fact in enumerate(declared):
                is_changed = any(each.plan.arguments[index] in each.changed for each in passes)
                header_suffices = is_told[index] and not is_changed
                arguments.append(fact if header_suffices or not passes else given_by_callers(passes, index))
                changed.append(is_changed)
            return self.inference.of_function(Callee(function, {}), tuple(arguments), tuple(changed))


def _tells_all(declared: ShapeInfo, dtype: int) -> bool:
    is_handle = dtype in (DType.RESOURCE, DType.VARIANT)
    return (declared.element if is_handle else declared.dims) is not None


def given_by_callers(passes: list[Pass], index: int) -> ShapeInfo:
    """What holds for an argument in all these passes."""
    return reduce(shape_info.either, [fact for each in passes for fact in each.facts[each.plan.arguments[index]] or ()])


def edited_nodes(state: State) -> Edited:
    """In an open mutation, the nodes from which annotations may be stale. A flat view of one trusts none."""
    edited = state.stored.shape_edits()
    if edited and state.stored is not state:
        return dict.fromkeys([MAIN, *state.library], _Everything())
    return edited


def shapes_of(state: State) -> Shapes:
    return state.cached("shapes", partial(Shapes, state))
