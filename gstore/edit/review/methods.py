"""Finding the edits after which TensorFlow Serving could no longer classify or regress with a signature."""

from collections.abc import Iterator

from gstore.core.errors import Advice, Fault, listed
from gstore.edit.workspace import Workspace
from gstore.tf.signatures import changed_keys, unexpected_keys

_ADD_A_SIGNATURE = Advice(
    "add a signature for the predict method with add_signature(), and edit that",
    "add a signature for the predict method with `gstore signature GRAPH add`, and edit that",
)


def method_faults(workspace: Workspace) -> Iterator[Fault]:
    """Yield an error for each signature that has gained a key which its method does not allow."""
    changed = changed_keys(workspace.overlay.delta)
    if not changed:
        return
    before, after = workspace.head_state.signatures, workspace.state.signatures
    # A signature may have been renamed, so the old keys of all the changed ones are allowed.
    had = {name for key in changed if key in before for name in unexpected_keys(before[key])}
    for key in changed:
        gained = sorted(unexpected_keys(after[key]) - had) if key in after else []
        if gained:
            problem = (
                f"signature {key!r} is for the method {after[key].method_name!r},"
                f" in which TensorFlow Serving does not expect {listed(gained)}"
            )
            yield Fault("unexpected_key", problem, advice=_ADD_A_SIGNATURE)
