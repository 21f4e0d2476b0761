"""When a body gets a new snapshot."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext

from gstore.core import packing
from gstore.core.packing import Sections
from gstore.core.reader import GraphReader
from gstore.core.rows import Delta
from gstore.sql import changes, snapshots
from gstore.sql.reads import RevisionReader
from gstore.system.threads import alongside

_REVISIONS_BETWEEN_LOOKS = 100  # at how much the small commits since a snapshot add up to


def outdated_by(delta: Delta, parent: RevisionReader) -> list[str]:
    """The large bodies that would have no snapshot worth patching, once `delta` is committed on top of `parent`."""
    is_time_to_look = parent.revision % _REVISIONS_BETWEEN_LOOKS == 0
    outdated = []
    for body, change in delta.bodies.items():
        rows = change.row_count()
        old_name = delta.renaming.old(body)
        if rows and is_time_to_look:
            rows_since = _rows_since_snapshot(parent, old_name)
            if rows_since is None and snapshots.is_worthwhile(parent.body(old_name).next_id()):
                outdated.append(body)
                continue
            rows += rows_since or 0
        may_be_much = not snapshots.is_worth_patching(rows, nodes=0)  # which spares a small commit the question
        if may_be_much and not snapshots.is_worth_patching(rows, parent.body(old_name).next_id()):
            outdated.append(body)
    return outdated


def _rows_since_snapshot(head: RevisionReader, name: str) -> int | None:
    """They count twice, so that a snapshot is renewed while it can still be patched. None if there is none."""
    body = head.body_id(name)
    revision = snapshots.revision_of(head.reads, body)
    return None if revision is None else 2 * changes.count_between(head.reads, body, revision, head.revision)


def packing_alongside(
    parent: RevisionReader, delta: Delta, result: GraphReader
) -> AbstractContextManager[Callable[[], dict[str, Sections]]]:
    """Pack the snapshots that a commit outdates, while the block writes its rows. A small body gets no sections."""
    outdated = outdated_by(delta, parent)
    if not outdated:
        return nullcontext(dict)
    emptied: dict[str, Sections] = {}
    starts = {}
    for name in outdated:
        before = parent.body(delta.renaming.old(name))
        if snapshots.is_worthwhile(result.body(name).count()):
            starts[name] = before.columns(), result.order(name)
        else:
            emptied[name] = {}

    def pack() -> dict[str, Sections]:
        patched = {name: columns.patched(delta.bodies[name], order) for name, (columns, order) in starts.items()}
        return emptied | {name: packing.pack(columns) for name, columns in patched.items()}

    return alongside(pack, sum(len(columns) for columns, _ in starts.values()))


def renew(head: RevisionReader, bodies: Iterable[str]) -> None:
    """Take snapshots of those that are large, in the transaction of `head`."""
    assert head.session
    for name in bodies:
        if snapshots.is_worthwhile(head.body(name).next_id()):
            columns = head.body(name).columns()
            sections = packing.pack(columns) if snapshots.is_worthwhile(len(columns)) else {}
            snapshots.write(head.session, head.body_id(name), head.anchor, sections)
