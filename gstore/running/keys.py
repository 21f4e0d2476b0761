"""Pairing the keys of two models' inputs and outputs."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from gstore.core.errors import Advice, NotFoundError, listed
from gstore.running.interface import Interface

_PAIR_THEM = Advice("pair them with keys={FIRST: SECOND}", "pair them with --key FIRST=SECOND")


class KeyPairs(NamedTuple):
    """The second model's key for each input and output of the first that it has."""

    inputs: dict[str, str]
    outputs: dict[str, str]


def check_keys(given: Mapping[str, str], a: Interface, b: Interface) -> None:
    """Raise NotFoundError if a pair that a user gave is not of two inputs or of two outputs."""
    for first, second in given.items():
        if not any(first in ours and second in theirs for ours, theirs in zip(a, b, strict=True)):
            known = [listed([*interface.inputs, *interface.outputs], 10) for interface in (a, b)]
            problem = f"{first!r} and {second!r} are no pair: the first model has {known[0]}, and the second {known[1]}"
            raise NotFoundError.of("no_key", problem)


def key_pairs(a: Interface, b: Interface, given: Mapping[str, str]) -> KeyPairs:
    """Pair keys by `given`, by name, and then if one is left on each side. Raise if several are left on both."""
    inputs = _named_pairs(a.inputs, b.inputs, given)
    outputs = _named_pairs(a.outputs, b.outputs, given)
    return KeyPairs(
        inputs | _last_pair("inputs", inputs, a.required, b.required),
        outputs | _last_pair("outputs", outputs, a.outputs, b.outputs),
    )


def _named_pairs(a: Collection[str], b: Collection[str], given: Mapping[str, str]) -> dict[str, str]:
    """Return the pairs that a user gave, and those of the other keys that both sides have."""
    chosen = {first: second for first, second in given.items() if first in a and second in b}
    return {key: key for key in a if key in b and key not in chosen.values()} | chosen


def _last_pair(what: str, pairs: dict[str, str], a: Collection[str], b: Collection[str]) -> dict[str, str]:
    """Pair the two keys that are left, if any are left on both sides."""
    first_left = [key for key in a if key not in pairs]
    second_left = [key for key in b if key not in pairs.values()]
    if not first_left or not second_left:
        return {}
    if len(first_left) > 1 or len(second_left) > 1:
        problem = f"the first model has the {what} {listed(first_left)}, and the second has {listed(second_left)}"
        raise NotFoundError.of("no_key", problem, advice=_PAIR_THEM)
    return {first_left[0]: second_left[0]}
