"""What a transformation is given."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import NamedTuple

from gstore.core import inputs
from gstore.core.errors import Advice, Fault, MutationError
from gstore.core.inputs import Input
from gstore.core.reporting import warning
from gstore.core.rows import MAIN, NodeRow
from gstore.core.values import DType
from gstore.edit.annotating import keep_annotations_true, keep_types_true
from gstore.edit.delta_builder import DeltaBuilder
from gstore.edit.workspace import Workspace
from gstore.tf import function_names
from gstore.tf.parts import PartKind
from gstore.tf.references import NameOccurrence


class BodyOutput(NamedTuple):
    """One tensor that a node gives. Where its op is unknown the type is None, and in a function so is the port."""

    row: NodeRow
    input: Input  # that reads it
    port: int | None
    dtype: DType | None


class EditContext:
    """One body of an open mutation. `state`, `body` and `ports` read it as of the last step that was applied."""

    def __init__(self, workspace: Workspace, name: str) -> None:
        self._workspace = workspace
        self.name = name
        self.is_function = name != MAIN
        self.state = workspace.state
        self.body = workspace.state.body(name)
        self.ports = workspace.state.ports(name)

    def within(self, body: str) -> "EditContext":
        """Another body of the same mutation."""
        return EditContext(self._workspace, body)

    def function(self, name: str) -> "EditContext":
        """As `within`, for a name that a user gave."""
        return self.within(function_names.resolve_body(self.state, name))

    def new_delta(self) -> DeltaBuilder:
        """Begin a change to this body."""
        return DeltaBuilder(self._workspace, self.name)

    def trusted_edit(self) -> AbstractContextManager[None]:
        """Steps applied inside are known to reach both loaders and to leave annotations true, so the commit does not
        look into them. What the mutation did before is settled first.
        """
        self.refresh_types_and_annotations()
        return self._workspace.dirty_nodes.trusted_edit()

    def note_imported(self, names: Iterable[str]) -> None:
        """Have the rules take these nodes for new ones, although they were added inside `trusted_edit`."""
        self._workspace.dirty_nodes.imported[self.name].update(row.id for row in self.require(names))

    def refresh_types_and_annotations(self) -> None:
        """As `keep_annotations_true`, and signatures follow the types of their tensors too."""
        keep_types_true(self._workspace)
        self.keep_annotations_true()

    def keep_annotations_true(self) -> None:
        """Do now what the commit would, for an edit whose result or whose user goes on to read shapes."""
        keep_annotations_true(self._workspace)

    def require(self, names: Iterable[str]) -> list[NodeRow]:
        """The nodes of these names, each once. Raises if one is not there."""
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
        """A signature for clients may write port 0 as a bare name. Elsewhere that means the node, and gives None."""
        is_served = occurrence.part.kind is PartKind.SIGNATURE and occurrence.part.name in self.state.signatures.served
        return 0 if is_served and occurrence.port is None else occurrence.port

    def refusal(self, problem: str, *nodes: str, advice: Advice | None = None) -> MutationError:
        """The error to raise for an edit that cannot be made."""
        return MutationError(Fault("ill_formed", problem, nodes, self.name, advice=advice))

    def warn(self, kind: str, problem: str, *nodes: str, advice: Advice | None = None) -> None:
        """Have the mutation warn when it ends, unless this edit fails."""
        self._workspace.warnings.append(warning(kind, problem, *nodes, function=self.name, advice=advice))
