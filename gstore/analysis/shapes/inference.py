"""Inference through a body and all the functions that it runs."""

from collections import defaultdict
from collections.abc import Container, Hashable, Mapping
from functools import cache, partial
from typing import NamedTuple

from gstore.analysis.shapes import shape_info
from gstore.analysis.shapes.functional import FunctionQuery, FunctionResult
from gstore.analysis.shapes.kinds import Kind, ShapeInfos, kind_in
from gstore.analysis.shapes.passes import Pass, PassGenerator
from gstore.analysis.shapes.plan import Plan, plan
from gstore.analysis.shapes.shape_info import UNKNOWN, ShapeInfo
from gstore.core.blobs import Blobs
from gstore.core.columns import Columns
from gstore.tf import annotations, calls
from gstore.tf.calls import Callee
from gstore.tf.state import State

Edited = Mapping[str, Container[int]]  # by body, the ids of the nodes whose shapes an edit may have changed

# Past this many passes through one function, its arguments count as unknown. Calls can multiply without bound.
_MOST_PASSES = 500


class _PendingPass(NamedTuple):
    """An unfinished pass, with the generator that runs it and the key under which its result is cached."""

    key: Hashable
    current: Pass
    generator: PassGenerator


class Inference:
    """Shape inference for one state, which caches each function's result for each set of arguments.

    `passes` lists every pass that was made through each function. `kind(op, attrs)` returns a cached Kind, and
    `declared(function)` the cached shapes that a function declares for its arguments.
    """

    def __init__(self, state: State, edited: Edited) -> None:
        self.state = state
        self._edited = edited
        self.kind = cache(partial(kind_in, state))
        self.passes: dict[str, list[Pass]] = defaultdict(list)
        self.declared = cache(self._declared)
        self._plans: dict[Hashable, Plan] = {}
        self._answers: dict[Hashable, tuple[FunctionResult, Pass]] = {}

    def of_columns(self, body: str, columns: Columns, given: Mapping[int, ShapeInfos] | None = None) -> Pass:
        """Infer the nodes in `columns`, which must hold all that they read, and return the finished pass.

        `given` has the outputs of nodes that are already known, by position.
        """
        current = Pass(self.state, plan(body, columns, self.kind), self._edited.get(body, ()))
        for node, infos in (given or {}).items():
            current.outputs[node] = infos
        self.run(current)
        return current

    def run(self, current: Pass) -> None:
        """Run a prepared pass through an outermost body."""
        self._finish(_PendingPass(None, current, current.run()))

    def of_function(
        self, callee: Callee, arguments: ShapeInfos | None = None, changed: tuple[bool, ...] = ()
    ) -> Pass | None:
        """Infer a function for these arguments, or by default for those that it declares, and return the pass.

        Return None if the function is missing, takes another number of arguments, or takes or returns lists.
        """
        if arguments is None:
            arguments = (UNKNOWN,) * len(self.declared(callee.name))
        query = FunctionQuery(callee, arguments, changed or (False,) * len(arguments))
        started = self._start(query, running=())
        if isinstance(started, _PendingPass):
            self._finish(started)
            return started.current
        _, earlier_pass = started
        return earlier_pass

    def _finish(self, outermost: _PendingPass) -> None:
        """Run a pass to its end, and with it a pass for each function that it asks about, without recursion."""
        stack = [outermost]
        running = {outermost.current.plan.body}
        answer = None
        while stack:
            key, current, generator = stack[-1]
            try:
                query = next(generator) if answer is None else generator.send(answer)
            except StopIteration:
                stack.pop()
                running.discard(current.plan.body)
                answer = current.answer()
                if key is not None:
                    self._answers[key] = answer, current
                continue
            started = self._start(query, running)
            if isinstance(started, _PendingPass):
                stack.append(started)
                running.add(query.callee.name)
                answer = None
            else:
                answer, _ = started

    def _start(
        self, query: FunctionQuery, running: Container[str]
    ) -> _PendingPass | tuple[FunctionResult, Pass | None]:
        """Start a pass for a query, or return a result at once, with its pass if it has one.

        The result is at hand if it is cached or the function cannot be inferred, as when it is among those `running`.
        """
        callee, arguments, changed = query
        name = callee.name
        is_unavailable = name in running or name not in self.state.library
        if is_unavailable or not self._takes_single_tensors(name, len(arguments)):
            return FunctionResult(None, any(changed) or bool(self._edited)), None
        if len(self.passes[name]) >= _MOST_PASSES:
            arguments = (UNKNOWN,) * len(arguments)
            changed = (any(changed),) * len(arguments)
        key = (_callee_key(callee), arguments, changed)
        if key in self._answers:
            return self._answers[key]
        current = Pass(self.state, self._plan(callee), self._edited.get(name, ()))
        current.set_arguments(arguments, changed, self.declared(name))
        self.passes[name].append(current)
        return _PendingPass(key, current, current.run())

    def _takes_single_tensors(self, function: str, count: int) -> bool:
        """Return whether a function takes `count` arguments, and neither takes nor returns a list."""
        signature = self.state.library.signature(function)
        assert signature is not None
        declared = (*signature.input_arg, *signature.output_arg)
        has_lists = any(argument.number_attr or argument.type_list_attr for argument in declared)
        return len(signature.input_arg) == count and not has_lists

    def _plan(self, callee: Callee) -> Plan:
        """Return the cached plan of a function's body, with the caller's attributes bound."""

        def bound_kind(op: str, attrs: bytes) -> Kind:
            """Return the kind of a node after binding the caller's values to its attributes."""
            if not callee.bindings:
                return self.kind(op, attrs)
            blobs = Blobs()
            bound = calls.bound(self.state, attrs, callee.bindings, blobs)
            return self.kind(op, attrs if blobs else bound)  # the state could not read a new blob

        key = _callee_key(callee)
        if key not in self._plans:
            self._plans[key] = plan(callee.name, self.state.body(callee.name).columns(), bound_kind)
        return self._plans[key]

    def _declared(self, function: str) -> list[ShapeInfo]:
        """Return the shapes that a function's header declares for its arguments."""
        header = self.state.library.header(function)
        declared = []
        for index, argument in enumerate(header.signature.input_arg):
            dims = next(map(shape_info.from_proto, annotations.argument_shapes(header, index)), None)
            element = next(map(shape_info.from_proto, annotations.element_shapes(argument)), None)
            declared.append(ShapeInfo(dims, element=element))
        return declared


def _callee_key(callee: Callee) -> Hashable:
    """Return a cache key for a function with its bound attributes."""
    bindings = sorted((key, value.SerializeToString(deterministic=True)) for key, value in callee.bindings.items())
    return callee.name, *bindings
