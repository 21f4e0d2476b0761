"""Renaming functions without moving their rows, since TensorFlow numbers its functions anew at every export."""

import json
from collections.abc import Mapping


class Renaming:
    """A permutation of all function names, of which only a few move.

    When a function takes over a name, that name's former owner gets a name that was given up. So the body of a function
    that is gone still has a name of its own.

    >>> renaming = Renaming({"a": "b", "b": "c"})
    >>> [renaming.new(name) for name in "abcd"], renaming.old("b")
    (['b', 'c', 'a', 'd'], 'a')
    """

    def __init__(self, new_names: Mapping[str, str]) -> None:
        self._given = {old: new for old, new in new_names.items() if old != new}
        self.moves = dict(self._given)
        for given_up in self._given.keys() - self._given.values():
            taken_over = given_up
            while taken_over in self._given:
                taken_over = self._given[taken_over]
            self.moves[taken_over] = given_up
        self._old = {new: old for old, new in self.moves.items()}

    def __bool__(self) -> bool:
        return bool(self.moves)

    def new(self, name: str) -> str:
        """Return the name that `name` becomes."""
        return self.moves.get(name, name)

    def old(self, name: str) -> str:
        """Return the name that becomes `name`."""
        return self._old.get(name, name)

    def inverted(self) -> "Renaming":
        """Return the renaming that undoes this one."""
        return Renaming(self._old)

    def then(self, later: "Renaming") -> "Renaming":
        """Return this renaming followed by `later`, as one."""
        return Renaming({name: later.new(self.new(name)) for name in self.moves | later.moves})

    def encode(self) -> bytes:
        """Return the renaming as JSON, which is how a part stores it."""
        return json.dumps(self._given, sort_keys=True).encode()

    @staticmethod
    def decode(data: bytes) -> "Renaming":
        """Read a renaming that `encode` wrote. Empty bytes rename nothing."""
        return Renaming(json.loads(data)) if data else NO_RENAMING


NO_RENAMING = Renaming({})
