"""The faults that a merged graph has, and that neither side had."""

from gstore.analysis.checks.incremental.check_change import check_change
from gstore.analysis.checks.servable import lost_variables_fault
from gstore.core.errors import Fault
from gstore.edit.review.findings import check_workspace, common_findings
from gstore.edit.workspace import Workspace
from gstore.history.merge.branches import branch_delta
from gstore.history.merge.sides import Three
from gstore.tf import saved_model


def new_faults(merged: Workspace, sides: Three[Workspace]) -> list[Fault]:
    """Return the findings that a merged graph has and neither side has."""
    parents = sides.ours.state, sides.theirs.state
    one_side_is_frozen = len(set(map(saved_model.has_checkpoint, parents))) > 1
    lost_variables = lost_variables_fault(merged.state) if one_side_is_frozen else None
    if lost_variables and not any(map(lost_variables_fault, parents)):
        return [lost_variables]
    # The commit's own check is against the head too, and finds this result cached.
    new_to_us = _added_to(sides.ours, merged) if sides.ours.overlay.delta else check_workspace(merged).findings
    return new_to_us and common_findings(new_to_us, _added_to(sides.theirs, merged))


def _added_to(side: Workspace, merged: Workspace) -> list[Fault]:
    """Return the findings that the merge adds to one side."""
    return check_change(side.state, merged.state, branch_delta(side, merged)).findings
