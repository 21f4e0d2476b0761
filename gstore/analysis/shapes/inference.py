"""Inference through a body and all the functions that it runs."""

from collections import defaultdict
from collections.abc import Container, Hashable, Mapping
from functools import cache, partial
from typing import NamedTuple

from gstore.analysis.shapes import shape_info
from gstore.analysis.shapes.functional import Answer, Question
from gstore.analysis.shapes.kinds import Facts, Kind
from gstore.analysis.shapes.passes import Pass, Steps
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


class _Open(NamedTuple):
    """A pass that waits for an answer."""

    key: Hashable
    current: Pass
    steps: Steps


class Inference:
    """`passes` lists every pass that was made through each function."""

    def __init__(self, state: State, edited: Edited) -> None:
        self.state = state
        self._edited = edited
        self.kind = cache(partial(Kind, state))
        self.passes: dict[str, list[Pass]] = defaultdict(list)
        self.declared = cache(self._declared)
        self._plans: dict[Hashable, Plan] = {}
        self._answers: dict[Hashable, tuple[Answer, Pass]] = {}

    def of_columns(self, body: str, columns: Columns, given: Mapping[int, Facts] | None = None) -> Pass:
        """Infer some nodes of a body, with all that they read. `given` has facts that stand, by position."""
        current = Pass(self.state, plan(body, columns, self.kind), self._edited.get(body, ()))
        for node, known in (given or {}).items():
            current.facts[node] = known
        self._finish(_Open(None, current, current.run()))
        return current

    def of_function(
        self, callee: Callee, arguments: Facts | None = None, changed: tuple[bool, ...] = ()
    ) -> Pass | None:
        """Infer a body for these arguments, or else for those that it declares. None if they do not fit it."""
        if arguments is None:
            arguments = (UNKNOWN,) * len(self.declared(callee.name))
        opened = self._open(Question(callee, arguments, changed or (False,) * len(arguments)), running=())
        if isinstance(opened, _Open):
            self._finish(opened)
            return opened.current
        return opened[1]

    def _finish(self, outermost: _Open) -> None:
        stack = [outermost]
        running = {outermost.current.plan.body}
        answer = None
        while stack:
            key, current, steps = stack[-1]
            try:
                question = next(steps) if answer is None else steps.send(answer)
            except StopIteration:
                stack.pop()
                running.discard(current.plan.body)
                answer = current.answer()
                if key is not None:
                    self._answers[key] = answer, current
                continue
            opened = self._open(question, running)
            if isinstance(opened, _Open):
                stack.append(opened)
                running.add(question.callee.name)
                answer = None
            else:
                answer, _ = opened

    def _open(self, question: Question, running: Container[str]) -> _Open | tuple[Answer, Pass | None]:
        """Begin a pass, unless the answer is known or there can be none."""
        callee, arguments, changed = question
        name = callee.name
        if name in running or name not in self.state.library or not self._takes_single_tensors(name, len(arguments)):
            return Answer(None, any(changed) or bool(self._edited)), None
        if len(self.passes[name]) >= _MOST_PASSES:
            arguments = (UNKNOWN,) * len(arguments)
            changed = (any(changed),) * len(arguments)
        key = (_key(callee), arguments, changed)
        if key in self._answers:
            return self._answers[key]
        current = Pass(self.state, self._plan(callee), self._edited.get(name, ()))
        current.give(arguments, changed, self.declared(name))
        self.passes[name].append(current)
        return _Open(key, current, current.run())

    def _takes_single_tensors(self, function: str, count: int) -> bool:
        signature = self.state.library.signature(function)
        assert signature is not None
        has_lists = any(
            each.number_attr or each.type_list_attr for each in (*signature.input_arg, *signature.output_arg)
        )
        return len(signature.input_arg) == count and not has_lists

    def _plan(self, callee: Callee) -> Plan:
        def bound_kind(op: str, attrs: bytes) -> Kind:
            blobs = Blobs()
            bound = calls.bound(self.state, attrs, callee.bindings, blobs)
            return self.kind(op, attrs if blobs else bound)  # the state could not read a new blob

        key = _key(callee)
        if key not in self._plans:
            self._plans[key] = plan(callee.name, self.state.body(callee.name).columns(), bound_kind)
        return self._plans[key]

    def _declared(self, function: str) -> list[ShapeInfo]:
        """What a function's header notes of its arguments."""
        header = self.state.library.header(function)
        declared = []
        for index, argument in enumerate(header.signature.input_arg):
            dims = next(map(shape_info.from_proto, annotations.argument_shapes(header, index)), None)
            element = next(map(shape_info.from_proto, annotations.element_shapes(argument)), None)
            declared.append(ShapeInfo(dims, element=element))
        return declared


def _key(callee: Callee) -> Hashable:
    bindings = sorted((key, value.SerializeToString(deterministic=True)) for key, value in callee.bindings.items())
    return callee.name, *bindings
