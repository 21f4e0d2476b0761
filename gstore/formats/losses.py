"""Finding what an export would leave out, in order to refuse the export or to warn of the loss."""

import re

from gstore.core.errors import Advice, Fault, FormatError
from gstore.core.reporting import warning
from gstore.core.rows import MAIN
from gstore.formats.kinds import GRAPH_DEF, KINDS, META_GRAPH_DEF, SAVED_MODEL, kind_holding
from gstore.tf import assets, saved_model, signatures
from gstore.tf.checkpoint import layout
from gstore.tf.ops import families
from gstore.tf.state import State

INDEX_FILE = layout.PREFIX + layout.INDEX_SUFFIX
_TO_KEEP_EVERYTHING = {
    META_GRAPH_DEF: Advice("to keep everything, name a file that ends in .meta"),
    SAVED_MODEL: Advice("to keep everything, name a new folder, with no extension"),
}
_TO_FREEZE = Advice(
    "to make them constants, freeze the model first", "to make them constants, run `gstore freeze` first"
)
_TO_LOAD_AND_FREEZE = Advice(
    "to make them constants, load the model with its checkpoint, and freeze it",
    "to make them constants, load the model with its checkpoint, and run `gstore freeze`",
)


def check_single_file(state: State, kind: str, target: str, is_asked_for: bool) -> list[Fault]:
    """Return the warnings for writing a graph as one message of this kind, with no checkpoint beside it.

    Raises if that drops weights which the store holds, unless the format `is_asked_for`.
    """
    own_kind = kind_holding(state.stored.reader.parts())
    alternatives = [_TO_KEEP_EVERYTHING[own_kind]] if own_kind != GRAPH_DEF else []
    if needs_checkpoint(state) and saved_model.has_checkpoint(state.stored):
        problem = f"{target} is a {kind} without its checkpoint: the graph has variables, and the weights are not in it"
        if is_asked_for:
            return [warning("partial_export", problem, advice=_joined(_TO_FREEZE, *alternatives))]
        bare = Advice(f"for the bare graph, pass format={kind!r}", f"for the bare graph, give --format {kind}")
        problem = f"{target} would be a {kind} without its checkpoint, so the weights would be lost"
        raise FormatError.of("bad_format", problem, advice=_joined(_TO_FREEZE, *alternatives, bare))
    if kind == GRAPH_DEF and needs_checkpoint(state):
        extent = "" if own_kind == GRAPH_DEF else f", so it holds only that much of this {own_kind}"
        problem = f"{target} is a {kind}{extent}: the graph has variables, and the weights are not in it"
        return [warning("partial_export", problem, advice=_joined(_TO_LOAD_AND_FREEZE, *alternatives))]
    is_narrower = KINDS.index(kind) < KINDS.index(kind_holding(state.reader.parts()))
    left_out = _left_out(state, kind) if is_narrower and not is_asked_for else []
    if left_out:
        problem = f"{target} is a {kind}, so it holds only that much of this {own_kind}, without {', '.join(left_out)}"
        return [warning("partial_export", problem, advice=_joined(*alternatives))]
    return []


def needs_checkpoint(state: State) -> bool:
    """Return whether the graph has variables, or tables with saved contents, that it does not fill by itself."""
    has_checkpoint = saved_model.has_checkpoint(state.stored)
    ops = (families.VARIABLE | families.MUTABLE_TABLE) if has_checkpoint else families.VARIABLE
    has_state = state.body(MAIN).columns().is_op(ops).any()
    return bool(has_state) and not saved_model.sets_own_variables(state.stored)


def absent_files(state: State) -> list[str]:
    """Return the files that a SavedModel cannot serve without and lacks: its checkpoint's index, and assets."""
    lacks_checkpoint = not saved_model.has_checkpoint(state) and needs_checkpoint(state)
    needed_assets = [assets.path_of(asset) for asset in assets.missing(state) if assets.is_read(state, asset)]
    return [INDEX_FILE, *needed_assets] if lacks_checkpoint else needed_assets


def _left_out(state: State, kind: str) -> list[str]:
    """Describe each thing that the model needs for serving and that a message of this kind has no place for."""
    features = {
        "its assets": bool(assets.listed(state)),
        "its other meta graphs": state.meta_graph.other_meta_graphs > 0,
    }
    if kind == GRAPH_DEF:
        init_op = saved_model.init_op(state)
        features["its signatures"] = not _node_names_imply_signature(state)
        features[f"the note that {init_op!r} must run first"] = init_op is not None
    return [what for what, is_there in features.items() if is_there]


def _node_names_imply_signature(state: State) -> bool:
    """Return whether there is at most one signature, whose nodes are named for its keys, as after a freeze."""
    served = [state.signatures[key] for key in state.signatures.served]
    if len(served) > 1:
        return False
    for signature in served:
        for key, info in (*signature.inputs.items(), *signature.outputs.items()):
            for tensor in signatures.tensors_of(info):
                if _alphanumeric(key) not in _alphanumeric(tensor.src):
                    return False
    return True


def _alphanumeric(name: str) -> str:
    """Return only a name's letters and digits, since a freeze may have replaced the other characters."""
    return re.sub("[^A-Za-z0-9]", "", name)


def _joined(*alternatives: Advice) -> Advice:
    """Join several pieces of advice into one, with semicolons."""
    for_python = "; ".join(advice.python for advice in alternatives)
    for_command = "; ".join(advice.command or advice.python for advice in alternatives)
    return Advice(for_python, for_command)
