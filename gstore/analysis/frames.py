"""Which while loop each node runs in, as TensorFlow's BuildControlFlowInfo works it out."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gstore.core import attr_sets
from gstore.core.columns import Columns, Ints, adjacency, compact_ints, pick
from gstore.errors import Fault, FrameError, NotFoundError, not_found
from gstore.system.collector import collector_paused
from gstore.tf.ops.families import ENTER, EXIT
from gstore.values import Frame

_ROOT, _UNREACHED = 0, -1
_IS_ENTER, _IS_EXIT = 1, 2
_FEW_LOOKUPS = 5  # scanning the names is quicker than making a dict of them for these


@dataclass(frozen=True)
class Loop:
    """A frame and what is directly in it. `size` leaves out the nodes of inner loops."""

    frame: Frame
    depth: int
    size: int
    enters: tuple[str, ...]
    exits: tuple[str, ...]
    loop_conds: tuple[str, ...]


class Frames(Mapping[str, Frame]):
    """The frame of each node that some input-less node leads to, in graph order."""

    def __init__(self, table: Columns, numbers: Ints, frames: list[Frame]) -> None:
        self._names, self._ops, self._numbers, self._frames = table.names, table.ops, numbers, frames
        self._lookups = 0

    @cached_property
    def _positions(self) -> dict[str, int]:
        return dict(zip(self._names, range(len(self._names)), strict=True))

    def __getitem__(self, name: str) -> Frame:
        self._lookups += 1
        try:
            at = self._names.index(name) if self._lookups <= _FEW_LOOKUPS else self._positions[name]
        except (ValueError, KeyError):
            raise not_found("node", name) from None
        if self._numbers[at] == _UNREACHED:
            raise NotFoundError.of("no_frame", f"nothing leads to {name!r}, so it has no frame", name)
        return self._frames[self._numbers.item(at)]

    def __iter__(self) -> Iterator[str]:
        return iter(pick(self._names, np.flatnonzero(self._numbers != _UNREACHED)))

    def __len__(self) -> int:
        return int(np.count_nonzero(self._numbers != _UNREACHED))

    def __repr__(self) -> str:
        return f"<Frames of {len(self):,} nodes in {len(self._frames) - 1:,} loops>"

    @property
    def unreachable(self) -> tuple[str, ...]:
        """The nodes that have no frame, such as a cycle with no way in."""
        return tuple(pick(self._names, np.flatnonzero(self._numbers == _UNREACHED)))

    def loops(self) -> list[Loop]:
        """The tree of frames, each before its children, starting with the root frame."""
        reached = self._numbers != _UNREACHED
        sizes = np.bincount(self._numbers[reached], minlength=len(self._frames))
        members: list[tuple[list[str], ...]] = [([], [], []) for _ in self._frames]
        for kind, ops in enumerate((ENTER, EXIT, {"LoopCond"})):
            for at in np.flatnonzero(self._ops.where(ops.__contains__) & reached).tolist():
                members[self._numbers[at]][kind].append(self._names[at])
        children: dict[str, list[int]] = {}
        for number, frame in sorted(enumerate(self._frames), key=lambda entry: entry[1].name, reverse=True):
            if frame.parent:
                children.setdefault(frame.parent.name, []).append(number)
        loops, pending = [], [(_ROOT, 0)]
        while pending:
            number, depth = pending.pop()
            loops.append(Loop(self._frames[number], depth, int(sizes[number]), *map(tuple, members[number])))
            pending += [(child, depth + 1) for child in children.get(self._frames[number].name, ())]
        return loops


def frames(table: Columns) -> Frames:
    if "frames" not in table.memo:
        with collector_paused():
            table.memo["frames"] = _Walk(table).run()
    found: Frames = table.memo["frames"]
    return found


class _Walk:
    """Breadth first from the nodes with no inputs. Each node passes a frame to its consumers."""

    def __init__(self, table: Columns) -> None:
        self.table = table
        self.frames, self.parents, self.numbers = [Frame("")], [_ROOT], {"": _ROOT}
        self.first_enters = [""]
        self.inside: dict[int, int] = {}  # for Enters; any other node is in the frame that arrives
        self.faults: list[Fault] = []

    def run(self) -> Frames:
        table = self.table
        starts, consumers = adjacency(len(table), table.edges.src, table.edges.dst)
        kinds = (table.is_op(ENTER) * _IS_ENTER + table.is_op(EXIT) * _IS_EXIT).astype(np.uint8).tobytes()
        is_root = np.diff(table.fanin_starts) == 0
        arriving = compact_ints(np.where(is_root, _ROOT, _UNREACHED))
        passing, mixed = {}, []
        queue: list[int] = np.flatnonzero(is_root).tolist()
        for node in queue:
            frame = arriving[node]
            if kinds[node]:
                frame = passing[node] = self._enter(node, frame) if kinds[node] == _IS_ENTER else self.parents[frame]
            at, end = starts[node], starts[node + 1]
            while at < end:  # quicker than a slice
                consumer = consumers[at]
                at += 1
                if arriving[consumer] == _UNREACHED:
                    arriving[consumer] = frame
                    queue.append(consumer)
                elif arriving[consumer] != frame:
                    mixed.append(consumer)

        numbers = np.array(arriving, np.int32)
        passed = numbers.copy()
        passed[list(passing)] = list(passing.values())
        numbers[list(self.inside)] = list(self.inside.values())
        self._check_mixed(mixed, passed)
        self._check_loop_conds(numbers)
        if self.faults:
            raise FrameError(*self.faults)
        return Frames(table, numbers, self.frames)

    def _enter(self, node: int, outer: int) -> int:
        name = self.table.names[node]
        label = attr_sets.peek(attr_sets.values_of(self.table.attrs[node]).get("frame_name")).s
        frame = label.decode(errors="backslashreplace")
        if not frame:
            self.faults.append(Fault("missing_frame_name", f"the Enter {name!r} has no frame_name; set one", (name,)))
            return outer
        number = self.inside[node] = self.numbers.setdefault(frame, len(self.frames))
        if number == len(self.frames):
            self.frames.append(Frame(frame, self.frames[outer]))
            self.parents.append(outer)
            self.first_enters.append(name)
        elif self.parents[number] != outer:
            first = self.first_enters[number]
            problem = (
                f"{name!r} enters frame {frame!r} from {self._shown(outer)}, but {first!r} enters it from"
                f" {self._shown(self.parents[number])}; give each loop its own frame_name"
            )
            self.faults.append(Fault("mismatched_parent", problem, (name, first)))
        return number

    def _shown(self, number: int) -> str:
        return f"frame {self.frames[number].name!r}" if number else "the root frame"

    def _check_mixed(self, nodes: list[int], passed: Ints) -> None:
        table = self.table
        for node in dict.fromkeys(nodes):
            sources = table.edges.src[table.fanin_starts[node] : table.fanin_starts[node + 1]].tolist()
            by_frame = {int(passed[source]): table.names[source] for source in sources if passed[source] != _UNREACHED}
            (one, first), (other, second), *_ = by_frame.items()
            problem = (
                f"{table.names[node]!r} reads {first!r} from {self._shown(one)} and {second!r} from"
                f" {self._shown(other)}; pass one of them through an Enter or an Exit"
            )
            self.faults.append(Fault("mixed_frames", problem, (table.names[node], first, second)))

    def _check_loop_conds(self, numbers: Ints) -> None:
        first_in: dict[int, str] = {}
        for node in np.flatnonzero(self.table.is_op({"LoopCond"}) & (numbers != _UNREACHED)).tolist():
            name, number = self.table.names[node], int(numbers[node])
            if "LoopCounter" not in name and first_in.setdefault(number, name) != name:
                problem = f"{self._shown(number)} has two LoopCond nodes, {first_in[number]!r} and {name!r}; keep one"
                self.faults.append(Fault("multiple_loop_conds", problem, (name, first_in[number])))
