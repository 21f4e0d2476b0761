"""`EditContext`: what a transformation uses to read and change one body."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from gstore import edit, tf
from gstore.core import inputs
from gstore.core.errors import Advice, Fault, MutationError
from gstore.core.inputs import Input
from gstore.core.reporting import warning
from gstore.core.rows import MAIN, NodeRow
from gstore.core.values import DType
from gstore.edit.delta_builder import DeltaBuilder
from gstore.edit.workspace import Workspace
from gstore.tf.parts import PartKind

if TYPE_CHECKING:
    from gstore.tf.ports import Ports
    from gstore.tf.references import NameOccurrence


class BodyOutput(NamedTuple):
    """One output tensor of a node. If the op is unknown, `dtype` is None, and in a function so is `port`."""

    row: NodeRow
    input: Input  # the input that reads this tensor
    port: int | None
    dtype: DType | None


class EditContext:
    """One body of an open mutation. `state`, `body` and `ports` read it with all that has been applied."""

    def __init__(self, workspace: Workspace, name: str) -> None:
        self._workspace = workspace
        self.name = name
        self.is_function = name != MAIN
        self.state = workspace.state
        self.body = workspace.state.body(name)

    @cached_property
    def ports(self) -> Ports:
        """The converter between the body's inputs and ports."""
        return self.state.ports(self.name)

    def within(self, body: str) -> EditContext:
        """Return the context of another body in the same mutation."""
        return EditContext(self._workspace, body)

    def function(self, name: str) -> EditContext:
        """Return the context of the function that a user names, perhaps by a shortened name."""
        return self.within(tf.function_names.resolve_body(self.state, name))

    def new_delta(self) -> DeltaBuilder:
        """Begin a change to this body."""
        return DeltaBuilder(self._workspace, self.name)

    def trusted_edit(self) -> AbstractContextManager[None]:
        """Return a block for changes that are known to reach both loaders and to leave annotations right.

        The commit does not check those changes for either. Types and annotations are first refreshed for what the
        mutation did before.
        """
        self.refresh_types_and_annotations()
        return self._workspace.dirty_nodes.trusted_edit()

    def apply_resizing(self, builder: DeltaBuilder, rows: Iterable[NodeRow], *, is_trusted: bool = True) -> None:
        """Apply a change that gives these nodes of the body other shapes.

        Annotations and the constants that hold a size follow later, when other weights have been resized too.
        """
        workspace = self._workspace
        workspace.shapes_before = workspace.shapes_before or edit.resizing.following.ShapesBefore(workspace)
        with workspace.dirty_nodes.trusted_edit() if is_trusted else nullcontext():
            builder.apply()
        workspace.dirty_nodes.keep_dirty({self.name: {row.id for row in rows}})

    def note_inlining(self) -> None:
        """Note that the main graph's calls are being inlined, so that the copies have the edits made so far.

        An edit to a function that was inlined earlier is still missed, and refuses a checked commit.
        """
        workspace = self._workspace
        workspace.has_inlined = True
        edited = edit.review.loaders.edited_functions(self.state, workspace.result_edits)
        workspace.warnings += edit.review.loaders.inlined_faults(workspace.head_state, self.state, edited)
        if edited:
            library = self.state.library
            inlined = library.called_from(library.named_by_nodes(self.state.body(MAIN).columns()))
            workspace.result_edits = workspace.result_edits.without(inlined)

    def note_imported(self, names: Iterable[str]) -> None:
        """Make the graph's rules treat these nodes as new, although they were added inside `trusted_edit`."""
        self._workspace.dirty_nodes.imported[self.name].update(row.id for row in self.require(names))

    def refresh_types_and_annotations(self) -> None:
        """Update signature types and shape annotations now, instead of at the commit."""
        edit.retyping.update_signature_types(self._workspace)
        self.refresh_annotations()

    def refresh_annotations(self) -> None:
        """Update shape annotations now instead of at the commit, because the edit or its user will read shapes."""
        edit.annotating.update_annotations(self._workspace)

    def require(self, names: Iterable[str]) -> list[NodeRow]:
        """Return the nodes with these names, each once. Raise if one is missing."""
        return self._workspace.require(self.name, names)

    def check_values(self, variable: str, keys: Iterable[str]) -> None:
        """Raise ConflictError if one of a variable's tensors changed after the view that the edit is based on."""
        self._workspace.check_base_values(variable, keys)

    def output(self, tensor: str) -> BodyOutput:
        """Look up a tensor by a name such as `x` or `x:1`."""
        read = inputs.normalised(tensor, self.is_function)
        [row] = self.require([read.src])
        if read.is_control or not self.ports.exists(row, read):
            raise self.refusal(f"{tensor!r} is not an output of the {row.op} {row.name!r}", row.name)
        port = self.ports.port(row, read)
        if self.is_function and port is not None:
            read = self.ports.reading(row, port)
        return BodyOutput(row, read, port, self.ports.dtype(row, read))

    def port_named_by(self, occurrence: NameOccurrence) -> int | None:
        """Return the port that a name occurrence means, or None if it means the whole node.

        A bare name means port 0 in a served signature, and the node anywhere else.
        """
        is_served = occurrence.part.kind is PartKind.SIGNATURE and occurrence.part.name in self.state.signatures.served
        return 0 if is_served and occurrence.port is None else occurrence.port

    def refusal(self, problem: str, *nodes: str, advice: Advice | None = None) -> MutationError:
        """Return the error to raise for an edit that cannot be made."""
        return MutationError(Fault("ill_formed", problem, nodes, self.name, advice=advice))

    def warn(self, kind: str, problem: str, *nodes: str, advice: Advice | None = None) -> None:
        """Add a warning that the mutation issues when it ends, unless this edit fails."""
        self._workspace.warnings.append(warning(kind, problem, *nodes, function=self.name, advice=advice))

    def drop_other_meta_graphs(self, builder: DeltaBuilder, reason: str) -> None:
        """Have a builder drop the file's other meta graphs, if it has any, and warn that they went for this reason."""
        if self.state.meta_graph.other_meta_graphs:
            builder.write(self.state.meta_graph.without_other_meta_graphs())
            self.warn("meta_graphs_dropped", f"the file's other meta graphs {reason}, and were dropped")

    def replace_warning(self, kind: str, subject: str, problem: str | None) -> None:
        """Withdraw the warnings that earlier edits have added about one thing, and add another unless it is None."""
        warnings = self._workspace.warnings
        warnings[:] = [fault for fault in warnings if (fault.kind, fault.subject) != (kind, subject)]
        if problem:
            warnings.append(Fault(kind, problem, severity="warning", subject=subject))

    def refuse_if_checked(self, kind: str, problem: str, *nodes: str, advice: Advice | None = None) -> None:
        """Note that this edit leaves the model wrong. A checked commit is then refused, and an unchecked one warns."""
        self._workspace.warnings.append(Fault(kind, problem, nodes, self.name, advice=advice))
