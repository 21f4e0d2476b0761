"""What a graph's saver restores: the checkpoint key of each handle node, found by following the assignments."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from gstore.core import attr_sets, inputs, limits, tensor
from gstore.core.attr_sets import ReadBlob
from gstore.core.errors import Error
from gstore.core.reader import BodyReader, GraphReader
from gstore.core.rows import MAIN, Edge, NodeRow, StandIn
from gstore.core.system.lazy import np
from gstore.core.values import DType, Shape
from gstore.tf.library import Library
from gstore.tf.meta_graph import MetaGraph
from gstore.tf.ops import families

_KEYS_INPUT = 1  # of a restoring op
_SLICES_INPUT = 2


class Restored(NamedTuple):
    """Where a handle's value comes from. `whole_shape` is that of the tensor, if the handle takes only a slice."""

    key: str
    whole_shape: Shape | None
    offsets: tuple[int, ...] = ()  # where the slice starts


class _Nodes:
    """Some nodes of one body, with their regular inputs."""

    def __init__(self, rows: list[NodeRow], edges: list[Edge]) -> None:
        self.rows = {row.name: row for row in sorted(rows)}
        self.inputs = {(edge.dst, edge.pos): edge.input for edge in edges if not edge.is_control}


class _CallInstance(NamedTuple):
    """The main graph, or a function as one node calls it."""

    nodes: _Nodes
    arguments: dict[str, int]  # their positions, by name
    call: "_Output | None"


class _Output(NamedTuple):
    """One output of a node, within one call instance."""

    instance: _CallInstance
    row: NodeRow
    port: int = 0


def restore_op(reader: GraphReader) -> str:
    """Return the name of the node that a loader runs to restore the variables, or "" if there is no saver."""
    return inputs.parse(MetaGraph(reader).saver.restore_op_name).src


def restored_handles(reader: GraphReader) -> dict[NodeRow, Restored]:
    """Return where the saver restores each handle of the main graph from.

    This reads the saver's nodes, and no others.
    """
    constants = _Constants(reader)
    found: dict[NodeRow, Restored] = {}
    for assignment in _run_by_saver(reader, families.ASSIGN):
        handle = _source(assignment, 0)
        value = _source(assignment, 1)
        is_top_level_handle = handle and handle.row.op in families.VARIABLE and handle.instance.call is None
        if not handle or not is_top_level_handle or not value or value.row.op not in families.RESTORE:
            continue
        key = constants.text(_source(value, _KEYS_INPUT), value.port)
        if key:
            slice_spec = constants.text(_source(value, _SLICES_INPUT), value.port)
            found[handle.row] = Restored(key, _whole_shape(slice_spec), _offsets(slice_spec))
    return found


def required_keys(reader: GraphReader) -> list[str]:
    """Return every key that the saver reads. Besides variables, these hold such things as the contents of tables."""
    constants = _Constants(reader)
    restores = _run_by_saver(reader, families.RESTORE)
    return list(dict.fromkeys(key for node in restores for key in constants.texts(_source(node, _KEYS_INPUT))))


def lists_its_keys(reader: GraphReader) -> bool:
    """Return whether `required_keys` is complete, which it is unless the saver computes a key."""
    constants = _Constants(reader)
    return all(constants.texts(_source(node, _KEYS_INPUT)) for node in _run_by_saver(reader, families.RESTORE))


def keys_read_by_main_graph(reader: GraphReader) -> set[str]:
    """Return the keys that any node of the main graph restores, such as those of a second saver."""
    constants = _Constants(reader)
    body = reader.body(MAIN)
    restores = body.search("", families.RESTORE)
    edges = body.fanins([row.id for row in restores], control=False)
    instance = _CallInstance(_Nodes(body.named({edge.src for edge in edges}), edges), {}, None)
    return {key for row in restores for key in constants.texts(_source(_Output(instance, row), _KEYS_INPUT))}


def callee(row: NodeRow) -> str:
    """Return the name of the function that a call runs. For any other node, return its op, which may be a function."""
    if row.op not in families.CALL:
        return row.op
    return attr_sets.peek(attr_sets.values_of(row.attrs).get("f")).func.name


def _run_by_saver(reader: GraphReader, ops: frozenset[str]) -> Iterator[_Output]:
    """Yield the nodes with these ops that restoring runs, in the main graph and in the functions that it calls."""
    signature_of = cache(Library(reader).signature)
    bodies: dict[str, _Nodes] = {}
    followed: set[tuple[str, int]] = set()  # each call is followed once, so that recursion ends
    pending = [(MAIN, _CallInstance(_upstream(reader.body(MAIN), restore_op(reader)), {}, None))]
    while pending:
        body, instance = pending.pop()
        for row in instance.nodes.rows.values():
            if row.op in ops:
                yield _Output(instance, row)
            function = signature_of(callee(row))
            if function is None or (body, row.id) in followed:
                continue
            followed.add((body, row.id))
            if function.name not in bodies:
                bodies[function.name] = _whole(reader.body(function.name))
            arguments = {argument.name: at for at, argument in enumerate(function.input_arg)}
            pending.append((function.name, _CallInstance(bodies[function.name], arguments, _Output(instance, row))))


def _whole(body: BodyReader) -> _Nodes:
    """Read all the nodes of a body, with their regular inputs."""
    columns = body.columns()
    return _Nodes(columns.rows(np.arange(len(columns))), columns.edge_rows(~columns.edges.is_control))


def _upstream(body: BodyReader, name: str) -> _Nodes:
    """Read a node and everything that it depends on, one level of inputs at a time."""
    rows: list[NodeRow] = []
    edges: list[Edge] = []
    seen = {name}
    level = {name}
    while level:
        found = body.named(level)
        into = body.inputs([row.id for row in found])
        rows += found
        edges += into
        level = {edge.src for edge in into} - seen
        seen |= level
    return _Nodes(rows, edges)


def _source(consumer: _Output, index: int) -> _Output | None:
    """Return the output that feeds a node's input, looking through identities and function arguments, or else None."""
    instance, row, _ = consumer
    passed: set[tuple[int, int, int]] = set()  # identities may form a cycle
    while (id(instance), row.id, index) not in passed:
        passed.add((id(instance), row.id, index))
        read = instance.nodes.inputs.get((row.id, index))
        if read is None or read.src not in instance.nodes.rows:
            return None
        row = instance.nodes.rows[read.src]
        if row.stand_in == StandIn.ARGUMENT and instance.call:
            index = instance.arguments.get(row.name.removeprefix(inputs.ARGUMENT_PREFIX), -1)
            instance, row, _ = instance.call
        elif row.op in families.IDENTITY:
            index = read.output_index
        else:
            return _Output(instance, row, read.output_index)
    return None


class _Constants:
    """A reader of string constants, which decodes each list of keys once, however many variables it names."""

    def __init__(self, reader: GraphReader) -> None:
        self._read_blob = reader.blob
        self._texts: dict[bytes, list[str]] = {}

    def texts(self, constant: _Output | None) -> list[str]:
        """Return the elements of a Const of strings. Any other node has none."""
        if constant is None or constant.row.op != "Const":
            return []
        attrs = constant.row.attrs
        if attrs not in self._texts:
            self._texts[attrs] = [text.decode(errors="replace") for text in constant_strings(attrs, self._read_blob)]
        return self._texts[attrs]

    def text(self, constant: _Output | None, index: int) -> str:
        """Return one element of a Const of strings, or "" if there is no such element."""
        texts = self.texts(constant)
        return texts[index] if index < len(texts) else ""


def constant_strings(attrs: bytes, read_blob: ReadBlob) -> list[bytes]:
    """Return the strings in a Const's attribute set, or none if its tensor is of another type or is malformed."""
    stored = attr_sets.values_of(attrs).get("value")
    if stored is None or attr_sets.peek(stored).tensor.dtype != DType.STRING:
        return []
    value = attr_sets.read(stored, read_blob)
    try:
        return list(tensor.leading_values(value.tensor, limits.CHECKPOINT_ENTRIES))
    except Error as error:
        if error.kind not in ("bad_tensor", "limit"):
            raise
        return []


def _whole_shape(slice_spec: str) -> Shape | None:
    """Return the whole tensor's shape from a slice spec, which lists its sizes and then the slice's extents, or None.

    >>> print(_whole_shape("29 5 15,14:0,5"), _whole_shape(""))
    [29,5] None
    """
    sizes = slice_spec.split()[:-1]
    try:
        return Shape(map(int, sizes)) if sizes else None
    except ValueError:
        return None


def _offsets(slice_spec: str) -> tuple[int, ...]:
    """Return where a slice starts on each axis. In a slice spec, an extent is "start,length", or a dash for everything.

    >>> _offsets("29 5 15,14:-"), _offsets("")
    ((15, 0), ())
    """
    extents = slice_spec.split()[-1].split(":") if slice_spec.strip() else []
    starts = [extent.partition(",")[0] for extent in extents]
    return tuple(int(start) if start.isdecimal() else 0 for start in starts)
