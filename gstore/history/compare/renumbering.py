"""Recognising the keys of a signature that Keras has given other numbers."""

from collections import defaultdict
from collections.abc import Iterable

from gstore.history.compare.canonical_nodes import stem


def renumbered_keys(old: Iterable[str], new: Iterable[str]) -> dict[str, str]:
    """Return the new key of each input or output whose number has changed. Keras counts up, so the order stays.

    >>> renumbered_keys(["input_9", "input_10", "mask"], ["input_10", "input_11", "mask"])
    {'input_9': 'input_10', 'input_10': 'input_11'}
    """
    old_groups, new_groups = _by_stem(old), _by_stem(new)
    found: dict[str, str] = {}
    for key, before in old_groups.items():
        after = new_groups[key]
        if before != after and len(before) == len(after):
            found |= zip(before, after, strict=True)
    return found


def _by_stem(keys: Iterable[str]) -> dict[str, list[str]]:
    """Return the keys that differ only in their numbers, in the order of those."""
    groups = defaultdict(list)
    for key in sorted(keys, key=lambda key: (len(key), key)):
        groups[stem(key)].append(key)
    return groups
