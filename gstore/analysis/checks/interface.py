"""What a client feeds a model and fetches from it: a signature, or in a graph without one, what stands for it."""

from collections.abc import Iterable

import numpy as np

from gstore import proto
from gstore.analysis.checks.servable import complete_signature
from gstore.analysis.checks.serving import unfed_placeholders
from gstore.analysis.flat.flatten import saver_only
from gstore.analysis.summary import likely_outputs
from gstore.core.arrays import pick
from gstore.core.rows import MAIN
from gstore.tf.state import State


def implied_signature(state: State) -> proto.SignatureDef:
    """Return a signature for a graph that has none. Its outputs are guessed as `info` guesses them."""
    columns = state.body(MAIN).columns()
    is_output = likely_outputs(columns) & ~saver_only(state, columns)
    return signature_of_nodes(state, pick(columns.names, np.flatnonzero(is_output)))


def signature_of_nodes(state: State, outputs: Iterable[str], inputs: Iterable[str] = ()) -> proto.SignatureDef:
    """Return a signature whose keys are the names of nodes. Any other placeholder that it needs is an input too."""
    signature = proto.SignatureDef(
        inputs={name: proto.TensorInfo(name=name) for name in inputs},
        outputs={name: proto.TensorInfo(name=name) for name in outputs},
    )
    for row in unfed_placeholders(state, signature):
        signature.inputs[row.name].name = row.name
    return complete_signature(state, signature)
