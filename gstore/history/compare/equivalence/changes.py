"""Running the check of equivalence, and wording what it finds as changes of a diff."""

from gstore.core.rows import MAIN
from gstore.history.compare.diff import Change
from gstore.history.compare.equivalence.entries import Model
from gstore.history.compare.equivalence.isomorphism import Mismatch, first_mismatch
from gstore.history.compare.match_bodies import BodyNames
from gstore.tf.state import State


def first_change(old: State, new: State, with_weights: bool) -> list[Change]:
    """Return the first place in which two models may compute differently, or nothing if they compute the same."""
    mismatch = first_mismatch(Model(old, with_weights).root(new), Model(new, with_weights).root(old))
    return [_change(mismatch.entry or "model", mismatch)] if mismatch else []


def first_function_change(old: State, new: State, functions: BodyNames) -> list[Change]:
    """Return the first place in which two functions may compute differently, or nothing if they compute the same."""
    before, after = Model(old, with_weights=False), Model(new, with_weights=False)
    mismatch = first_mismatch(before.bodies.function(functions.old), after.bodies.function(functions.new))
    return [_change(f"function {functions.new!r}", mismatch)] if mismatch else []


def method_changes(old: State, new: State) -> list[Change]:
    """Return a change for each saved method that differs in more than its weights, unless the signatures run it."""
    before, after = Model(old, with_weights=False), Model(new, with_weights=False)
    old_attributes, new_attributes = before.objects.attributes(), after.objects.attributes()
    changes = []
    for name in sorted(_unserved_methods(before) | _unserved_methods(after)):
        label = f"method {name!r}"
        if name not in old_attributes or name not in new_attributes:
            changes.append(Change(label, None, None, "added" if name in new_attributes else "removed"))
            continue
        methods = before.objects.vertex(old_attributes[name]), after.objects.vertex(new_attributes[name])
        if mismatch := first_mismatch(*methods):
            changes.append(_change(label, mismatch))
    return changes


def _unserved_methods(model: Model) -> set[str]:
    """Return the names of the model's own methods that have a function which the main graph never runs."""
    attributes = model.objects.attributes()
    if not attributes:
        return set()
    library = model.state.library
    served = library.called_from(library.named_by_nodes(model.state.body(MAIN).columns()))
    return {name for name, number in attributes.items() if not served.issuperset(model.objects.traces(number))}


def _change(label: str, mismatch: Mismatch) -> Change:
    """Return a mismatch as a change to the signature, method or node that `label` names."""
    if mismatch.old_name != mismatch.new_name:
        return Change(label, None, None, f"{mismatch.old_name} and {mismatch.new_name} differ in {mismatch.aspect}")
    subject = "" if mismatch.new_name in (label, f"the {label}") else f"{mismatch.new_name} "
    return Change(label, None, None, f"{subject}differs in {mismatch.aspect}")
