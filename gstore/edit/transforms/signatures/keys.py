"""Renaming a signature's inputs and outputs, and removing an output."""

from gstore.core.errors import Advice, listed
from gstore.edit.context import EditContext
from gstore.edit.transforms.signatures.opened import OpenSignature, open_signature
from gstore.edit.verbs.declare import verb
from gstore.edit.verbs.parameters import SIGNATURE, text

KEY = text("key")
# TensorFlow Serving answers these methods only if the signature has its keys.
_FIXED_KEYS = {
    "tensorflow/serving/classify": ({"inputs"}, {"classes", "scores"}),
    "tensorflow/serving/regress": ({"inputs"}, {"outputs"}),
}


@verb(old=KEY, new=KEY, signature=SIGNATURE)
def rename_input(context: EditContext, old: str, new: str, signature: str | None) -> None:
    """Give one of a signature's inputs another key."""
    opened = open_signature(context, signature)
    if old != new or old not in opened.definition.inputs:
        opened.rename_input(old, new)
        write_keys(opened)


@verb(old=KEY, new=KEY, signature=SIGNATURE)
def rename_output(context: EditContext, old: str, new: str, signature: str | None) -> None:
    """Give one of a signature's outputs another key."""
    opened = open_signature(context, signature)
    if old != new or old not in opened.definition.outputs:
        opened.rename_output(old, new)
        write_keys(opened)


@verb(key=KEY, signature=SIGNATURE)
def remove_output(context: EditContext, key: str, signature: str | None) -> None:
    """Remove one of a signature's outputs. Refuse to remove its only one."""
    opened = open_signature(context, signature)
    opened.remove_output(key)
    if not opened.definition.outputs:
        advice = Advice("add another first, or remove the signature")
        raise context.refusal(f"{key!r} is the only output of signature {opened.key!r}", advice=advice)
    write_keys(opened)


def write_keys(opened: OpenSignature) -> None:
    """Store a signature, and warn if its method no longer goes with its keys."""
    opened.write()
    definition = opened.definition
    if definition.method_name not in _FIXED_KEYS:
        return
    inputs, outputs = _FIXED_KEYS[definition.method_name]
    others = sorted((set(definition.inputs) - inputs) | (set(definition.outputs) - outputs))
    if others:
        problem = (
            f"signature {opened.key!r} is for the method {definition.method_name!r},"
            f" in which TensorFlow Serving does not expect {listed(others)}"
        )
        opened.context.warn("signature_changed", problem)
