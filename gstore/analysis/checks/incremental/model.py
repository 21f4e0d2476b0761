"""Which findings about the model around its nodes a change can have added: references, signatures and files."""

from collections.abc import Iterator
from functools import partial

from gstore.analysis.checks.call_scopes import inlined_name_findings
from gstore.analysis.checks.incremental.body_change import BodyChange, Budget, OverBudget
from gstore.analysis.checks.incremental.comparing import Find
from gstore.analysis.checks.references import stale_reference_findings
from gstore.analysis.checks.serving import (
    NEEDS_FEEDING,
    file_findings,
    signature_tensor_findings,
    unfed_placeholder_findings,
)
from gstore.analysis.checks.unrestored import unrestored_variable_findings
from gstore.analysis.checks.variables import variable_findings
from gstore.core.delta import Delta
from gstore.core.rows import MAIN
from gstore.tf import signatures
from gstore.tf.ops import families
from gstore.tf.parts import Part, PartKind
from gstore.tf.variables.relevance import may_change_variables


def model_checks(main: BodyChange, delta: Delta) -> Iterator[Find]:
    """Yield those of the checks of the whole model whose findings the change can affect."""
    state = main.new_state
    if _leaves_a_name_absent(main):
        yield stale_reference_findings
    if _may_take_an_inlined_name(main, delta):
        yield inlined_name_findings
    if may_change_variables(state, delta):
        yield partial(variable_findings, read_values=False)
    changes_the_computation = main.altered or main.added or main.changes.edges or main.changes.removal
    if not (changes_the_computation or delta.parts or main.changes.new_names()):
        return
    yield file_findings
    if state.signatures.served:
        yield signature_tensor_findings
        changes_feeds = any(Part.of(key).kind in (PartKind.SIGNATURE, PartKind.ASSETS) for key in delta.parts)
        if changes_feeds or _may_need_another_placeholder(main):
            yield unfed_placeholder_findings
        if delta.parts or _changes_dependencies(main) or may_change_variables(state, delta):
            yield unrestored_variable_findings


def _may_take_an_inlined_name(main: BodyChange, delta: Delta) -> bool:
    """Return whether a call has changed, a function has a new name in it, or a node is new in a call's scope."""
    for body, changes in delta.bodies.items():
        changes_a_call = any(new and new.op in families.CALL for _, new in changes.nodes.values())
        if changes_a_call or (body != MAIN and changes.new_names()):
            return True
    names = [name for name in main.changes.new_names().values() if "/" in name]
    if not names or not main.new_state.library:
        return False
    scopes = {name[:end] for name in names for end, character in enumerate(name) if character == "/"}
    return any(row.op in families.CALL for row in main.after.named(scopes))


def _changes_dependencies(main: BodyChange) -> bool:
    """Return whether a node that was there before has gone, or has another name or other inputs."""
    changes = main.changes
    is_renamed = any(old.name != new.name for old, new in changes.nodes.values() if old and new)
    return bool(main.removed or changes.removal or is_renamed or set(changes.rewired_ids()) - main.added.keys())


def _leaves_a_name_absent(main: BodyChange) -> bool:
    """Return whether a colocation or a part names an absent node, by a new reference or because the node has gone."""
    changes = main.changes
    referenced = {reference.name for reference in changes.references.opened()}
    if referenced and len(main.after.named(referenced)) < len(referenced):
        return True
    lost = changes.lost_names()
    return bool(lost) and bool(main.after.references(lost))


def _may_need_another_placeholder(main: BodyChange) -> bool:
    """Return False if every placeholder that a signature needs now is sure to be one that it needed before."""
    state = main.new_state
    definitions = [state.signatures[key] for key in state.signatures.served]
    infos = [info for each in definitions for info in (*each.inputs.values(), *each.outputs.values())]
    named = {read.src for info in infos for read in signatures.tensors_of(info)}
    becomes_placeholder = any(new.op in NEEDS_FEEDING and old.op != new.op for old, new in main.altered.values())
    if becomes_placeholder or not named.isdisjoint(main.changes.new_names().values()):
        return True
    edges = list(main.inputs_of_old_nodes())
    if edges and any(row.op in NEEDS_FEEDING for row in main.added.values()):
        return True
    budget = Budget(main.after)
    try:
        return not all(main.is_implied(edge, budget, barriers=named) for edge in edges)
    except OverBudget:
        return True
