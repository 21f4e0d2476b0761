"""Finding the revisions that changed a variable, through all the names and keys that exports have given it."""

from collections.abc import Iterator

from gstore.history.compare.matching import Matching
from gstore.history.compare.variables import content_of
from gstore.sql.read import changes
from gstore.sql.read.revision_reader import RevisionReader
from gstore.tf.checkpoint import layout
from gstore.tf.ops.registry import CustomOps
from gstore.tf.state import State
from gstore.tf.variables.discovery import ModelVariable


def revisions_of_variable(head: RevisionReader, ops: CustomOps, name: str) -> Iterator[int]:
    """Yield the revisions that added a variable, removed it or gave it other values, newest first.

    `name` is the variable's latest name.
    """
    later = head.state(ops)
    variable = later.variables.find(name)
    for number in _checkpoint_revisions(head):
        before = head.at(number - 1).state(ops)
        earlier = _earlier_variable(before, later, variable) if variable else before.variables.find(name)
        if content_of(before, earlier) != content_of(later, variable):
            yield number
        if variable and not earlier:
            return
        later, variable = before, earlier
    if variable is None:
        head.state(ops).variables.require(name)  # raises, since no revision had the variable
    yield 1


def _checkpoint_revisions(head: RevisionReader) -> list[int]:
    """Return the revisions after the first that changed the checkpoint, newest first."""
    every_version = changes.part_versions(head.reads, head.graph.main)
    versions = [each for each in every_version if layout.is_of_checkpoint(each.row.key)]
    numbers = {number for version in versions for number in (version.since, version.until)}
    return sorted((number for number in numbers if 1 < number <= head.revision), reverse=True)


def _earlier_variable(old: State, new: State, variable: ModelVariable) -> ModelVariable | None:
    """Return the counterpart in `old` of a variable or checkpoint tensor of `new`, or None if it has none."""
    if variable.name not in new.variables:
        return old.variables.tensor_as_variable(variable.name)
    return next(was for was, now in Matching(old, new).variables if now and now.name == variable.name)
