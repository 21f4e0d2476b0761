"""`Variable` and `Variables`: reading a model's variables."""

import os
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gstore.analysis.bounds import whole_number
from gstore.analysis.statistics import Histogram, Statistics, histogram, statistics
from gstore.api.tables import TEXT, Column, Table
from gstore.core import elements
from gstore.core.errors import FormatError
from gstore.core.values import DType
from gstore.formats import numpy_files
from gstore.tf.state import State, ValueRead
from gstore.tf.variables.discovery import ModelVariable
from gstore.tf.variables.values import stored_key

_MOST_BINS = 10_000


class Variable:
    """One variable of a model. Get one from `View.variables`.

    `name`, `dtype` and `shape` describe it. `size` is its number of elements, or None if the shape is not fully known.
    `trainable` is None if the file does not say. `key` is its key in the checkpoint, and `nodes` names its handles in
    the main graph.

    These fields read no values. `numpy.asarray(variable)` reads this variable's values and no others, and converts them
    as it does those of a `Tensor`.
    """

    def __init__(self, state: State, variable: ModelVariable) -> None:
        self._state = state
        self._variable = variable
        self.name = variable.name
        self.key = variable.key
        self.dtype = variable.dtype
        self.shape = variable.shape
        self.trainable = variable.trainable
        self.nodes = variable.nodes
        self.size = variable.elements

    @property
    def nbytes(self) -> int | None:
        """The number of bytes that the values take when stored once in a checkpoint, or None if that is not known."""
        if self.key and self.key in self._state.checkpoint:
            return self._state.checkpoint[self.key].size
        has_fixed_width = self.dtype in elements.LAYOUTS and self.dtype != DType.STRING
        if self.size is None or not has_fixed_width:
            return None
        return self.size * np.dtype(elements.LAYOUTS[self.dtype].stored).itemsize

    def numpy(self) -> NDArray[Any]:
        """Read the variable's values as an array. Unlike `numpy.asarray`, this keeps bfloat16 as bfloat16."""
        return self._state.checkpoint.read(self._key_to_read())

    def _key_to_read(self) -> str:
        """Return the checkpoint key that has the values, and tell an open mutation that they are being read."""
        key = stored_key(self._state.checkpoint, self._variable)
        if note_read := self._state.stored.note_read:
            note_read(ValueRead(self.name))
        return key

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        values = self.numpy()
        return np.asarray(elements.widened(values) if self.dtype == DType.BFLOAT16 else values, dtype)

    def statistics(self) -> Statistics:
        """Return statistics of the values, such as their range and mean.

        Only a few megabytes of values are in memory at a time.
        """
        return statistics(self._state.checkpoint.blocks(self._key_to_read()))

    def histogram(self, bins: int = 40) -> Histogram:
        """Count the finite values in `bins` bins of equal width, and return the Histogram.

        There may be from 1 to 10,000 bins. Only a few megabytes of values are in memory at a time.
        """
        bins = whole_number(bins, "bins")
        if not 1 <= bins <= _MOST_BINS:
            raise FormatError.of("bad_number", f"bins must be from 1 to {_MOST_BINS:,}, not {bins}")
        extremes = self.statistics()
        blocks = self._state.checkpoint.blocks(self._key_to_read())
        return histogram(blocks, extremes.min, extremes.max, bins)

    @property
    def _identity(self) -> tuple[object, str]:
        """The key that identifies this variable and its revision, for equality and hashing."""
        return self._state.stored.identity, self.name

    def __eq__(self, other: object) -> bool:
        return self._identity == other._identity if isinstance(other, Variable) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._identity)

    def __repr__(self) -> str:
        return f"<Variable {self.name!r} {self.dtype}{self.shape}>"


class Variables(Mapping[str, Variable], Table):
    """A model's variables, as a mapping of names to `Variable` objects.

    In TensorFlow 2, a variable has its own name if no other has it, and otherwise its path among the model's objects,
    such as "layers/0/kernel". In TensorFlow 1 it has its node's name. A lookup also accepts the name of a handle node,
    or any key of the checkpoint, such as that of a mutable table's contents.

    A partitioned variable is one variable here, and so are the two copies that Keras before 3.16 writes of each weight.
    A variable that the saver leaves out is not listed. Without a checkpoint the variables are still listed, but reading
    one raises NotFoundError.
    """

    def __init__(self, state: State) -> None:
        self._state = state

    def __getitem__(self, name: str) -> Variable:
        return Variable(self._state, self._state.variables.require(name))

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self._state.variables.find(name) is not None

    def __iter__(self) -> Iterator[str]:
        return iter(self._state.variables)

    def __len__(self) -> int:
        return len(self._state.variables)

    def __repr__(self) -> str:
        return f"<Variables {list(self)}>"

    def _table_columns(self, most_rows: int | None) -> list[Column]:
        variables = list(islice(self.values(), most_rows))
        return [
            Column.from_attribute("name", variables, TEXT),
            Column("dtype", [str(variable.dtype) for variable in variables], TEXT),
            Column.from_attribute("shape", variables, "object"),
            Column.from_attribute("size", variables, "Int64"),
            Column.from_attribute("nbytes", variables, "Int64"),
            Column.from_attribute("trainable", variables, "boolean"),
            Column.from_attribute("key", variables, TEXT, is_shown=False),
        ]

    def export(self, path: str | os.PathLike[str], names: Iterable[str] | None = None) -> None:
        """Write the values of variables to a .npz file, or of one variable to a .npy file.

        `names` selects the variables, by default all. The file is written whole or not at all. It can hold only NumPy's
        own types, so bfloat16 and float8 become float32, and a string that ends in a NUL is refused.
        """
        if names is None:
            names = self
        elif isinstance(names, str):
            names = [names]
        chosen = [self[name] for name in names]
        numpy_files.write(path, {variable.name: variable.numpy for variable in chosen})
