"""A graph's functions: their headers, and which of them are in use."""

from collections.abc import Callable, Collection, Iterable, Iterator

import numpy as np

from gstore import proto
from gstore.core import attr_sets, parts, wire
from gstore.core.arrays import Mask
from gstore.core.attr_sets import ReadBlob
from gstore.core.columns import Columns
from gstore.core.delta import PartWrites
from gstore.core.reader import GraphReader
from gstore.tf.meta_graph import MetaGraph

# A body has a stand-in for each result, named by one of these and the result's name.
RESULT_PREFIX = "return:"
CONTROL_RESULT_PREFIX = "return:^"


class Library(Collection[str]):
    """The functions' names. A header is a FunctionDef without its nodes and results, which are its body."""

    def __init__(self, reader: GraphReader) -> None:
        self._reader = reader

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self.version(name) is not None

    def __iter__(self) -> Iterator[str]:
        return iter(self._reader.functions())

    def __len__(self) -> int:
        return len(self._reader.functions())

    def version(self, name: str) -> str | None:
        """Changes whenever the function's header does. None if there is no such function."""
        return self._reader.digest(parts.FUNCTION + name)

    def signature(self, name: str) -> proto.OpDef | None:
        """The function as an op. The message is shared, and must not be changed."""
        if name not in self:
            return None
        return self._reader.decoded(parts.FUNCTION + name, proto.FunctionDef.FromString).signature

    def header(self, name: str) -> proto.FunctionDef:
        """A copy, to change and give to `with_header`."""
        return proto.FunctionDef.FromString(self._reader.part(parts.FUNCTION + name) or b"")

    def with_header(self, header: proto.FunctionDef) -> PartWrites:
        return {parts.FUNCTION + header.signature.name: wire.canonical(header)}

    def without_header(self, name: str) -> PartWrites:
        return {parts.FUNCTION + name: None, parts.ORDER + name: None}

    def listed(self) -> list[str]:
        """The names in the library's own list."""
        return [function.signature.name for function in self._listing().function]

    def listing(self, names: Iterable[str]) -> PartWrites:
        """Add functions to the library's own list, which gives their order in an export."""
        library = self._listing()
        listed = {function.signature.name for function in library.function}
        for name in names:
            if name not in listed:
                library.function.add().signature.name = name
        return {parts.LIBRARY: wire.canonical(library)}

    def listing_only(self, names: Collection[str]) -> PartWrites:
        return self.unlisting(set(self).difference(names)) if names else {parts.LIBRARY: b""}

    def unlisting(self, names: Collection[str]) -> PartWrites:
        """Take functions out of the library's own list, with the entries that give them gradients."""
        library = self._listing()
        for at in reversed(range(len(library.function))):
            if library.function[at].signature.name in names:
                del library.function[at]
        for at in reversed(range(len(library.gradient))):
            if library.gradient[at].function_name in names:
                del library.gradient[at]
        return {parts.LIBRARY: wire.canonical(library)}

    def named_by_parts(self) -> set[str]:
        """The functions that are kept for a loader, whether or not a node calls them."""
        meta_graph = MetaGraph(self._reader)
        gradients = {each.gradient_func for each in self._listing().registered_gradients}
        return {*gradients, *meta_graph.function_aliases, *meta_graph.object_graph.concrete_functions}

    def named_by_nodes(self, columns: Columns, among: Mask | None = None) -> set[str]:
        """The functions that some nodes name, as their op or in an attribute."""
        if not self._reader.digest(parts.LIBRARY) and not self:
            return set()
        nodes = np.arange(len(columns)) if among is None else among
        found = set(columns.ops.take(nodes).compact().values)
        for attrs in columns.attrs.take(nodes).compact().values:
            found |= _possible_functions(_values(attrs, self._reader.blob))
        return {name for name in found if name in self}

    def reached_from(self, roots: Iterable[str]) -> set[str]:
        """These functions, their gradients, and all that they call."""
        gradients = self._reader.decoded(parts.LIBRARY, _gradients)

        def named_by(name: str) -> Iterator[str]:
            yield from self.named_by_nodes(self._reader.body(name).columns())
            yield from _possible_functions(self.header(name).attr.values())
            if name in gradients:
                yield gradients[name]

        return self._closure(roots, named_by)

    def called_from(self, roots: Iterable[str]) -> set[str]:
        """The functions among `roots`, and all that running them can run."""

        def run_by(name: str) -> Iterator[str]:
            columns = self._reader.body(name).columns()
            yield from columns.ops.compact().values
            for attrs in columns.attrs.compact().values:
                yield from functions_called("", attrs, self._reader.blob)

        return self._closure(roots, run_by)

    def _closure(self, roots: Iterable[str], successors: Callable[[str], Iterable[str]]) -> set[str]:
        """The functions among `roots`, their successors, and so on. Names that are no function's are passed over."""
        reached: set[str] = set()
        pending = list(roots)
        while pending:
            name = pending.pop()
            if name not in reached and name in self:
                reached.add(name)
                pending += successors(name)
        return reached

    def _listing(self) -> proto.FunctionDefLibrary:
        return proto.FunctionDefLibrary.FromString(self._reader.part(parts.LIBRARY) or b"")


def _gradients(listing: bytes) -> dict[str, str]:
    return {each.function_name: each.gradient_func for each in proto.FunctionDefLibrary.FromString(listing).gradient}


def functions_called(op: str, attrs: bytes, read_blob: ReadBlob) -> set[str]:
    """What a node runs: its op, which may be a function, and those in its attributes, such as an If's branches."""
    return {op} | _called(_nested(_values(attrs, read_blob)))


def _values(attrs: bytes, read_blob: ReadBlob) -> list[proto.AttrValue]:
    return [attr_sets.without_weights(value, read_blob) for value in attr_sets.decode(attrs).values.values()]


def _nested(values: Iterable[proto.AttrValue]) -> list[proto.AttrValue]:
    """These values, and the attributes of the functions that they refer to, at any depth."""
    found = list(values)
    for value in found:
        for call in (value.func, *value.list.func):
            found += call.attr.values()
    return found


def _called(values: list[proto.AttrValue]) -> set[str]:
    return {call.name for value in values for call in (value.func, *value.list.func) if call.name}


def _possible_functions(values: Iterable[proto.AttrValue]) -> set[str]:
    """Plain strings count too: `forward_function_name` is one."""
    nested = _nested(values)
    return _called(nested) | {value.s.decode(errors="replace") for value in nested}
