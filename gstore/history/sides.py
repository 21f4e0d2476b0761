"""One side of a comparison: a state of a graph, or a file."""

from os import PathLike
from typing import NamedTuple

from gstore.formats.read import read_model
from gstore.history import describe
from gstore.history.diff import Change, Diff
from gstore.tf.ops.registry import CustomOps
from gstore.tf.state import Identity, State


class Side(NamedTuple):
    """A faulty file is compared as it would be repaired, and `faults` says what that hides."""

    state: State
    faults: tuple[str, ...] = ()


def file_side(path: PathLike[str], ops: CustomOps) -> Side:
    model = read_model(path, repair=True)
    # A missing node gets a stand-in, which changes nothing that is exported.
    faults = [str(fault) for fault in model.faults if fault.kind != "missing_fanin"]
    return Side(State(model.reader(), ops, Identity.apart(str(path))), tuple(faults))


def compare(old: Side, new: Side) -> Diff:
    mended = [Change("fault in the file", fault, None) for fault in old.faults if fault not in new.faults]
    made = [Change("fault in the file", None, fault) for fault in new.faults if fault not in old.faults]
    return describe.diff(old.state, new.state, mended + made)
