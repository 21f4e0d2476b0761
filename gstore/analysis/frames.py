"""Which while loop each node runs in, as TensorFlow's BuildControlFlowInfo works it out."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gstore.core import attr_sets
from gstore.core.arrays import ABSENT, Ints, adjacency, compact_ints, ints
from gstore.core.columns import Columns
from gstore.core.errors import Advice, Fault, FrameError, NotFoundError, not_found
from gstore.core.system.collector import collector_paused
from gstore.core.values import Frame
from gstore.tf.ops.families import ENTER, EXIT, LOOP_COND

# Frames are numbered as they are found.
_ROOT = 0
_UNREACHED = -1
_FEW_LOOKUPS = 30  # for so few lookups, scanning the names is quicker than making a dict of them


@dataclass(frozen=True)
class Loop:
    """One TensorFlow 1 while loop: its `frame`, and its `depth` among nested loops.

    `size` counts the nodes that are directly in it, without those of inner loops. `enters`, `exits` and `loop_conds`
    name its Enter, Exit and LoopCond nodes.
    """

    frame: Frame
    depth: int
    size: int
    enters: tuple[str, ...]
    exits: tuple[str, ...]
    loop_conds: tuple[str, ...]


class Frames(Mapping[str, Frame]):
    """A mapping from the names of nodes to their `Frame` objects, in graph order.

    An Enter and an Exit are both inside their loop. A node has a frame only if some node without inputs leads to it.
    """

    def __init__(self, columns: Columns, numbers: Ints, frames: list[Frame]) -> None:
        """Wrap the result of the analysis. `numbers` gives each node's place in `frames`."""
        self._names = columns.name_column
        self._ops = columns.ops
        self._numbers = numbers
        self._frames = frames
        self._lookups = 0

    @cached_property
    def _positions(self) -> dict[str, int]:
        """The position of each node, by name."""
        return {name: at for at, name in enumerate(self._names)}

    def __getitem__(self, name: str) -> Frame:
        self._lookups += 1
        try:
            node = self._names.position(name) if self._lookups <= _FEW_LOOKUPS else self._positions[name]
        except (ValueError, KeyError):
            raise not_found("node", name) from None
        number = self._numbers.item(node)
        if number == _UNREACHED:
            raise NotFoundError.of("no_frame", f"nothing leads to {name!r}, so it has no frame", name)
        return self._frames[number]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names.at(np.flatnonzero(self._numbers != _UNREACHED)))

    def __len__(self) -> int:
        return int(np.count_nonzero(self._numbers != _UNREACHED))

    def __repr__(self) -> str:
        return f"<Frames of {len(self):,} nodes in {len(self._frames) - 1:,} loops>"

    @property
    def unreachable(self) -> tuple[str, ...]:
        """The nodes that have no frame, such as a cycle with no way in."""
        return tuple(self._names.at(np.flatnonzero(self._numbers == _UNREACHED)))

    def loops(self) -> list[Loop]:
        """Return the tree of frames, each before its children, starting with the root frame."""
        sizes = np.bincount(self._numbers[self._numbers != _UNREACHED], minlength=len(self._frames))
        enters = self._members_by_frame(ENTER)
        exits = self._members_by_frame(EXIT)
        loop_conds = self._members_by_frame(LOOP_COND)
        children = self._children_by_frame()
        loops = []
        pending = [(_ROOT, 0)]
        while pending:
            number, depth = pending.pop()
            frame = self._frames[number]
            loops.append(Loop(frame, depth, int(sizes[number]), enters[number], exits[number], loop_conds[number]))
            pending += [(child, depth + 1) for child in reversed(children[frame.name])]
        return loops

    def _members_by_frame(self, ops: Collection[str]) -> list[tuple[str, ...]]:
        """Return, for each frame, the names of its nodes that have one of these ops."""
        members: list[list[str]] = [[] for _ in self._frames]
        is_member = self._ops.where(ops.__contains__) & (self._numbers != _UNREACHED)
        nodes = np.flatnonzero(is_member)
        for number, name in zip(self._numbers[nodes].tolist(), self._names.at(nodes), strict=True):
            members[number].append(name)
        return list(map(tuple, members))

    def _children_by_frame(self) -> defaultdict[str, list[int]]:
        """Map each frame's name to the numbers of the frames directly inside it, sorted by name."""
        children = defaultdict(list)
        for number in sorted(range(len(self._frames)), key=lambda number: self._frames[number].name):
            parent = self._frames[number].parent
            if parent is not None:
                children[parent.name].append(number)
        return children


def frames(columns: Columns) -> Frames:
    """Return each node's frame, in time linear in the body. Raises a FrameError that lists every contradiction."""
    memo = columns.memo
    if "frames" not in memo:
        with collector_paused():
            assign_frames(columns)
            found = [Frame("")]
            for enter, parent in zip(memo["frame enters"].tolist(), memo["frame parents"].tolist(), strict=True):
                found.append(Frame(_frame_name(columns, enter), found[parent]))
            memo["frames"] = Frames(columns, memo["frame numbers"], found)
    known: Frames = memo["frames"]
    return known


def assign_frames(columns: Columns) -> None:
    """Put the number of each node's frame into the columns' memo, unless it is there. Raises as `frames` does."""
    if "frame numbers" not in columns.memo:
        columns.memo.update(_FrameAssigner(columns).run())


def _frame_name(columns: Columns, enter: int) -> str:
    """Return the attribute `frame_name` of an Enter, or "" if it has none."""
    return attr_sets.peek_at(columns.attrs[enter], "frame_name").s.decode(errors="backslashreplace")


class _FoundFrame(NamedTuple):
    """A frame, with its parent's number and the position of the first Enter that named it."""

    name: str
    parent: int
    first_enter: int


class _FrameAssigner:
    """A breadth-first walk from the nodes with no inputs, in which each node passes a frame to its consumers.

    An Enter is in the frame that it names, and passes that on. An Exit is in the frame that arrives, and passes on its
    parent. Any other node is in the frame that arrives, and passes it on.
    """

    def __init__(self, columns: Columns) -> None:
        self._columns = columns
        self._found = [_FoundFrame("", parent=_ROOT, first_enter=ABSENT)]
        self._number_of = {"": _ROOT}
        self._entered: dict[int, int] = {}  # the frame that each Enter passes on
        self._exited: dict[int, int] = {}  # the frame that each Exit passes on
        self._mixed: set[int] = set()  # the nodes at which several frames arrive
        self._faults: list[Fault] = []

    def run(self) -> dict[str, Ints]:
        """Return the memo's entries for the frames, or raise FrameError if they contradict each other.

        The entries give the number of each node's frame, and for each frame but the root, an Enter and its parent's
        number.
        """
        numbers = self._arriving_frames()
        numbers[list(self._entered)] = list(self._entered.values())
        passed = numbers.copy()
        passed[list(self._exited)] = list(self._exited.values())
        for node in sorted(self._mixed):
            self._faults += self._mixed_frame_faults(node, passed)
        self._faults += self._loop_cond_faults(numbers)
        if self._faults:
            raise FrameError(*self._faults)
        loops = self._found[1:]
        return {
            "frame numbers": numbers,
            "frame enters": ints(loop.first_enter for loop in loops),
            "frame parents": ints(loop.parent for loop in loops),
        }

    def _arriving_frames(self) -> Ints:
        """Walk the body, and return the frame that arrives first at each node."""
        columns = self._columns
        starts, consumers = adjacency(len(columns), columns.edges.src, columns.edges.dst)
        is_enter_or_exit = columns.is_op(ENTER | EXIT).tobytes()  # bytes are quicker to index than an array
        is_root = np.diff(columns.fanin_starts) == 0
        arriving = compact_ints(np.where(is_root, _ROOT, _UNREACHED))
        queue: list[int] = np.flatnonzero(is_root).tolist()
        for node in queue:
            frame = arriving[node]
            if is_enter_or_exit[node]:
                frame = self._pass_enter_or_exit(node, frame)
            edge = starts[node]
            end = starts[node + 1]
            while edge < end:  # quicker than a slice
                consumer = consumers[edge]
                edge += 1
                if arriving[consumer] == _UNREACHED:
                    arriving[consumer] = frame
                    queue.append(consumer)
                elif arriving[consumer] != frame:
                    self._mixed.add(consumer)
        return np.array(arriving, np.int32)

    def _pass_enter_or_exit(self, node: int, arriving: int) -> int:
        """Record and return the frame that an Enter or an Exit passes on."""
        if self._columns.ops[node] in ENTER:
            self._entered[node] = self._enter_frame(node, arriving)
            return self._entered[node]
        self._exited[node] = self._found[arriving].parent
        return self._exited[node]

    def _enter_frame(self, node: int, outer: int) -> int:
        """Return the number of the frame that an Enter names, and record a fault if the Enter is wrong.

        An Enter that names no frame stays in the outer frame, so that the walk goes on.
        """
        frame_name = _frame_name(self._columns, node)
        if not frame_name:
            name = self._columns.names[node]
            message = f"the Enter {name!r} has no frame_name"
            advice = Advice("set one")
            self._faults.append(Fault("missing_frame_name", message, (name,), advice=advice, subject="frame_name"))
            return outer
        if frame_name not in self._number_of:
            self._number_of[frame_name] = len(self._found)
            self._found.append(_FoundFrame(frame_name, parent=outer, first_enter=node))
        number = self._number_of[frame_name]
        if self._found[number].parent != outer:
            self._faults.append(self._mismatched_parent_fault(self._columns.names[node], number, outer))
        return number

    def _describe(self, number: int) -> str:
        """Return the words for a frame in a message."""
        return "the root frame" if number == _ROOT else f"frame {self._found[number].name!r}"

    def _mismatched_parent_fault(self, enter: str, number: int, outer: int) -> Fault:
        """Return the fault for a frame that is entered from two different frames."""
        found = self._found[number]
        first_enter = self._columns.names[found.first_enter]
        frame = self._describe(number)
        message = (
            f"{enter!r} enters {frame} from {self._describe(outer)},"
            f" but {first_enter!r} enters it from {self._describe(found.parent)}"
        )
        advice = Advice("give each loop its own frame_name")
        return Fault("mismatched_parent", message, (enter, first_enter), advice=advice, subject=frame)

    def _mixed_frame_faults(self, node: int, passed: Ints) -> Iterator[Fault]:
        """Yield a fault for each frame that arrives at a node, other than that of its first input."""
        columns = self._columns
        name = columns.names[node]
        inputs = slice(columns.fanin_starts[node], columns.fanin_starts[node + 1])
        source_by_frame: dict[str, str] = {}
        for source in columns.edges.src[inputs].tolist():
            if passed[source] != _UNREACHED:
                source_by_frame.setdefault(self._describe(passed.item(source)), columns.names[source])
        (first_frame, first), *others = source_by_frame.items()
        for other_frame, other in others:
            yield Fault(
                "mixed_frames",
                f"{name!r} reads {first!r} from {first_frame} and {other!r} from {other_frame}",
                (name, first, other),
                advice=Advice("pass one of them through an Enter or an Exit"),
                subject=" and ".join(sorted((first_frame, other_frame))),
            )

    def _loop_cond_faults(self, numbers: Ints) -> Iterator[Fault]:
        """Yield a fault for each LoopCond but the oldest of its frame."""
        columns = self._columns
        loop_conds = np.flatnonzero(columns.is_op(LOOP_COND) & (numbers != _UNREACHED)).tolist()
        oldest_by_frame: dict[int, str] = {}
        loop_conds.sort(key=columns.ids.item)
        for node, name in zip(loop_conds, columns.name_column.at(ints(loop_conds)), strict=True):
            if "LoopCounter" in name:  # TensorFlow lets these pass, by name
                continue
            number = numbers.item(node)
            oldest = oldest_by_frame.setdefault(number, name)
            if oldest != name:
                frame = self._describe(number)
                message = f"{frame} has two LoopCond nodes, {oldest!r} and {name!r}"
                yield Fault("multiple_loop_conds", message, (name, oldest), advice=Advice("keep one"), subject=frame)
