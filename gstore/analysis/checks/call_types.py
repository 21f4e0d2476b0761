"""Finding the calls, branches and loops whose types are not those of the functions that they run."""

from collections.abc import Iterator, Sequence

from gstore import proto
from gstore.core import attr_sets
from gstore.core.values import DType
from gstore.tf.ops import families
from gstore.tf.ops.arguments import Attrs
from gstore.tf.ops.rules import Problem
from gstore.tf.state import State

_RUN_FUNCTIONS = families.CALL | families.FUNCTIONAL
_FUNCTION_KEYS = ("f", "then_branch", "else_branch", "branches", "cond", "body")


def call_problems(state: State, op: str, attrs: Attrs) -> Iterator[Problem]:
    """Yield a problem for each function that takes or returns other types than its caller passes or expects."""
    if op not in _RUN_FUNCTIONS:
        return
    passed_key, expected_key = ("T", "T") if op in families.WHILE else ("Tin", "Tout")
    for key in _FUNCTION_KEYS:
        for function in attr_sets.named_functions(attrs[key]) if key in attrs else ():
            signature = state.library.signature(function.name)
            if signature is None:
                continue
            yield from _differences(attrs, passed_key, signature.input_arg, f"{function.name!r} takes")
            if key != "cond":  # a loop's condition returns a truth value of any type
                yield from _differences(attrs, expected_key, signature.output_arg, f"{function.name!r} returns")


def _differences(attrs: Attrs, key: str, arguments: Sequence[proto.OpDef.ArgDef], what: str) -> Iterator[Problem]:
    """Yield a problem if the types in the attribute `key` are not those of a function's arguments or results."""
    is_template = any(not argument.type or argument.number_attr for argument in arguments)
    if key not in attrs or is_template:
        return
    listed = list(attrs[key].list.type)
    declared = [argument.type for argument in arguments]
    if listed != declared:
        yield Problem("type_mismatch", f"its {key} is {_text(listed)}, but {what} {_text(declared)}", subject=key)


def _text(types: Sequence[int]) -> str:
    """Return a list of types as text."""
    return f"[{', '.join(str(DType(each)) for each in types)}]"
