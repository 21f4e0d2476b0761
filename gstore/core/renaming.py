"""New names for some functions. TensorFlow numbers its functions anew at every export, and their rows stay put."""

import json
from collections.abc import Mapping


class Renaming:
    """A one-to-one map of all names, of which only a few move.

    A name that is taken over goes to one that was given up, so the body of a function that is gone still has a name.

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
        return self.moves.get(name, name)

    def old(self, name: str) -> str:
        return self._old.get(name, name)

    def inverted(self) -> "Renaming":
        return Renaming(self._old)

    def then(self, later: "Renaming") -> "Renaming":
        return Renaming({name: later.new(self.new(name)) for name in self.moves | later.moves})

    def encode(self) -> bytes:
        return json.dumps(self._given, sort_keys=True).encode()

    @staticmethod
    def decode(data: bytes) -> "Renaming":
        return Renaming(json.loads(data)) if data else NO_RENAMING


NO_RENAMING = Renaming({})
