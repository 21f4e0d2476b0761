"""Where a diff starts: choosing what to compare, given two sides that are graphs, functions or files."""

from collections.abc import Collection
from os import PathLike
from typing import NamedTuple, NoReturn

from gstore import formats
from gstore.core.errors import Advice, FormatError, NotFoundError
from gstore.core.rows import MAIN
from gstore.core.system.collector import collector_paused
from gstore.formats.sources import Source, name_of
from gstore.history.compare import describe
from gstore.history.compare.diff import Change, Diff
from gstore.history.compare.differences import shared_renaming
from gstore.history.compare.match_bodies import BodyNames
from gstore.history.compare.matching import Matching
from gstore.history.compare.variables import tensor_diffs
from gstore.tf.ops.registry import CustomOps
from gstore.tf.state import State


class Side(NamedTuple):
    """One side of a comparison: a state, or one of its functions.

    A faulty file is compared as it would be repaired, and `faults` says what the repair hides.
    """

    state: State
    body: str = MAIN
    faults: tuple[str, ...] = ()
    is_checkpoint: bool = False  # whether it is a bare checkpoint, without a graph


def diff(old: Source, new: Source, *, ops: Source | list[Source] | None = None) -> Diff:
    """Return what differs between two models, each given as to `Store.load`. `ops` is as in `open`."""
    custom = formats.read.read_ops(ops)
    return compare(file_side(old, custom), file_side(new, custom))


def file_side(source: Source, ops: CustomOps, preferred_tags: Collection[str] = ()) -> Side:
    """Read a model as one side of a comparison, repairing its faults. `preferred_tags` is as in `read_model`."""
    if isinstance(source, str | PathLike) and formats.checkpoints.is_checkpoint(source):
        return Side(formats.read.read_checkpoint(source).state(ops, name_of(source)), is_checkpoint=True)
    model = formats.read.read_model(source, repair=True, preferred_tags=preferred_tags)
    # A missing node gets a stand-in, which changes nothing that is exported.
    faults = [str(fault) for fault in model.faults if fault.kind != "missing_fanin"]
    return Side(model.state(ops, name_of(source)), faults=tuple(faults))


def compare(old: Side, new: Side) -> Diff:
    """Return the diff of two sides.

    A function is compared with the other side's function, or if that side is a whole graph, with its counterpart there.
    """
    with collector_paused():
        if old.is_checkpoint or new.is_checkpoint:
            return _checkpoint_diff(old.state, new.state)
        if old.body == new.body == MAIN:
            mended = [Change("fault in the file", fault, None) for fault in old.faults if fault not in new.faults]
            made = [Change("fault in the file", None, fault) for fault in new.faults if fault not in old.faults]
            return describe.diff(old.state, new.state, mended + made)
        old_function = old.body or _counterpart(new, old.state)
        new_function = new.body or _counterpart(old, new.state)
        return describe.function_diff(old.state, new.state, BodyNames(old_function, new_function))


def _checkpoint_diff(old: State, new: State) -> Diff:
    """Return how the tensors of two checkpoints differ, paired by key. No nodes are compared."""

    def no_drawing(diff: Diff) -> NoReturn:
        """Refuse to draw."""
        raise FormatError.of("bad_format", "a checkpoint has no graph to draw")

    return Diff((), (), no_drawing, tuple(tensor_diffs(old, new)))


def _counterpart(function: Side, other: State) -> str:
    """Return the name that a function has in another state, or raise NotFoundError if it has no counterpart."""
    renaming = shared_renaming(function.state, other)
    if renaming is None:
        names = {pair.old_name: name for name, pair in Matching(function.state, other).bodies.items()}
        name = names.get(function.body)
    else:
        name = renaming.new(function.body)
    if name is None or name not in other.library:
        advice = Advice("give two functions' views, or two whole graphs")
        raise NotFoundError.of("no_function", f"the other side has no function like {function.body!r}", advice=advice)
    return name
