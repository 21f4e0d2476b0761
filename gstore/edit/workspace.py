"""The state of one open mutation, and the single road by which a change enters it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from gstore.core import attr_sets
from gstore.core.rows import Delta, NodeRow, Reference
from gstore.edit.conflicts import Base
from gstore.edit.overlay import Overlay
from gstore.edit.spelling import respelled
from gstore.edit.validate import validate
from gstore.errors import Fault, NotFoundError
from gstore.sql.reads import RevisionReader
from gstore.tf.ops.registry import CustomOps
from gstore.tf.state import State


class Workspace:
    def __init__(self, head: RevisionReader, custom_ops: CustomOps, base: Base | None = None) -> None:
        self.graph = Overlay(head)
        identity = head.state(custom_ops).identity._replace(revision=None, token=object())
        self.state = State(self.graph, custom_ops, identity)
        self.ops, self.base = self.state.ops, base
        self.warnings: list[Fault] = []
        self._next_ids: dict[str, int] = {}
        self._journal: list[Delta] | None = None

    def new_id(self, body: str) -> int:
        number = self._next_ids[body] if body in self._next_ids else self.graph.body(body).next_id()
        self._next_ids[body] = number + 1
        return number

    def require(self, body: str, names: Iterable[str]) -> list[NodeRow]:
        """Look up nodes to edit. One that was there at the base, and has gone since, is a conflict."""
        try:
            return self.graph.body(body).require(names)
        except NotFoundError as error:
            if self.base:
                self.base.check(body, (), [name for fault in error.faults for name in fault.nodes])
            raise

    def put_part(self, step: Delta, key: str, data: bytes | None) -> None:
        step.parts.put(key, self.graph.digest(key), None if data is None else self.graph.blobs.add(data))

    @contextmanager
    def atomic(self) -> Iterator[None]:
        """If the block fails, every step that it applied is undone."""
        outer, self._journal, warned = self._journal, [], len(self.warnings)
        try:
            yield
        except BaseException:
            for step in reversed(self._journal):
                self.graph.merge(step.inverted())
            del self.warnings[warned:]
            raise
        else:
            if outer is not None:
                outer += self._journal
        finally:
            self._journal = outer

    def apply(self, step: Delta, *, whole_state: bool = False, as_spelled: bool = False) -> None:
        """Validate a step and show it in the overlay, or raise and leave no trace."""
        if self.base:
            for body, changes in step.bodies.items():
                self.base.check(body, changes.node_ids(), [row.name for row in changes.nodes.opened()])
        self._index_references(step)
        with self.atomic():
            self._merge(step)
            if not (whole_state or as_spelled) and (spelling := respelled(self.state, step)):
                self._merge(spelling)
                step = step.then(spelling)
            validate(self.graph, step, whole_state)

    def _merge(self, step: Delta) -> None:
        assert self._journal is not None
        self._journal.append(step)
        self.graph.merge(step)

    def _index_references(self, step: Delta) -> None:
        """References follow from attributes and parts, so no edit has to think of them."""
        for changes in step.bodies.values():
            for number, (old, new) in changes.nodes.items():
                before, after = (attr_sets.colocations(row.attrs) if row else set() for row in (old, new))
                for reference in (Reference(name, number) for name in before ^ after):
                    changes.references.put(
                        reference, *((reference, None) if reference.name in before else (None, reference))
                    )
        for key, digests in step.parts.items():
            held, holds = (self.state.references.rows(key, digest) for digest in digests)
            for body, reference in held ^ holds:
                rows = (reference, None) if (body, reference) in held else (None, reference)
                step.bodies[body].references.put(reference, *rows)
