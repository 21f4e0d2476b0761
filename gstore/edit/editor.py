"""What the Mutation objects of one transaction share: what is staged, and the log of what was asked for."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from gstore.core.errors import Fault
from gstore.core.system.collector import collector_paused
from gstore.core.values import Forward
from gstore.edit.attributes import Attributes
from gstore.edit.edit_log import EditLog
from gstore.edit.handles import Handles
from gstore.edit.node_builder import check_forward
from gstore.edit.staging import Staging
from gstore.edit.workspace import Workspace
from gstore.tf.state import Identity


class Promise(NamedTuple):
    """A staged node that was built for a tensor which did not exist yet."""

    body: str
    consumer: str
    forward: Forward


@dataclass
class CommitResult:
    """Filled in when the mutation has ended."""

    revision: int | None = None
    warnings: list[Fault] = field(default_factory=list)


class Editor:
    """Holds the staged edits, which `apply` moves into the workspace and the log together."""

    def __init__(self, workspace: Workspace, overwrite: bool, outcome: CommitResult) -> None:
        self.workspace = workspace
        self.outcome = outcome
        self.staging = Staging(workspace, overwrite)
        self.log = EditLog()
        self.handles = Handles(workspace)
        self.attributes = Attributes(workspace, self.log)
        self.promises: list[Promise] = []
        self.trusted_views: set[Identity] = set()  # whose revisions are known to be in this graph's history

    def reset(self) -> None:
        """Forget what is staged."""
        self.staging.clear()
        self.handles.forget_staged()
        self.promises.clear()
        self.log.staged.clear()

    @contextmanager
    def whole(self) -> Iterator[None]:
        """For several edits that happen together or not at all. Nothing may be staged when it begins."""
        handle_count, logged = len(self.handles), self.log.checkpoint()
        try:
            with self.workspace.atomic():
                yield
        except BaseException:
            self.reset()
            self.handles.forget_since(handle_count)
            self.log.roll_back(logged)
            raise

    def apply(self, *, explicit: bool) -> None:
        """Apply what is staged, or discard it and raise. The log shows an `explicit` apply."""
        self.workspace.overlay.require_open()
        if not self.log.staged:
            self.reset()  # a refused primitive may have begun a draft, which the next change would outdate
            return
        try:
            with collector_paused(), self.workspace.atomic():
                self.staging.apply()
                for promise in self.promises:
                    check_forward(self.workspace.state, promise.body, promise.consumer, promise.forward)
            self.log.apply_staged(explicit=explicit)
            self.handles.keep_staged()
        finally:
            self.reset()
