"""Every edit that a script or a log may name. A new verb gets a line here."""

from typing import Any

from gstore.edit.transforms import (
    add_signature,
    bypass,
    devices,
    extract,
    inline,
    prune,
    quantize,
    remove,
    rename,
    resize,
    rewire,
    set_rules,
    set_shape,
    set_variable,
    sort,
)
from gstore.edit.transforms.folding import batch_norms, constants
from gstore.edit.transforms.freezing import freeze
from gstore.edit.transforms.rewriting import rewrite
from gstore.edit.transforms.signatures import exposing, keys, whole
from gstore.edit.transforms.splicing import splice
from gstore.edit.verbs import adding, primitives
from gstore.edit.verbs.declare import Verb

_ALL: tuple[Verb[Any], ...] = (
    adding.add_node,
    adding.build,
    primitives.remove_node,
    primitives.set_name,
    primitives.set_op,
    primitives.set_device,
    primitives.set_fanin,
    primitives.remove_fanin,
    primitives.add_control,
    primitives.remove_control,
    primitives.set_attr,
    primitives.remove_attr,
    primitives.reset,
    primitives.apply,
    add_signature.add_signature,
    bypass.bypass,
    devices.replace_device,
    extract.extract,
    batch_norms.fold_batch_norms,
    constants.fold_constants,
    freeze.freeze,
    inline.inline,
    prune.prune,
    quantize.quantize,
    remove.remove,
    rename.rename,
    rename.rename_scope,
    resize.slice_variable,
    resize.extend_variable,
    rewire.rewire,
    rewrite.rewrite,
    rewrite.find_matches,
    rewrite.replace_matches,
    set_rules.set_rules,
    set_shape.set_shape,
    set_variable.set_variable,
    exposing.add_output,
    keys.rename_input,
    keys.rename_output,
    keys.remove_output,
    whole.rename_signature,
    whole.remove_signature,
    sort.sort,
    splice.splice,
)
VERBS = {verb.name: verb for verb in _ALL}
