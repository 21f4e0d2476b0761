"""Looking a model's variables up, by whatever a user may call one."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from gstore import proto
from gstore.core import parts
from gstore.core.errors import FormatError, not_found
from gstore.core.reader import GraphReader
from gstore.tf.checkpoint import layout
from gstore.tf.checkpoint.tensors import Checkpoint
from gstore.tf.collections import VARIABLES
from gstore.tf.variables.discovery import ModelVariable, discover

_DECIDING_PARTS = (
    parts.SAVER,
    parts.OBJECT_GRAPH,
    layout.file_key(layout.INDEX_SUFFIX),
    *(parts.COLLECTION + name for name in VARIABLES),
)


class _Found(NamedTuple):
    version: object  # of all that they were found from
    by_name: dict[str, ModelVariable]
    by_key: dict[str, ModelVariable]
    by_handle: dict[str, ModelVariable]


class ModelVariables(Mapping[str, ModelVariable]):
    """The saved variables by name, in the model's order. They are found on first use, and again after an edit.

    One that no saver restores, such as a local variable, is not listed, but `of_handle` and `find` give it.
    """

    def __init__(self, reader: GraphReader, checkpoint: Callable[[], Checkpoint]) -> None:
        self._reader = reader
        self._checkpoint = checkpoint
        self._last = _Found(None, {}, {}, {})

    def __getitem__(self, name: str) -> ModelVariable:
        return self._completed(self._found.by_name[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._found.by_name)

    def __len__(self) -> int:
        return len(self._found.by_name)

    def of_handle(self, node: str) -> ModelVariable | None:
        """The variable that a node of the main graph is a handle to, or to a slice of."""
        variable = self._found.by_handle.get(node)
        return variable and self._completed(variable)

    def of_key(self, key: str) -> ModelVariable | None:
        variable = self._found.by_key.get(key)
        return variable and self._completed(variable)

    def find(self, given: str) -> ModelVariable | None:
        """By name, or else by key, or else by handle. A tensor that no variable owns stands as one under its key."""
        return self.get(given) or self.of_key(given) or self.mere_tensor(given) or self.of_handle(given)

    def require(self, given: str) -> ModelVariable:
        variable = self.find(given)
        if variable is None:
            raise not_found("variable", given, [*self._checkpoint(), *self._found.by_handle, *self])
        return variable

    def mere_tensor(self, key: str) -> ModelVariable | None:
        """A tensor of the checkpoint, as if it were a variable."""
        checkpoint = self._checkpoint()
        if key not in checkpoint:
            return None
        return ModelVariable(key, (key,), checkpoint[key].dtype, checkpoint[key].shape, trainable=None, nodes=())

    def _completed(self, variable: ModelVariable) -> ModelVariable:
        """Where the graph leaves a shape open, the checkpoint has it."""
        if variable.elements is None and variable.key and variable.key in self._checkpoint():
            return variable._replace(shape=self._checkpoint()[variable.key].shape)
        return variable

    @property
    def _found(self) -> _Found:
        version = (self._reader.node_changes, *map(self._reader.digest, _DECIDING_PARTS))
        if self._last.version != version:
            variables = discover(self._reader, self._saved_objects())
            self._last = _Found(
                version,
                by_name={variable.name: variable for variable in variables if variable.keys},
                by_key={key: variable for variable in variables for key in variable.keys},
                by_handle={node: variable for variable in variables for node in variable.nodes},
            )
        return self._last

    def _saved_objects(self) -> proto.TrackableObjectGraph | None:
        try:
            saved = self._checkpoint().object_graph()
        except FormatError:  # which `check` reports
            return None
        return saved if saved.nodes else None
