"""What a checkpoint holds, as digests that can be compared."""

from gstore.core.errors import FormatError
from gstore.history.compare.canonical_nodes import stem
from gstore.tf.state import State
from gstore.tf.variables.discovery import ModelVariable

_SEED = "seed_generator_state"


def tensor_digest(state: State, key: str) -> str:
    """Empty for a tensor that is absent or damaged."""

    def digest() -> str:
        try:
            return state.checkpoint.digest(key) if key in state.checkpoint else ""
        except FormatError:
            return ""

    return state.stored.cached(("tensor digest", key), digest)


def stored_values(state: State, variable: ModelVariable) -> frozenset[str]:
    """One digest, unless the variable has copies that differ."""
    return frozenset(tensor_digest(state, key) for key in variable.keys)


def values_of(state: State, variable: ModelVariable) -> frozenset[str]:
    """As `stored_values`, without what is drawn anew for each export."""
    return frozenset() if is_seed(variable) else stored_values(state, variable)


def is_seed(variable: ModelVariable) -> bool:
    """Whether it is the state of a Keras layer's random numbers."""
    _, _, own_name = variable.name.rpartition("/")
    return stem(own_name) == _SEED and not variable.is_weight
