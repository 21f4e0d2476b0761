"""Finding nodes by name, op, device and attributes."""

import fnmatch
import numbers
import re
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from itertools import compress, islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gstore.core import attr_sets, attr_values, constants
from gstore.core.arrays import Mask, ints, pick
from gstore.core.blobs import Blobs
from gstore.core.columns import positions_in_graph_order
from gstore.core.errors import Advice, Fault, FormatError, listed
from gstore.core.names import NodeNames
from gstore.core.reporting import warning
from gstore.core.rows import MAIN, NodeRow, StandIn
from gstore.core.spans import Spans
from gstore.core.summaries import summarise
from gstore.tf.state import State

_WILDCARD = re.compile(r"[*?]")
_FUNCTIONS_NAMED = 2
_PARTS_WORTH_A_SCAN = 4
_NAMES_PER_STEP = 1000


class Query(NamedTuple):
    """The arguments of `View.find`."""

    name: str | None = None
    op: str | None = None
    device: str | None = None
    attrs: Mapping[str, Any] = {}
    ignore_case: bool = False
    with_stand_ins: bool = True


def matcher(pattern: str | None, ignore_case: bool = False) -> Callable[[str], object]:
    """Return a test of whether a text fits a wildcard pattern. Every text fits None.

    `*` stands for any text, slashes included, and `?` for one character.

    >>> [name for name in ("a/b/c", "a[0]", "A/b") if matcher("a/*")(name) or matcher("a[?]")(name)]
    ['a/b/c', 'a[0]']
    """
    if pattern is None:
        return lambda _: True
    escaped = pattern.replace("[", "[[]")  # to fnmatch, a bracket would open a set of characters
    return re.compile(fnmatch.translate(escaped), re.IGNORECASE if ignore_case else re.NOFLAG).match


def find(state: State, body: str, query: Query, most: int | None = None) -> list[NodeRow]:
    """Return the nodes that fit a query, in graph order, and no more than `most`.

    A name's fixed start uses an index, and an exact op a scan in the engine. Any other search reads the whole body.
    """
    name, op, device, attrs, ignore_case, with_stand_ins = query
    reader = state.body(body)
    prefix, *_ = _WILDCARD.split(name or "")
    exact_ops = None if op is None or _WILDCARD.search(op) else [op]
    name_fits = matcher(name, ignore_case)
    op_fits = cache(matcher(op, ignore_case))
    device_fits = cache(matcher(device, ignore_case))
    attr_tests = [AttrTest(state, key, value) for key, value in attrs.items()]

    engine_can_narrow = bool(prefix or exact_ops) and not ignore_case
    if engine_can_narrow:
        rows = reader.named([prefix]) if prefix == name else reader.search(prefix, exact_ops)
        rows = [row for row in rows if name_fits(row.name) and op_fits(row.op) and device_fits(row.device)]
        rows = [row for row in rows if with_stand_ins or not row.stand_in]
        ids = ints(row.id for row in rows)
        rows = pick(rows, positions_in_graph_order(ids, state.reader.order(body)))
    else:
        columns = reader.columns()
        wanted = columns.ops.where(op_fits) & columns.devices.where(device_fits)
        if not with_stand_ins:
            wanted &= columns.stand_ins == StandIn.NO
        if name is not None:
            wanted &= _may_fit(columns.name_column.spans(), name, ignore_case)
        for test in attr_tests:
            if not any(map(test.default_passes, columns.ops.values)):
                wanted &= columns.attrs.where(test.may_have_key)
        limit = None if attr_tests else most  # the attribute tests may yet drop rows
        positions: NDArray[Any] = np.flatnonzero(wanted)
        if name is not None:
            fitting = _fitting(columns.name_column, positions, name_fits)
            positions = ints(islice(fitting, limit and min(limit, len(positions))))
        rows = columns.rows(positions[:limit])

    for test in attr_tests:
        passes = cache(test.passes)
        rows = [row for row in rows if passes(row.op, row.attrs)]
    return rows[:most]


def hint(state: State, body: str, query: Query, any_found: bool) -> Fault | None:
    """Return a warning that functions hold matches which a search of the main graph left out, or None if they do not.

    Without it, an answer about the main graph could be taken for one about the whole model.
    """
    functions = state.library if body == MAIN else ()
    counts = {name: len(find(state, name, query._replace(with_stand_ins=False))) for name in functions}
    holders = [name for name, count in counts.items() if count]
    if not holders:
        return None
    if state.stored is state:
        place = "in the main graph"
        advice = Advice(
            "pass all_functions=True, or search view.flatten() for what a signature runs",
            "give --all-functions, or -s KEY for what a signature runs",
        )
    else:
        place = "outside the bodies of If, Case and While"
        advice = Advice("pass all_functions=True", "give --all-functions")
    start = "there are more matches" if any_found else f"no node {place} matches, but there are matches"
    message = f"{start} in functions: {sum(counts.values()):,} in {listed(holders, _FUNCTIONS_NAMED)}"
    return warning("matches_in_functions", message, advice=advice)


def _may_fit(names: Spans, pattern: str, ignore_case: bool) -> Mask:
    """Mark the names that have the first plain parts of a wildcard pattern, which is far quicker than matching each."""
    if ignore_case:
        if not (pattern.isascii() and names.data.isascii()):  # bytes know no other letters
            return np.ones(len(names.sizes), bool)
        names, pattern = names._replace(data=names.data.lower()), pattern.lower()
    parts = [part.encode(errors="surrogatepass") for part in _WILDCARD.split(pattern) if part]
    return names.containing_in_order(parts[:_PARTS_WORTH_A_SCAN])


def _fitting(names: NodeNames, positions: NDArray[Any], fits: Callable[[str], object]) -> Iterator[int]:
    """Yield those of the positions whose names pass a test. Names are decoded only as they are needed."""
    for start in range(0, len(positions), _NAMES_PER_STEP):
        batch = positions[start : start + _NAMES_PER_STEP]
        yield from compress(batch.tolist(), map(fits, names.at(batch)))


class AttrTest:
    """A test of whether one attribute has the wanted value.

    An absent attribute counts as its default. Text also matches a value as `gstore node` shows it.
    """

    def __init__(self, state: State, key: str, wanted: Any) -> None:
        self._ops = state.ops
        self._key = key
        self._encoded_key = key.encode(errors="replace")
        self._wanted = wanted
        self._sought = constants.ValueMatcher(wanted, state.reader.blob)
        self._forms_by_op: dict[str, list[attr_sets.Stored]] = {}

    def may_have_key(self, attrs: bytes) -> bool:
        """Return whether the key's bytes occur in encoded attributes. This is a quick filter that decodes nothing."""
        return self._encoded_key in attrs

    def default_passes(self, op: str) -> bool:
        """Return whether the op has a default for the attribute, and that is the wanted value."""
        default = self._ops.defaults(op).get(self._key)
        if default is None:
            return False
        return self._is_wanted(op, attr_sets.store(self._key, default, Blobs()))

    def passes(self, op: str, attrs: bytes) -> bool:
        """Return whether a node with this op and these attributes has the wanted value."""
        value = attr_sets.values_of(attrs).get(self._key)
        if value is None:
            return self.default_passes(op)
        return self._is_wanted(op, value)

    def _is_wanted(self, op: str, value: attr_sets.Stored) -> bool:
        """Return whether a stored value is the wanted one: as it is stored, as a tensor's content, or as text."""
        if op not in self._forms_by_op:
            self._forms_by_op[op] = self._stored_forms(op)
        if value in self._forms_by_op[op] or self._sought.matches(value):
            return True
        if not isinstance(self._wanted, str):
            return False
        shown = summarise(value).text
        return self._wanted in (shown, constants.small_value(value))

    def _stored_forms(self, op: str) -> list[attr_sets.Stored]:
        """Return the wanted value as it would be stored: as the kind that it looks like, and as the op declares."""
        forms = []
        problem = None
        for kind in {None, self._ops.declared_kind(op, self._key)}:
            try:
                value = attr_values.from_python(self._wanted, kind)
                forms.append(attr_sets.store(self._key, value, Blobs()))
            except (ValueError, TypeError, OverflowError) as error:
                problem = error
        may_equal_a_tensor = isinstance(self._wanted, list | tuple | numbers.Number)
        if not forms and not may_equal_a_tensor:
            raise FormatError.of("bad_attr", f"cannot search for attribute {self._key!r}: {problem}")
        return forms
