"""Side effects: which nodes matter even if nothing reads their outputs. TensorFlow's `is_stateful` covers far more."""

from gstore.core.arrays import DictionaryColumn, Mask
from gstore.core.columns import Columns
from gstore.core.values import DType
from gstore.tf.library import functions_called
from gstore.tf.ops import families
from gstore.tf.state import State

READ = frozenset(
    {
        "ReadVariableOp",
        "ResourceGather",
        "ResourceGatherNd",
        "VariableShape",
        "VarIsInitializedOp",
        "IsVariableInitialized",
        "LookupTableFind",
        "LookupTableFindV2",
        "LookupTableSize",
        "LookupTableSizeV2",
        "LookupTableExport",
        "LookupTableExportV2",
    }
)
_RANDOM = frozenset(
    {"RandomUniform", "RandomUniformInt", "RandomStandardNormal", "TruncatedNormal", "RandomShuffle", "Multinomial"}
)
_HARMLESS = (
    READ | _RANDOM | families.VARIABLE | families.TABLE | families.CONTROL_FLOW | {"RefIdentity", "_Arg", "_Retval"}
)


class Effects:
    """Tells which nodes of a state have side effects. It caches its answers, so make a new one after an edit."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._by_op: dict[str, bool] = {}
        self._by_function: dict[str, bool] = {}

    def of(self, op: str, attrs: bytes) -> bool:
        """Return whether running a node may change or check something. An unknown op is assumed to."""
        if not self._runs_functions(op):
            return self._of_op(op)
        names = functions_called(op, attrs, self._state.reader.blob) - families.CALL - families.FUNCTIONAL
        return any(map(self._of_function, names))

    def touches_state(self, op: str, attrs: bytes) -> bool:
        """Return whether a node may be given a variable or a table. If it also has an effect, it may write to that."""
        inputs = self._state.ops.inputs(op, attrs)
        if inputs is None:
            return True
        types = [dtype for argument in inputs.arguments for dtype in argument.types]
        return any(dtype is None or dtype.is_ref or dtype == DType.RESOURCE for dtype in types)

    def _runs_functions(self, op: str) -> bool:
        """Return whether an op is a call, an If, a Case, a While, or itself a function of the library."""
        return op in families.CALL or op in families.FUNCTIONAL or op in self._state.library

    def _of_op(self, op: str) -> bool:
        """Return whether an op that runs no function may have a side effect."""
        if op not in self._by_op:
            definition = self._state.ops.get(op)
            # Version 1's Assign and its like are not marked as stateful.
            takes_reference = definition is not None and any(each.is_ref for each in definition.input_arg)
            self._by_op[op] = op not in _HARMLESS and (takes_reference or self._state.ops.may_have_effect(op))
        return self._by_op[op]

    def _of_function(self, name: str) -> bool:
        """Return whether a function, or any that it calls, has an op with a side effect.

        Any other name is taken as an op.
        """
        if name not in self._state.library:
            return self._of_op(name)
        if name not in self._by_function:
            bodies = map(self._state.body, self._state.library.called_from([name]))
            ops = {op for body in bodies for op in body.columns().ops.compact().values}
            self._by_function[name] = any(self._of_op(op) for op in ops if not self._runs_functions(op))
        return self._by_function[name]


def effects_mask(state: State, columns: Columns) -> Mask:
    """Mark the nodes that may change or check something when they run."""
    effects = Effects(state)
    kinds = DictionaryColumn.of(zip(columns.ops.tolist(), columns.attrs.tolist(), strict=True))
    return kinds.where(lambda kind: effects.of(*kind))
