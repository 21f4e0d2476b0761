"""Push and pull: sending another store the revisions and tags of a graph that it lacks."""

from contextlib import suppress
from typing import NamedTuple

from gstore.analysis.checks.new_violations import StateChange
from gstore.analysis.checks.rules import rules_of
from gstore.core.delta import Delta
from gstore.core.errors import Advice, ConflictError, Fault, MutationError, StoreError
from gstore.core.system.collector import collector_paused
from gstore.edit.review.rule_checks import refuse_new_violations
from gstore.history import creation
from gstore.history.merge import lineage
from gstore.history.merge.rules import lifts
from gstore.sql import catalog, notes, tables
from gstore.sql.audit.row_digests import WRONG_TYPE_ERRORS
from gstore.sql.catalog import GraphRecord
from gstore.sql.database import Database
from gstore.sql.identity_check import lost_revision, renamed
from gstore.sql.notes import Note
from gstore.sql.read import changes
from gstore.sql.read.revision_reader import RevisionReader, reader_at_head
from gstore.sql.session import Session
from gstore.sql.transfer.revisions import copy_revisions
from gstore.sql.transfer.shared_rows import digest_mismatch
from gstore.tf.parts import RULES


class Received(NamedTuple):
    """The result of a push: the graph in the target store, and its new head."""

    graph: GraphRecord
    revision: int | None  # its new head, if it got any revision


class PushOptions(NamedTuple):
    """The options of a push or pull, which `Graph.push` explains."""

    force_tags: bool
    lift_rules: bool


def send(source: Database, graph: GraphRecord, target: Database, name: str | None, options: PushOptions) -> Received:
    """Copy the revisions, tags and metadata of a graph that `target` lacks, to the graph called `name` there.

    This is one transaction of the target, which reads one state of the source.
    """
    name = _name_there(source, graph, target) if name is None else name
    creation.check_name(name)
    with collector_paused(), target.transaction(name) as writing, source.reading() as reading:
        sent = reader_at_head(source, reading, graph)
        if sent.at(1).revision_ref != graph.first_revision_ref:
            raise lost_revision(graph.name, 1)
        log_goes_past_head = catalog.digest_of(reading, graph, sent.revision + 1) is not None
        if log_goes_past_head:
            raise digest_mismatch(f"the head of {graph.name!r}")
        _refuse_old_name(reading, graph)
        tags = _verified_tags(reading, graph)
        noted = _verified_metadata(reading, graph)
        existing = catalog.find_graph(writing, name)
        before = existing and reader_at_head(target, writing, existing)
        if before:
            _refuse_other_history(sent, before)
        own_tags = catalog.read_tags(writing, existing) if existing else {}
        if not options.force_tags:
            _refuse_moved_tags(tags, own_tags, target)
        received = existing
        if received is None:
            received = catalog.insert_graph(writing, name, graph.origin)._replace(root_digest=graph.root_digest)
        has_new_revisions = before is None or before.revision < sent.revision
        if has_new_revisions:
            after, delta = copy_revisions(sent, target, writing, received, before)
            if before and delta and before.digest(RULES.key) and not options.lift_rules:
                _refuse_rule_violations(before, after, delta)
        all_tags = own_tags | tags
        if all_tags != own_tags:
            catalog.write_state(writing, received, tables.LIVE, all_tags)
        _add_metadata(writing, received, noted)
    return Received(received, sent.revision if has_new_revisions else None)


def _name_there(source: Database, graph: GraphRecord, target: Database) -> str:
    """Return the name that a graph has in another store: its own, unless one of the two was renamed since a push."""
    if catalog.find_graph(target, graph.name) is None:
        own_names = {graph.name, *notes.former_names(source, graph)}
        for other in catalog.all_graphs(target):
            is_same_lineage = other.root_digest == graph.root_digest
            if is_same_lineage and own_names.intersection([other.name, *notes.former_names(target, other)]):
                return other.name
    return graph.name


def _refuse_old_name(session: Session, graph: GraphRecord) -> None:
    """Raise if a graph was renamed after it was looked up."""
    for other in catalog.all_graphs(session):
        if other.id == graph.id and other.name != graph.name and graph.name in notes.former_names(session, graph):
            raise renamed(graph.name, other.name)


def _verified_metadata(session: Session, graph: GraphRecord) -> list[Note]:
    """Return the notes with a graph's metadata, or raise if any of its notes does not match their checksum."""
    with suppress(*WRONG_TYPE_ERRORS):
        found = notes.read_all(session, graph)
        if notes.match_checksum(session, graph, found):
            return [note for note in found if note.topic == notes.METADATA]
    raise digest_mismatch(f"the metadata or an expiry of {graph.name!r}")


def _add_metadata(session: Session, graph: GraphRecord, sent: list[Note]) -> None:
    """Add the notes that the receiver lacks. Where both stores have set a key, the later value counts."""
    own = {(note.revision, note.key, note.time) for note in notes.read(session, graph, notes.METADATA)}
    notes.add(session, graph, [note for note in sent if (note.revision, note.key, note.time) not in own])


def _verified_tags(session: Session, graph: GraphRecord) -> dict[str, int]:
    """Return a graph's tags, or raise if they or the graph's row do not match their checksum.

    No revision's digest covers them, and the receiver would write a valid checksum for whatever came.
    """
    with suppress(*WRONG_TYPE_ERRORS):
        tags = catalog.read_tags(session, graph)
        if catalog.matches_checksum(session, graph, tags):
            return tags
    raise digest_mismatch(f"the name, the origin or a tag of {graph.name!r}")


def _refuse_other_history(sent: RevisionReader, there: RevisionReader) -> None:
    """Raise unless one of the two histories is the beginning of the other."""
    shared = lineage.shared_revisions(sent, there)
    name, store = there.graph.name, there.database.label
    if shared == 0:
        problem = f"the graph {name!r} in {store!r} is another one, with a history of its own"
        raise StoreError.of("exists", problem, advice=Advice("give another name=", "give another name with --as"))
    if shared < min(sent.revision, there.revision):
        problem = f"{name!r} has other revisions after {shared} in {store!r} than in {sent.database.label!r}"
        advice = Advice(
            "pull() the other store's graph under another name, merge() yours into that, and push() that back",
            "pull the other store's graph with --as and another name, merge yours into that, and push that back",
        )
        raise ConflictError.of("diverged", problem, advice=advice)


def _refuse_rule_violations(before: RevisionReader, after: RevisionReader, delta: Delta) -> None:
    """Raise if the received revisions lift the receiver's rules, or change them and add a violation.

    Each revision was checked against the rules of its time, so only a change of rules can have let a violation in.
    """
    versions = changes.part_versions(after.reads, after.graph.main)
    rules_changed = any(each.row.key == RULES.key and each.until > before.revision for each in versions)
    change = StateChange(before.state({}), after.state({}), delta, copies={})
    if rules_changed:
        advice = Advice(
            "the sender has changed the rules; accept that with lift_rules=True",
            "the sender has changed the rules; accept that with --lift-rules",
        )
        refuse_new_violations(change, [rules_of(before)], advice)
        if lifts(rules_of(before), rules_of(after)):
            raise MutationError.of("rule_broken", f"this would lift rules of {before.graph.name!r}", advice=advice)


def _refuse_moved_tags(sent: dict[str, int], own: dict[str, int], target: Database) -> None:
    """Raise if the receiver has one of the sent tags on another revision."""
    advice = Advice(
        "nothing was sent; move it with force_tags=True, or make the two agree first",
        "nothing was sent; move it with --force-tags, or make the two agree first",
    )
    faults = []
    for name, revision in sent.items():
        if own.get(name, revision) != revision:
            problem = f"the tag {name!r} is on revision {own[name]} in {target.label!r}, and is sent for {revision}"
            faults.append(Fault("tags_differ", problem, advice=advice))
    if faults:
        raise ConflictError(*faults)
