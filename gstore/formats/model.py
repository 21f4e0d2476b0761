"""A file taken apart into bodies and parts, ready to be stored."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from gstore import limits, proto
from gstore.core import parts, wire
from gstore.core.blobs import Blobs
from gstore.core.columns import Columns
from gstore.core.in_memory import GraphInMemory
from gstore.core.reader import GraphReader
from gstore.core.rows import MAIN, Reference
from gstore.errors import FAULTS_SHOWN, Fault, FormatError, listed
from gstore.formats import functions
from gstore.formats.nodes import NodeList
from gstore.proto import exact
from gstore.reporting import printable, warning
from gstore.tf import references

(_Graph,) = wire.shallow_types(Graph={1: "repeated bytes node"})
GRAPH_FIELD = 2  # of a MetaGraphDef
META_GRAPH_FIELD = 2  # of a SavedModel
LIBRARY_FIELD, DEBUG_INFO_FIELD = 2, 5  # of a GraphDef
FUNCTION_FIELD = 1  # of a library
_SINGLE_FIELD_PARTS = {"saver_def": parts.SAVER, "asset_file_def": parts.ASSETS, "object_graph_def": parts.OBJECT_GRAPH}
_KEYED_PARTS = {"signature_def": parts.SIGNATURE, "collection_def": parts.COLLECTION}


@dataclass
class Model:
    """The bodies are already repaired: `faults` says what was wrong with the file, and `repairs` what was done."""

    bodies: dict[str, Columns] = field(default_factory=dict)
    parts: dict[str, str] = field(default_factory=dict)
    blobs: Blobs = field(default_factory=Blobs)
    faults: list[Fault] = field(default_factory=list)
    repairs: list[Fault] = field(default_factory=list)
    origin: dict[str, str] = field(default_factory=dict)  # for the log
    speaks_of_signatures: bool = False  # whether its form could hold any

    def reader(self) -> GraphReader:
        return GraphInMemory(self.bodies, self.parts, self.blobs.stream, lambda body: self.references().get(body, ()))

    def references(self) -> dict[str, list[Reference]]:
        """The names that colocations and parts hold, by the body that they are of."""
        return references.index(self.bodies, self.parts, self.blobs.read)

    def speaks_of(self, key: str) -> bool:
        """Whether this kind of file could hold a part. If it could not, it says nothing by lacking it."""
        if key.startswith(parts.SIGNATURE):
            return self.speaks_of_signatures
        if key == parts.META_GRAPH or parts.is_fragment(key):
            return parts.META_GRAPH in self.parts
        if key in (parts.SAVED_MODEL, parts.FINGERPRINTED) or key.startswith(parts.FILE):
            return parts.SAVED_MODEL in self.parts
        return True

    def title(self, verb: str) -> str:
        """A default message for the log."""
        source = Path(self.origin["file"]).absolute().name if "file" in self.origin else f"a {self.origin['format']}"
        return f"{verb} {printable(source)}"

    def log_edit(self, verb: str) -> dict[str, object]:
        repairs = [
            {"kind": each.kind, "nodes": each.nodes, "function": each.function, "message": each.message}
            for each in self.repairs
        ]
        return {"do": verb, **self.origin, **({"repairs": repairs} if repairs else {})}

    def repair_warnings(self) -> list[Fault]:
        if len(self.repairs) <= FAULTS_SHOWN:
            return self.repairs
        return [
            *self.repairs[:FAULTS_SHOWN],
            warning("repairs", f"the log lists {len(self.repairs) - FAULTS_SHOWN:,} more repairs"),
        ]

    def part(self, key: str) -> bytes | None:
        return self.blobs.read(self.parts[key]) if key in self.parts else None

    def add_part(self, key: str, content: bytes | Path) -> None:
        self.parts[limits.checked_text(key, "key")] = self.blobs.add(content)

    def add_saved_model(self, data: wire.Buffer, tags: Collection[str] | None) -> None:
        meta_graphs, rest = wire.take(data, META_GRAPH_FIELD)
        index = _choose(meta_graphs, tags)
        others = (wire.canonical(_meta_graph(bytes(m))) for m in meta_graphs if m is not meta_graphs[index])
        proto.SavedModel.FromString(rest)
        self.add_part(
            parts.SAVED_MODEL, b"".join([b"%d\n" % index, rest, *(wire.delimited(META_GRAPH_FIELD, m) for m in others)])
        )
        self.add_meta_graph(meta_graphs[index])

    def add_meta_graph(self, data: wire.Buffer) -> None:
        graphs, rest = wire.take(data, GRAPH_FIELD)
        self.add_graph(b"".join(graphs))
        self.speaks_of_signatures = True
        meta_graph = _meta_graph(rest)
        for key, fragment in fragments(meta_graph):
            self.add_part(key, wire.canonical(fragment))
        for name in (*_SINGLE_FIELD_PARTS, *_KEYED_PARTS):
            meta_graph.ClearField(name)
        self.add_part(parts.META_GRAPH, wire.canonical(meta_graph))

    def add_graph(self, data: bytes) -> None:
        graph, nodes = _Graph.FromString(data), NodeList(MAIN)
        nodes.read(graph.node)
        graph.ClearField("node")
        libraries, rest = wire.take(graph.SerializeToString(), LIBRARY_FIELD)
        del graph  # a second copy of the whole file
        self._add_body(nodes)
        if libraries:
            self._add_library(b"".join(libraries))
        remainder = proto.GraphDef.FromString(rest)
        if remainder.HasField("debug_info"):
            self.add_part(parts.DEBUG_INFO, wire.canonical(remainder.debug_info))
            remainder.ClearField("debug_info")
        self.add_part(parts.GRAPH, wire.canonical(remainder))

    def add_files(self, files: Mapping[str, bytes | Path]) -> None:
        for name, content in files.items():
            self.add_part(parts.FILE + name, content)

    def _add_body(self, nodes: NodeList) -> None:
        self.bodies[nodes.function] = nodes.to_table(self.blobs)
        self.faults += nodes.faults
        self.repairs += nodes.repairs

    def _add_library(self, data: bytes) -> None:
        definitions, rest = wire.take(data, FUNCTION_FIELD)
        library, first_of_name = proto.FunctionDefLibrary.FromString(rest), dict[str, memoryview]()
        for definition in definitions:
            header, serialised = functions.split(definition)
            name = header.signature.name
            if not name:
                raise FormatError.of("bad_file", "a function in the library has no name")
            first = first_of_name.setdefault(name, definition)
            if first is definition:
                self._add_body(functions.to_body(header, serialised))
                self.add_part(parts.FUNCTION + name, wire.canonical(header))
            elif proto.FunctionDef.FromString(bytes(first)) != proto.FunctionDef.FromString(bytes(definition)):
                problem = f"two different functions are named {name!r}"
                self.faults.append(Fault("duplicate_name", problem, (name,)))
                self.repairs.append(Fault("duplicate_name", f"{problem}; kept the first", (name,), severity="warning"))
                continue
            library.function.add().signature.name = name
        self.add_part(parts.LIBRARY, wire.canonical(library))


def _meta_graph(data: bytes) -> proto.MetaGraphDef:
    message: proto.MetaGraphDef = exact.message_type("MetaGraphDef").FromString(data)
    return message


def fragments(meta_graph: proto.MetaGraphDef) -> Iterator[tuple[str, proto.MetaGraphDef]]:
    """The pieces that can name nodes. Each is a part of its own, so that a rename rewrites little."""
    for described, value in meta_graph.ListFields():
        if described.name in _SINGLE_FIELD_PARTS:
            yield _SINGLE_FIELD_PARTS[described.name], type(meta_graph)(**{described.name: value})
        elif described.name in _KEYED_PARTS:
            for key in value:
                yield _KEYED_PARTS[described.name] + key, type(meta_graph)(**{described.name: {key: value[key]}})


def _choose(meta_graphs: list[memoryview], tags: Collection[str] | None) -> int:
    if not meta_graphs:
        raise FormatError.of("not_a_graph", "the SavedModel holds no meta graph")
    if tags is None:
        return 0
    infos = (proto.MetaGraphDef.MetaInfoDef.FromString(b"".join(wire.take(m, 1)[0])) for m in meta_graphs)
    available = [sorted(set(info.tags)) for info in infos]
    if sorted(set(tags)) not in available:
        choices = listed(",".join(each) for each in available)
        raise FormatError.of("no_meta_graph", f"no meta graph has the tags {','.join(tags)!r}; the file has {choices}")
    return available.index(sorted(set(tags)))
