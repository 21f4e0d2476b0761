"""The findings for which a checked commit must be refused, worked out from two whole checks."""

from collections import Counter

REFUSED_WARNINGS = {"unknown_op", "unknown_attr", "bad_device", "no_kernel", "bad_name"}
ABOUT_AN_EDGE = {"missing_fanin", "bad_output_index", "type_mismatch", "stale_reference", "mixed_frames"}
FRAME_KINDS = {"mixed_frames", "missing_frame_name", "mismatched_parent", "multiple_loop_conds"}


def whole_check_oracle(before, after, refusal=None):
    """Assert that a checked commit was refused for exactly the findings that `after` has and `before` lacks.

    `before` and `after` are views of two revisions of one graph. If the checked commit was accepted, `after` is its
    result. If it was refused, pass its MutationError as `refusal`, and as `after` the same edit committed with
    `check=False`. A refusal's faults that are not findings of `check`, such as an edit that misses a loader, are
    ignored. Returns the kinds of the new findings.
    """
    old, new = before.check(), after.check()
    expected = {place for fault, nodes in added_findings(before, old, after, new) for place in places(fault, nodes)}
    kinds_of_check = {fault.kind for fault in new}
    faults = [fault for fault in refusal.faults if fault.kind in kinds_of_check] if refusal else []
    found = {place for fault in faults for place in places(fault, fault.nodes)}
    undefined = undefined_kinds(old, new)
    expected, found = ({place for place in each if place[0] not in undefined} for each in (expected, found))
    assert found == expected, f"missed {sorted(expected - found)}, and made up {sorted(found - expected)}"
    return {kind for kind, *_ in expected}


def undefined_kinds(old, new):
    """Return the kinds of finding that depend on the order in which a broken graph is walked.

    Shapes have no order to be inferred in around a cycle, and frames that contradict each other say nothing of a node.
    """
    had, has = {fault.kind for fault in old}, {fault.kind for fault in new}
    undefined = {"shape_mismatch", "stale_shape"} if "cycle" in had | has else set()
    return undefined | FRAME_KINDS if had & {"cycle", *FRAME_KINDS} else undefined


def added_findings(before, old, after, new):
    """Yield each finding that refuses a commit and is new, with the names of the nodes that it is new for."""
    known = Counter(key for fault in old for key in keys(before, fault))
    for fault in new:
        its_keys = keys(after, fault)
        is_new = [known[key] <= 0 for key in its_keys]
        known.subtract(its_keys)
        if not any(is_new) or (fault.severity != "error" and fault.kind not in REFUSED_WARNINGS):
            continue
        if fault.kind == "cycle" and not all(is_new):
            old_ids = {node._row.id for node in body_of(before, fault.function).values()}
            if old_ids.isdisjoint(key[-1][0] for key, fresh in zip(its_keys, is_new, strict=True) if fresh):
                continue  # nodes were only inserted into a cycle that was there
        is_shared = fault.kind in REFUSED_WARNINGS
        yield fault, [name for name, fresh in zip(fault.nodes, is_new, strict=False) if fresh or not is_shared]


def body_of(view, function):
    return view.functions[function] if function else view


def keys(view, fault):
    """Identify a finding by the ids of its nodes, which a rename keeps: once for an edge, else once for each node."""
    body = body_of(view, fault.function)
    ids = tuple(body[name]._row.id if name in body else name for name in fault.nodes)
    ids = () if fault.kind == "missing_variable" else ids  # that one is about a key
    groups = [ids] if fault.kind in ABOUT_AN_EDGE or not ids else [(each,) for each in ids]
    return [(fault.kind, fault.function, fault.subject, group) for group in groups]


def places(fault, nodes):
    """Say where a finding is: at each node of a shared warning, or else at its first node."""
    ordered = sorted(fault.nodes) if fault.kind == "cycle" else fault.nodes  # a fork may list a cycle from elsewhere
    names = nodes if fault.kind in REFUSED_WARNINGS else ordered[:1]
    return [(fault.kind, fault.function, fault.subject, name) for name in names or [""]]
