"""What stops a model from loading or serving though its graph is sound: its signatures, and the files beside it."""

from collections.abc import Iterator, Mapping

import numpy as np

from gstore import proto
from gstore.analysis.reach import reached_mask
from gstore.core import inputs
from gstore.core.arrays import Mask
from gstore.core.errors import Advice, Fault
from gstore.core.reporting import warning
from gstore.core.rows import MAIN, NodeRow
from gstore.core.values import DType
from gstore.tf import assets, saved_model, signatures
from gstore.tf.absent_weights import absent_weight_faults
from gstore.tf.state import State

NEEDS_FEEDING = frozenset({"Placeholder", "PlaceholderV2"})
_FEED_OR_GIVE_A_VALUE = Advice("make it an input of the signature, or give the graph a value for it")
_FETCH_AN_IDENTITY = Advice("make an Identity of that tensor the output")


def signature_findings(state: State) -> Iterator[Fault]:
    """Yield the findings about each served signature: unfed placeholders, absent or fed outputs, wrong types."""
    yield from unfed_placeholder_findings(state)
    yield from signature_tensor_findings(state)


def signature_tensor_findings(state: State) -> Iterator[Fault]:
    """Yield the findings about the tensors that the served signatures name. This reads no other nodes."""
    for key in state.signatures.served:
        signature = state.signatures[key]
        yield from _type_mismatches(state, key, signature)
        yield from _fed_outputs(key, signature)


def unfed_placeholder_findings(state: State) -> Iterator[Fault]:
    """Yield a finding for each placeholder that a served signature or a loader needs, and does not feed."""
    for key in state.signatures.served:
        subject = f"signature {key!r}"
        for row in unfed_placeholders(state, state.signatures[key]):
            problem = f"{subject} needs the placeholder {row.name!r}, which is not among its inputs"
            yield Fault("unfed_placeholder", problem, (row.name,), advice=_FEED_OR_GIVE_A_VALUE, subject=subject)
    if state.signatures.served and state.meta_graph.is_saved_model:
        for row in unfed_placeholders(state, _loading_signature(state)):
            problem = f"loading the model needs the placeholder {row.name!r}, which no loader feeds"
            yield Fault("unfed_placeholder", problem, (row.name,), subject="loading")


def _loading_signature(state: State) -> proto.SignatureDef:
    """Return what a loader does as a signature: it feeds the checkpoint's path, and runs the restore and init ops."""
    saver = state.meta_graph.saver
    run = filter(None, [saver.restore_op_name, saved_model.init_op(state)])
    path = proto.TensorInfo(name=saver.filename_tensor_name)
    return proto.SignatureDef(inputs={"path": path}, outputs={name: proto.TensorInfo(name=name) for name in run})


def unfed_placeholders(state: State, signature: proto.SignatureDef) -> list[NodeRow]:
    """Return the placeholders that a signature's outputs need, and that neither a client nor a loader feeds."""
    columns = state.body(MAIN).columns()
    return columns.rows(np.flatnonzero(needed_by(state, signature) & columns.is_op(NEEDS_FEEDING)))


def needed_by(state: State, signature: proto.SignatureDef) -> Mask:
    """Return the mask of the main graph's nodes that a signature's outputs need, without the nodes that are fed."""
    columns = state.body(MAIN).columns()
    fed = _tensors(signature.inputs)
    fetched = _tensors(signature.outputs)
    fed += [inputs.parse(asset.tensor_info.name) for asset in assets.listed(state.stored)]  # loaders feed these
    positions = columns.positions({read.src for read in fed + fetched})
    fed = [read for read in fed if read.src in positions]

    is_fed = np.zeros(len(columns.edges), bool)
    for read in fed:
        is_fed |= (columns.edges.src == positions[read.src]) & (columns.edges.output_index == read.output_index)
    outputs = [positions[read.src] for read in fetched if read.src in positions]
    is_needed = reached_mask(columns, outputs, upstream=True, followed=~is_fed)
    is_needed[[positions[read.src] for read in fed]] = False
    return is_needed


def fed_and_fetched(signature: proto.SignatureDef) -> list[inputs.Input]:
    """Return the tensors that are both an input and an output of a signature."""
    return sorted(set(_tensors(signature.inputs)) & set(_tensors(signature.outputs)))


def _tensors(infos: Mapping[str, proto.TensorInfo]) -> list[inputs.Input]:
    """Return the main graph's tensors behind a signature's inputs, or behind its outputs."""
    return [read for info in infos.values() for read in signatures.tensors_of(info)]


def _fed_outputs(key: str, signature: proto.SignatureDef) -> Iterator[Fault]:
    """Yield a finding for each tensor that a signature both feeds and fetches. Only Python's session allows that."""
    subject = f"signature {key!r}"
    for read in fed_and_fetched(signature):
        problem = f"{subject} both feeds and fetches {read.tensor_name!r}, which TensorFlow Serving refuses"
        yield Fault("fed_and_fetched", problem, (read.src,), advice=_FETCH_AN_IDENTITY, subject=subject)


def _type_mismatches(state: State, key: str, signature: proto.SignatureDef) -> Iterator[Fault]:
    """Yield a finding for each input or output of a signature that names a tensor of another type, or none."""
    ports = state.ports(MAIN)
    for side, infos in (("input", signature.inputs), ("output", signature.outputs)):
        for name in sorted(infos):
            subject = f"{side} {name!r} of signature {key!r}"
            for info in signatures.dense_infos(infos[name]):
                read = inputs.parse(info.name)
                row = state.body(MAIN).node(read.src)
                if row is None or not info.dtype:  # then it names a node, and not a tensor
                    continue
                actual = ports.dtype(row, read)
                declared = DType(info.dtype)
                if not ports.exists(row, read):
                    problem = f"{subject} is {info.name!r}, but that {row.op} has no such output"
                    yield Fault("bad_output_index", problem, (row.name,), subject=subject)
                elif actual is not None and actual.base != declared.base:
                    problem = f"{subject} is declared as {declared}, but {info.name!r} is {actual}"
                    yield Fault("type_mismatch", problem, (row.name,), subject=subject)


def file_findings(state: State) -> Iterator[Fault]:
    """Yield the findings about absent assets and absent weight files."""
    yield from missing_assets(state)
    yield from absent_weight_faults(state)


def missing_assets(state: State) -> Iterator[Fault]:
    """Yield a finding for each asset whose file is absent. It is only a warning if no node reads the asset."""
    for asset in assets.missing(state):
        node = inputs.parse(asset.tensor_info.name).src
        path = assets.path_of(asset)
        problem = f"the model's asset {path!r} is absent"
        subject = f"asset {path!r}"
        if assets.is_read(state, asset):
            yield Fault("missing_asset", problem, (node,), subject=subject)
        else:
            yield warning("missing_asset", f"{problem}, though nothing reads it", node, subject=subject)
