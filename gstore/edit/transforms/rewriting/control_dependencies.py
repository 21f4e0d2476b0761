"""In a version 1 loop or branch, a node is there only through its inputs. One that loses them needs a control edge."""

from collections.abc import Iterable
from functools import cached_property

from gstore.core.inputs import Input
from gstore.edit.context import EditContext
from gstore.edit.transforms.rewriting.making import Maker
from gstore.tf.ops import families


class Anchors:
    def __init__(self, context: EditContext) -> None:
        self._context = context
        self._maker = Maker(context, ())
        self._pivots: dict[Input, str] = {}

    @cached_property
    def _has_control_flow(self) -> bool:
        return any(self._context.body.op_counts(families.SWITCH | families.ENTER).values())

    def of(self, reads: Iterable[Input]) -> list[str]:
        """The nodes to wait for, so as to run only where and when these tensors exist."""
        return list(map(self.holding, self.needed(reads)))

    def needed(self, reads: Iterable[Input]) -> list[Input]:
        """None is in a body that has no such loop or branch."""
        reads = list(reads)
        return reads if reads and self._has_control_flow else []

    def holding(self, read: Input) -> str:
        """A control edge from a Switch does not tell its branches apart, so it comes from an Identity behind it."""
        [source] = self._context.require([read.src])
        if source.op not in families.SWITCH:
            return source.name
        if read not in self._pivots:
            self._pivots[read] = self._maker.build(source.name, "Identity", [read], {}).src
        return self._pivots[read]

    def add_all(self) -> None:
        self._maker.add_all()
