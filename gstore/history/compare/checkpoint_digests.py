"""What a checkpoint holds, as digests that can be compared."""

from gstore.history.compare.canonical_nodes import stem
from gstore.tf.checkpoint.errors import suppress_unreadable
from gstore.tf.state import State
from gstore.tf.variables.discovery import ModelVariable

_SEED = "seed_generator_state"


def tensor_digest(state: State, key: str) -> str:
    """Return the digest of a checkpoint's tensor, or "" if the tensor is absent, damaged or unknown."""

    def digest() -> str:
        """Compute the digest that the state then caches."""
        with suppress_unreadable():
            if key in state.checkpoint:
                return state.checkpoint.digest(key)
        return ""

    return state.stored.cached(("tensor digest", key), digest)


def stored_values(state: State, variable: ModelVariable) -> frozenset[str]:
    """Return the digests of a variable's tensors. There is one, unless the checkpoint has copies that differ."""
    return frozenset(tensor_digest(state, key) for key in variable.keys)


def stored_slices(state: State, variable: ModelVariable) -> list[str | None]:
    """Return the `digest_of_slices` of each of a variable's tensors, or nothing if one cannot be read."""
    checkpoint = state.checkpoint
    with suppress_unreadable():
        return [checkpoint.digest_of_slices(key) if key in checkpoint else None for key in variable.keys]
    return []


def significant_values(state: State, variable: ModelVariable) -> frozenset[str]:
    """Return a variable's `stored_values`, or none for a random seed, which is no help in matching two exports."""
    return frozenset() if is_seed(variable) else stored_values(state, variable)


def is_seed(variable: ModelVariable) -> bool:
    """Return whether a variable is the state of a Keras layer's random numbers."""
    _, _, own_name = variable.name.rpartition("/")
    return stem(own_name) == _SEED and not variable.is_weight
