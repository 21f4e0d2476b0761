"""A file taken apart into bodies and parts, ready to be stored."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import google_crc32c

from gstore import proto
from gstore.core import limits, parts, wire
from gstore.core.blobs import Blobs
from gstore.core.columns import Columns
from gstore.core.errors import FAULTS_SHOWN, Advice, Fault, FormatError, listed
from gstore.core.in_memory import GraphInMemory
from gstore.core.reader import GraphReader
from gstore.core.reporting import printable, warning
from gstore.core.rows import MAIN, Reference
from gstore.formats import folders, functions, messages
from gstore.formats.copies import Copies
from gstore.formats.folders import Folder
from gstore.formats.nodes import Body, read_body
from gstore.formats.repairs import Repair
from gstore.formats.scan import take_nodes
from gstore.proto import exact
from gstore.tf import references
from gstore.tf.checkpoint import damage, layout
from gstore.tf.ops.registry import CustomOps
from gstore.tf.state import Identity, State

_SINGLE_FIELD_PARTS = {"saver_def": parts.SAVER, "asset_file_def": parts.ASSETS, "object_graph_def": parts.OBJECT_GRAPH}
_KEYED_PARTS = {"signature_def": parts.SIGNATURE, "collection_def": parts.COLLECTION}
_EXTRA_FILES_SHOWN = 100
_SERVE = "serve"


class MetaGraphChoice(NamedTuple):
    """Which of a SavedModel's meta graphs to take apart, by its tags."""

    required: Collection[str] | None = None
    preferred: Collection[str] = ()  # taken if the file has it, and none is required


@dataclass
class Model:
    """The bodies, parts and blobs that a file holds. The bodies are already repaired, and `repairs` says how."""

    bodies: dict[str, Columns] = field(default_factory=dict)
    parts: dict[str, str] = field(default_factory=dict)  # each part's digest, by key
    blobs: Blobs = field(default_factory=Blobs)
    repairs: list[Repair] = field(default_factory=list)
    origin: dict[str, Any] = field(default_factory=dict)  # the format, paths and version that were read, for the log
    covers_signatures: bool = False
    was_given_checkpoint: bool = False
    folder: Folder | None = None  # where a SavedModel's other files were looked for
    extra_files: list[str] = field(default_factory=list)  # files that are kept, though they are not TensorFlow's
    left_out: list[str] = field(default_factory=list)  # names at the top of the folder that were not loaded
    file_warnings: list[Fault] = field(default_factory=list)  # to be issued once the model is stored
    may_repair: bool = False
    copies: Copies = field(default_factory=Copies)  # what was fetched or unpacked, which the blobs still read

    def __post_init__(self) -> None:
        self.blobs.owner = self.copies

    @property
    def faults(self) -> list[Fault]:
        """The faults that the file had before its repairs."""
        return [repair.fault for repair in self.repairs]

    @property
    def is_saved_model_without_folder(self) -> bool:
        """Whether this is a SavedModel that was read without its variables, assets and other files."""
        return parts.SAVED_MODEL in self.parts and self.folder is None

    def reader(self) -> GraphReader:
        """Return a reader of the model, which is not yet in any store."""
        return GraphInMemory(self.bodies, self.parts, self.blobs, lambda body: self.references().get(body, ()))

    def state(self, ops: CustomOps, name: str = "the file") -> State:
        """Return the model as a state that is in no store. `name` is for messages."""
        return State(self.reader(), ops, Identity.unique(name))

    def references(self) -> dict[str, list[Reference]]:
        """Return, for each body, the node names that colocations and parts refer to."""
        return references.index(self.bodies, self.parts, self.blobs.read)

    def covers_part(self, key: str) -> bool:
        """Return whether the source could have held this part, so that its absence means that there is none.

        A GraphDef has no place for signatures, and a SavedModel that came without its folder has none for variables.
        """
        if key.startswith(parts.SIGNATURE):
            return self.covers_signatures
        if key == parts.META_GRAPH or parts.is_fragment(key):
            return parts.META_GRAPH in self.parts
        if key == parts.SAVED_MODEL:
            return parts.SAVED_MODEL in self.parts
        if key == parts.FINGERPRINTED:
            return self.covers_part(parts.FINGERPRINT)
        if key.startswith(parts.TENSOR):
            return self.covers_part(layout.file_key(layout.INDEX_SUFFIX))
        if layout.is_file(key) and self.was_given_checkpoint:
            return True
        if key.startswith(parts.FILE):
            return self.folder is not None and self.folder.covers(key.removeprefix(parts.FILE))
        return key != parts.RULES

    def default_message(self, verb: str) -> str:
        """Return the default log message: the verb, and the file's name or else the format."""
        if "file" not in self.origin:
            return f"{verb} a {self.origin['format']}"
        name = Path(self.origin["file"]).absolute().name
        version = f", version {self.origin['version']}" if "version" in self.origin else ""
        return f"{verb} {printable(name)}{version}"

    def log_edit(self, verb: str) -> dict[str, object]:
        """Return the edit that records this load or update in the log, with its origin, repairs and files."""
        edit: dict[str, object] = {"do": verb, **self.origin}
        if self.repairs:
            edit["repairs"] = [repair.for_log() for repair in self.repairs]
        if self.extra_files:
            edit["extra_files"] = self.extra_files
        if self.left_out:
            edit["left_out"] = self.left_out
        return edit

    def repair_warnings(self) -> list[Fault]:
        """Return a warning for each of the first repairs, and one that counts the rest."""
        warnings = [repair.as_warning() for repair in self.repairs[:FAULTS_SHOWN]]
        not_shown = len(self.repairs) - len(warnings)
        if not_shown:
            warnings.append(warning("repairs", f"the log lists {not_shown:,} more repairs"))
        return warnings

    def part(self, key: str) -> bytes | None:
        """Return a part's content, or None if the model lacks the part."""
        return self.blobs.read(self.parts[key]) if key in self.parts else None

    def add_part(self, key: str, content: bytes | Path) -> None:
        """Add a part whose content is these bytes or this file."""
        self.parts[limits.checked_text(key, "key")] = self.blobs.add(content)

    def add_saved_model(self, data: wire.Buffer, choice: MetaGraphChoice) -> None:
        """Add a serialised SavedModel, taking apart the chosen meta graph.

        The other meta graphs are kept whole.
        """
        meta_graphs, rest = wire.take(data, messages.SAVED_MODEL_META_GRAPHS)
        index = _chosen_index(meta_graphs, choice)
        chosen = meta_graphs.pop(index)
        proto.SavedModel.FromString(rest)  # raises if it is damaged
        segments = [b"%d\n" % index, rest]
        for other in meta_graphs:
            canonical = wire.canonical(_parse_meta_graph(bytes(other)))
            segments.append(wire.delimited(messages.SAVED_MODEL_META_GRAPHS, canonical))
        self.add_part(parts.SAVED_MODEL, b"".join(segments))
        self.add_meta_graph(chosen)

    def add_meta_graph(self, data: wire.Buffer) -> None:
        """Add a serialised MetaGraphDef: its graph, its fields that can name nodes, and the rest as one part."""
        graphs, rest = wire.take(data, messages.META_GRAPH_GRAPH)
        self.add_graph(b"".join(graphs))
        meta_graph = _parse_meta_graph(rest)
        self.add_fragments(meta_graph)
        for name in (*_SINGLE_FIELD_PARTS, *_KEYED_PARTS):
            meta_graph.ClearField(name)
        self.add_part(parts.META_GRAPH, wire.canonical(meta_graph))

    def add_fragments(self, meta_graph: proto.MetaGraphDef) -> None:
        """Add the signatures and the other fields that can name nodes."""
        self.covers_signatures = True
        for key, fragment in _fragments(meta_graph):
            self.add_part(key, wire.canonical(fragment))

    def add_graph(self, data: bytes) -> None:
        """Add a serialised GraphDef: its nodes and functions as bodies, and its other fields as parts."""
        nodes, rest = take_nodes(data, messages.GRAPH_NODES)
        libraries, rest = wire.take(rest, messages.GRAPH_LIBRARY)
        self._add_body(MAIN, read_body(MAIN, nodes, self.blobs))
        if libraries:
            self._add_library(b"".join(libraries))
        remainder = proto.GraphDef.FromString(rest)
        if remainder.HasField("debug_info"):
            self.add_part(parts.DEBUG_INFO, wire.canonical(remainder.debug_info))
            remainder.ClearField("debug_info")
        self.add_part(parts.GRAPH, wire.canonical(remainder))

    def add_side_files(self, folder: Folder) -> None:
        """Add the files beside saved_model.pb as parts, with a warning of any that are not TensorFlow's."""
        self.folder = folder
        files = folder.side_files()
        for relative, content in files.items():
            self.add_part(parts.FILE + relative, content)
        self.extra_files = list(filter(folders.is_extra_file, files))
        if self.extra_files:
            self.file_warnings.append(_extra_files_warning(self.extra_files))

    def add_checkpoint(self, files: Mapping[str, Path]) -> None:
        """Add the files of a meta graph's checkpoint, which are given by the endings of their names."""
        self.was_given_checkpoint = True
        for suffix, file in files.items():
            self.add_part(layout.file_key(suffix), file)

    def checkpoint_damage(self, prefix: str) -> list[Fault]:
        """Return the faults of the checkpoint's files. The messages name the files by `prefix`."""

        def crc_of(digest: str) -> int:
            """Return the CRC-32C of a blob. That of a file was computed when the file was added."""
            content = self.blobs[digest]
            return google_crc32c.value(content) if isinstance(content, bytes) else content.crc

        return damage.find(self.reader(), crc_of, prefix)

    def _add_body(self, name: str, body: Body) -> None:
        """Add a body, and the repairs that it needed."""
        self.bodies[name] = body.columns
        self.repairs += body.repairs

    def _add_library(self, data: bytes) -> None:
        """Add each function of a serialised library as a body and a part. Of two with one name, the first is kept."""
        definitions, rest = wire.take(data, messages.LIBRARY_FUNCTIONS)
        library = proto.FunctionDefLibrary.FromString(rest)
        seen: dict[str, memoryview] = {}
        split_functions = []
        for definition in definitions:
            split_function = functions.split(definition)
            name = split_function.name
            if not name:
                raise FormatError.of("bad_file", "a function in the library has no name")
            if name not in seen:
                seen[name] = definition
                split_functions.append(split_function)
                self.add_part(parts.FUNCTION + name, wire.canonical(split_function.header))
            elif not _same_function(seen[name], definition):
                fault = Fault("duplicate_name", f"two different functions are named {name!r}", (name,))
                self.repairs.append(Repair(fault, "kept the first"))
                continue
            library.function.add().signature.name = name
        for name, body in zip(seen, functions.to_bodies(split_functions, self.blobs), strict=True):
            self._add_body(name, body)
        self.add_part(parts.LIBRARY, wire.canonical(library))


def _extra_files_warning(files: list[str]) -> Fault:
    """Return the warning that files which are not TensorFlow's were stored with the graph."""
    top_first = sorted(files, key=lambda relative: relative.count("/"))  # so that a large folder crowds out no others
    names = listed(top_first, _EXTRA_FILES_SHOWN)
    problem = f"these files are not TensorFlow's, and go with the graph into every push and export: {names}"
    return warning("extra_files", problem, advice=Advice("move any that are private out of the model's folder"))


def _same_function(first: memoryview, second: memoryview) -> bool:
    """Return whether two serialised FunctionDefs are equal as messages."""
    return proto.FunctionDef.FromString(bytes(first)) == proto.FunctionDef.FromString(bytes(second))


def _parse_meta_graph(data: bytes) -> proto.MetaGraphDef:
    """Parse a MetaGraphDef so that serialising it again keeps every bit of its floats."""
    message: proto.MetaGraphDef = exact.message_type("MetaGraphDef").FromString(data)
    return message


def _fragments(meta_graph: proto.MetaGraphDef) -> Iterator[tuple[str, proto.MetaGraphDef]]:
    """Yield the part key and a MetaGraphDef of its own for each field or map entry that can name nodes.

    Each is stored as a separate part, so that a rename rewrites little.
    """
    message_type = type(meta_graph)
    for descriptor, value in meta_graph.ListFields():
        name = descriptor.name
        if name in _SINGLE_FIELD_PARTS:
            yield _SINGLE_FIELD_PARTS[name], message_type(**{name: value})
        elif name in _KEYED_PARTS:
            for key in value:
                one_entry = {key: value[key]}
                yield _KEYED_PARTS[name] + key, message_type(**{name: one_entry})


def _chosen_index(meta_graphs: list[memoryview], choice: MetaGraphChoice) -> int:
    """Return the position of the chosen meta graph. Without a choice, it is the one that serves, or else the first."""
    if not meta_graphs:
        raise FormatError.of("not_a_graph", "the SavedModel holds no meta graph")
    available = [_tags_of(meta_graph) for meta_graph in meta_graphs]
    tags = choice.required
    if tags is None:
        serving = [each for each in available if _SERVE in each]
        by_preference = [set(choice.preferred), {_SERVE}, *serving]
        return next((available.index(each) for each in by_preference if each and each in available), 0)
    if set(tags) not in available:
        choices = listed(",".join(sorted(each)) for each in available)
        raise FormatError.of("no_meta_graph", f"no meta graph has the tags {','.join(tags)!r}; the file has {choices}")
    return available.index(set(tags))


def _tags_of(meta_graph: memoryview) -> set[str]:
    """Return a serialised meta graph's tags, without parsing its graph."""
    infos, _ = wire.take(meta_graph, messages.META_GRAPH_INFO)
    return set(proto.MetaGraphDef.MetaInfoDef.FromString(b"".join(infos)).tags)
