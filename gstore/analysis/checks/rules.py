"""The rules that a graph's commits are held to, and their JSON form."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any

from gstore.analysis.patterns import syntax
from gstore.core import limits
from gstore.core.delta import PartWrites
from gstore.core.errors import FormatError, did_you_mean
from gstore.core.reader import GraphReader
from gstore.formats import sources, text
from gstore.tf.parts import RULES

_LISTS = ("deny_ops", "allow_ops", "deny", "keep_signatures")


@dataclass(frozen=True)
class Rules:
    """The rules that a graph's commits are held to. The object is false if there are none.

    - `deny_ops` refuses a node whose op fits one of these names, in which `*` stands for any text and `?` for one
      character.
    - `allow_ops` refuses a node whose op fits none of these names. None allows all ops.
    - `deny` refuses a match of one of these patterns, within one body.
    - `keep_signatures` refuses any change to the keys, types or shapes of these signatures, except that an output's
      shape may become better known.
    - `deny_nans` refuses a new NaN in a weight that a signature reads.
    """

    deny_ops: Sequence[str] = ()
    allow_ops: Sequence[str] | None = None  # None allows every op
    deny: Sequence[str] = ()  # patterns
    keep_signatures: Sequence[str] = ()  # whose keys, types and shapes must stay
    deny_nans: bool = False  # in the variables and constants that a signature reads

    def __post_init__(self) -> None:
        for field in _LISTS:
            given = getattr(self, field)
            allows_every_op = field == "allow_ops" and given is None
            if not allows_every_op:
                object.__setattr__(self, field, _checked_texts(field, given))
        if not isinstance(self.deny_nans, bool):
            raise FormatError.of("bad_rules", f"deny_nans must be true or false, not {self.deny_nans!r:.60}")
        for pattern in self.deny:
            syntax.parse(pattern)

    def __bool__(self) -> bool:
        return self != Rules()

    def __hash__(self) -> int:
        return hash(json.dumps(asdict(self)))

    @classmethod
    def read(cls, source: sources.Source) -> "Rules":
        """Read a JSON object with any of the fields, from a path, bytes or a binary file."""
        with sources.reading(source) as opened:
            try:
                return checked_rules(json.loads(opened.read(), object_pairs_hook=text.without_repeated_keys))
            except json.JSONDecodeError as error:
                raise text.not_json("bad_rules", error) from None
            except (ValueError, RecursionError) as error:
                raise FormatError.of("bad_rules", f"the rules cannot be read: {error}") from None


def _checked_texts(field: str, given: Any) -> list[str]:
    """Return a field's entries as a list without repeats. Raises if they are not texts within the limits."""
    listed = [given] if isinstance(given, str) else given
    is_collection = isinstance(listed, list | tuple | set | frozenset)
    if not is_collection or not all(isinstance(each, str) for each in listed):
        raise FormatError.of("bad_rules", f"{field} must be a list of texts, not {given!r:.60}")
    if len(listed) > limits.RULES:
        raise limits.exceeded(f"{field} has {len(listed):,} entries, and the limit is {limits.RULES:,}")
    texts = [limits.checked_text(each, f"entry of {field}", limits.PATTERN_BYTES) for each in listed]
    if field.endswith("_ops"):
        _check_op_names(field, texts)
    return sorted(texts) if isinstance(listed, set | frozenset) else list(dict.fromkeys(texts))


def _check_op_names(field: str, names: list[str]) -> None:
    """Raise FormatError if an entry cannot be the name of one op."""
    for name in names:
        if not name or any(character.isspace() or character in ",;()" for character in name):
            raise FormatError.of("bad_rules", f"no op is called {name!r:.60}; give each entry of {field} one name")


def checked_rules(given: Any) -> Rules:
    """Return validated Rules, made from other Rules or from their JSON form."""
    if isinstance(given, Rules):
        return Rules(**asdict(given))
    names = [field.name for field in fields(Rules)]
    if not isinstance(given, Mapping):
        raise FormatError.of("bad_rules", f"expected rules with any of {', '.join(names)}, not {given!r:.60}")
    for key in given:
        if key not in names:
            raise FormatError.of("bad_rules", f"there is no rule {key!r:.60}{did_you_mean(str(key), names)}")
    return Rules(**given)


def rules_of(reader: GraphReader) -> Rules:
    """Return the rules that a graph has stored, which may be empty."""
    return Rules(**json.loads(reader.part(RULES.key) or "{}"))


def as_json(rules: Rules) -> dict[str, Any]:
    """Return the rules as they are stored and logged. `deny_nans` is there only if it is set."""
    return {key: value for key, value in asdict(rules).items() if value is not False}


def rule_writes(rules: Rules) -> PartWrites:
    """Return the part writes that store these rules, or that remove the part if they are empty."""
    return {RULES.key: json.dumps(as_json(rules)).encode() if rules else None}
