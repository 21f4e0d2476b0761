"""Looking up a model's variables by name, checkpoint key or handle node."""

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
    """The discovered variables, indexed three ways."""

    version: object  # changes with any node or part that the variables were found from
    by_name: dict[str, ModelVariable]
    by_key: dict[str, ModelVariable]
    by_handle: dict[str, ModelVariable]


class ModelVariables(Mapping[str, ModelVariable]):
    """The saved variables by name, in the model's order. They are discovered on first use, and again after an edit.

    A variable that no saver restores, such as a local one, is not listed, but `of_handle` and `find` return it.
    """

    def __init__(self, reader: GraphReader, checkpoint: Callable[[], Checkpoint]) -> None:
        self._reader = reader
        self._checkpoint = checkpoint
        self._last = _Found(None, {}, {}, {})
        self._checked_generation: int | None = None

    def __getitem__(self, name: str) -> ModelVariable:
        return self._completed(self._found.by_name[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._found.by_name)

    def __len__(self) -> int:
        return len(self._found.by_name)

    def of_handle(self, node: str) -> ModelVariable | None:
        """Return the variable for which a node of the main graph is a handle, or a slice's handle, or else None."""
        variable = self._found.by_handle.get(node)
        return variable and self._completed(variable)

    def of_key(self, key: str) -> ModelVariable | None:
        """Return the variable that is stored under a checkpoint key, or None."""
        variable = self._found.by_key.get(key)
        return variable and self._completed(variable)

    def find(self, given: str) -> ModelVariable | None:
        """Return the variable with this name, or else this key, or else this handle, or None.

        A tensor of the checkpoint that no variable owns counts as a variable named by its key.
        """
        return self.get(given) or self.of_key(given) or self.tensor_as_variable(given) or self.of_handle(given)

    def require(self, given: str) -> ModelVariable:
        """Return the variable that `find` gives. Raises NotFoundError, with a suggestion, if there is none."""
        variable = self.find(given)
        if variable is None:
            raise not_found("variable", given, [*self._checkpoint(), *self._found.by_handle, *self])
        return variable

    def tensor_as_variable(self, key: str) -> ModelVariable | None:
        """Return a tensor of the checkpoint as if it were a variable, or None if there is no such key."""
        checkpoint = self._checkpoint()
        if key not in checkpoint:
            return None
        return ModelVariable(key, (key,), checkpoint[key].dtype, checkpoint[key].shape, trainable=None, nodes=())

    def _completed(self, variable: ModelVariable) -> ModelVariable:
        """Return the variable with the checkpoint's shape, if the graph leaves its shape partly unknown."""
        if variable.elements is None and variable.key and variable.key in self._checkpoint():
            return variable._replace(shape=self._checkpoint()[variable.key].shape)
        return variable

    @property
    def _found(self) -> _Found:
        """The variables, which are discovered again if a node or a part that decides them has changed."""
        if self._checked_generation == self._reader.generation:
            return self._last
        version = (self._reader.node_changes, *map(self._reader.digest, _DECIDING_PARTS))
        if self._last.version != version:
            variables = discover(self._reader, self._saved_objects())
            self._last = _Found(
                version,
                by_name={variable.name: variable for variable in variables if variable.keys},
                by_key={key: variable for variable in variables for key in variable.keys},
                by_handle={node: variable for variable in variables for node in variable.nodes},
            )
        self._checked_generation = self._reader.generation
        return self._last

    def _saved_objects(self) -> proto.TrackableObjectGraph | None:
        """Return the checkpoint's record of the objects, or None if it is absent or damaged."""
        try:
            saved = self._checkpoint().object_graph()
        except FormatError:  # `check` reports the damage
            return None
        return saved if saved.nodes else None
