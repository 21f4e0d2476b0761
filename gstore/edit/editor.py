"""`Editor`: the staged edits, handles and log that all Mutation objects of one transaction share."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from gstore import edit
from gstore.core.errors import Fault
from gstore.core.system.collector import collector_paused
from gstore.core.values import Forward
from gstore.edit.attributes import Attributes
from gstore.edit.edit_log import EditLog
from gstore.edit.handles import Handles
from gstore.edit.staging import Staging
from gstore.edit.workspace import Workspace
from gstore.tf.state import Identity


class ForwardUse(NamedTuple):
    """A staged node's use of a tensor that did not exist yet. The tensor's type is checked at the apply."""

    body: str
    consumer: str
    forward: Forward


@dataclass
class CommitResult:
    """The revision and the warnings of a mutation, which are filled in when it has ended."""

    revision: int | None = None
    warnings: list[Fault] = field(default_factory=list)


class Editor:
    """Holds the staged edits, which `apply` moves into the workspace and the log together."""

    def __init__(self, workspace: Workspace, overwrite: bool, outcome: CommitResult) -> None:
        self.workspace = workspace
        self.outcome = outcome
        self.staging = Staging(workspace, overwrite)
        self.log = EditLog()
        workspace.state.note_read = self.log.note_read
        self.handles = Handles(workspace)
        self.attributes = Attributes(workspace, self.log)
        self.forward_uses: list[ForwardUse] = []
        self.trusted_views: set[Identity] = set()  # views that are known to show revisions of this graph

    def close(self) -> None:
        """End the mutation, whether or not it was committed, and let go of its rows. It may be called twice."""
        if self.workspace.overlay.is_open:
            self.handles.close()
            self.log.clear()
            self.staging.clear()
            self.workspace.close()

    def reset(self) -> None:
        """Forget what is staged."""
        self.staging.clear()
        self.handles.forget_staged()
        self.forward_uses.clear()
        self.log.discard_staged()

    @contextmanager
    def atomic(self) -> Iterator[None]:
        """Make the edits in the block happen together or not at all. Nothing may be staged when it begins."""
        handle_count = len(self.handles)
        logged = self.log.checkpoint()
        try:
            with self.workspace.atomic():
                yield
        except BaseException:
            self.reset()
            self.handles.forget_since(handle_count)
            self.log.roll_back(logged)
            raise

    def apply(self, *, explicit: bool) -> None:
        """Apply what is staged, or discard it and raise. An `explicit` apply is logged as an edit of its own."""
        self.workspace.overlay.require_open()
        if not self.log.staged:
            self.reset()  # a refused primitive may have begun a draft, which the next change would outdate
            return
        try:
            with collector_paused():
                self._apply_staged()
            self.log.apply_staged(explicit=explicit)
            self.handles.keep_staged()
        finally:
            self.reset()

    def _apply_staged(self) -> None:
        """Apply the drafts, unless a tensor that one of them used before it existed has turned out of another type."""
        if not self.forward_uses:
            self.staging.apply()
            return
        with self.workspace.atomic():
            self.staging.apply()
            for use in self.forward_uses:
                edit.node_builder.check_forward(self.workspace.state, use.body, use.consumer, use.forward)
