"""A graph's functions: their headers, and which of them are in use."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import lru_cache
from typing import TYPE_CHECKING

from gstore import proto
from gstore.core import attr_sets, parts, wire
from gstore.core.attr_sets import Large, ReadBlob
from gstore.core.delta import PartWrites
from gstore.core.reader import GraphReader
from gstore.core.system.lazy import np
from gstore.core.traversal import reachable
from gstore.tf.meta_graph import MetaGraph

if TYPE_CHECKING:
    from gstore.core.arrays import Index
    from gstore.core.columns import Columns

# A body has a stand-in for each result, named by one of these and the result's name.
RESULT_PREFIX = "return:"
CONTROL_RESULT_PREFIX = "return:^"
GRADIENT_ATTR = "_gradient_op_type"  # on the IdentityN that `tf.custom_gradient` leaves

_TENSOR_TAG = b"\x42"  # what an AttrValue that holds a tensor starts with


class Library(Collection[str]):
    """A graph's function library, as a collection of the functions' names.

    A function is stored as a header and a body. The header is its FunctionDef without nodes and results. The library's
    own part lists the functions in the order in which they are exported, and holds their gradients.
    """

    def __init__(self, reader: GraphReader) -> None:
        self._reader = reader

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self.version(name) is not None

    def __iter__(self) -> Iterator[str]:
        return iter(self._reader.functions())

    def __len__(self) -> int:
        return len(self._reader.functions())

    def version(self, name: str) -> str | None:
        """Return the digest of a function's header, or None if there is no such function."""
        return self._reader.digest(parts.FUNCTION + name)

    def signature(self, name: str) -> proto.OpDef | None:
        """Return a function's OpDef, or None if there is no such function. It is shared, and must not be changed."""
        if name not in self:
            return None
        return self._reader.decoded(parts.FUNCTION + name, proto.FunctionDef.FromString).signature

    def header(self, name: str) -> proto.FunctionDef:
        """Return a copy of a function's header, to change and give to `with_header`."""
        return proto.FunctionDef.FromString(self._reader.part(parts.FUNCTION + name) or b"")

    def with_header(self, header: proto.FunctionDef) -> PartWrites:
        """Return the part writes that add or replace a function's header."""
        return {parts.FUNCTION + header.signature.name: wire.canonical(header)}

    def without_header(self, name: str) -> PartWrites:
        """Return the part writes that remove a function's header and its stored order."""
        return {parts.FUNCTION + name: None, parts.ORDER + name: None}

    def listed(self) -> list[str]:
        """Return the function names in the library's own list, in the order of an export."""
        return [function.signature.name for function in self._own_part().function]

    def with_listed(self, names: Iterable[str]) -> PartWrites:
        """Return the part writes that append functions to the library's own list, unless they are in it."""
        library = self._own_part()
        listed = {function.signature.name for function in library.function}
        for name in names:
            if name not in listed:
                library.function.add().signature.name = name
        return {parts.LIBRARY: wire.canonical(library)}

    def with_only_listed(self, names: Collection[str]) -> PartWrites:
        """Return the part writes that keep only these functions in the library's own list.

        No names empty the whole part.
        """
        if not names:
            return {parts.LIBRARY: b""}
        return self.without_listed(set(self).difference(names))

    def without_listed(self, names: Collection[str]) -> PartWrites:
        """Return the part writes that take functions out of the library's own list, with their gradient entries."""
        library = self._own_part()
        for at in reversed(range(len(library.function))):
            if library.function[at].signature.name in names:
                del library.function[at]
        for at in reversed(range(len(library.gradient))):
            if library.gradient[at].function_name in names:
                del library.gradient[at]
        return {parts.LIBRARY: wire.canonical(library)}

    def has_gradient(self, name: str) -> bool:
        """Return whether the library names a gradient function for a function."""
        return name in self._reader.decoded(parts.LIBRARY, _gradients)

    def custom_gradients(self) -> dict[str, str]:
        """Return the function of each custom gradient, by the name that nodes give it in `GRADIENT_ATTR`."""
        return {each.registered_op_type: each.gradient_func for each in self._own_part().registered_gradients}

    def named_by_parts(self) -> set[str]:
        """Return the functions that a loader needs whether or not a node calls them.

        These are the registered gradients, the functions with aliases, and the functions of the object graph.
        """
        meta_graph = MetaGraph(self._reader)
        gradients = {each.gradient_func for each in self._own_part().registered_gradients}
        return {*gradients, *meta_graph.function_aliases, *meta_graph.object_graph.concrete_functions}

    def named_by_nodes(self, columns: Columns, among: Index | None = None) -> set[str]:
        """Return the functions that nodes name, as their op or in an attribute.

        `among` selects the nodes to look at.
        """
        if not self._reader.digest(parts.LIBRARY) and not self:
            return set()
        nodes = np.arange(len(columns)) if among is None else among
        found = set(columns.ops.take(nodes).compact().values)
        for attrs in columns.attrs.take(nodes).compact().values:
            found.update(*map(_possible_functions_in, _values(attrs, self._reader.blob)))
        return {name for name in found if name in self}

    def reached_from(self, roots: Iterable[str]) -> set[str]:
        """Return the functions among `roots`, and all that they need through calls, attributes and gradients."""
        gradients = self._reader.decoded(parts.LIBRARY, _gradients)

        def named_by(name: str) -> Iterator[str]:
            """Yield the names that a function's nodes, header and gradient entry refer to."""
            yield from self.named_by_nodes(self._reader.body(name).columns())
            yield from _possible_functions(self.header(name).attr.values())
            if name in gradients:
                yield gradients[name]

        return self._closure(roots, named_by)

    def called_from(self, roots: Iterable[str]) -> set[str]:
        """Return the functions among `roots`, and all the functions that running them can run."""

        def run_by(name: str) -> Iterator[str]:
            """Yield the ops of a function's nodes, and the functions that their attributes refer to."""
            columns = self._reader.body(name).columns()
            yield from columns.ops.compact().values
            for attrs in columns.attrs.compact().values:
                yield from functions_called("", attrs, self._reader.blob)

        return self._closure(roots, run_by)

    def _closure(self, roots: Iterable[str], successors: Callable[[str], Iterable[str]]) -> set[str]:
        """Return the functions among `roots`, their successors, and so on. Names that are not functions are skipped."""
        reached = reachable(roots, lambda name: successors(name) if name in self else ())
        return {name for name in reached if name in self}

    def _own_part(self) -> proto.FunctionDefLibrary:
        """Return a copy of the library's own part, in which each function has only its name."""
        return proto.FunctionDefLibrary.FromString(self._reader.part(parts.LIBRARY) or b"")


def _gradients(data: bytes) -> dict[str, str]:
    """Return the name of each function's gradient function, from the bytes of the library's own part."""
    return {each.function_name: each.gradient_func for each in proto.FunctionDefLibrary.FromString(data).gradient}


def functions_called(op: str, attrs: bytes, read_blob: ReadBlob) -> set[str]:
    """Return what a node runs: its op, which may be a function, and the functions that its attributes refer to."""
    return {op}.union(*map(_referenced_names_in, _values(attrs, read_blob)))


def _values(attrs: bytes, read_blob: ReadBlob) -> Iterator[bytes]:
    """Yield the serialised values in an attribute set, apart from tensors, which name no function."""
    for value in attr_sets.values_of(attrs).values():
        start = value.stub if isinstance(value, Large) else value
        if not start.startswith(_TENSOR_TAG):
            yield attr_sets.value_bytes(value, read_blob)


def _nested(values: Iterable[proto.AttrValue]) -> list[proto.AttrValue]:
    """Return these values, and the attributes of the function references in them, at any depth."""
    found = list(values)
    for value in found:
        for call in attr_sets.named_functions(value):
            found += call.attr.values()
    return found


def _referenced_names(values: list[proto.AttrValue]) -> set[str]:
    """Return the names of the functions that these values refer to directly."""
    return {call.name for value in values for call in attr_sets.named_functions(value) if call.name}


@lru_cache(maxsize=4096)
def _referenced_names_in(value: bytes) -> frozenset[str]:
    """Return the functions that a serialised value refers to, at any depth. Most values come again and again."""
    return frozenset(_referenced_names(_nested([proto.AttrValue.FromString(value)])))


@lru_cache(maxsize=4096)
def _possible_functions_in(value: bytes) -> frozenset[str]:
    """Return every name in a serialised value that could be a function's."""
    return frozenset(_possible_functions([proto.AttrValue.FromString(value)]))


def _possible_functions(values: Iterable[proto.AttrValue]) -> set[str]:
    """Return every name in these values that could be a function's.

    Strings count, since `forward_function_name` is one.
    """
    nested = _nested(values)
    return _referenced_names(nested) | {value.s.decode(errors="replace") for value in nested}
