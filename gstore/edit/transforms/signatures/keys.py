"""Renaming a signature's inputs and outputs, and removing an output."""

from dataclasses import replace

from gstore.core.errors import Advice
from gstore.edit.context import EditContext
from gstore.edit.transforms.signatures.opened import open_signature
from gstore.edit.verbs.declare import verb
from gstore.edit.verbs.parameters import SIGNATURE, text
from gstore.tf import warmup

KEY = text("key")
_INPUT_KEY = replace(KEY, translate=lambda names, key: names.input_key(key))
_OUTPUT_KEY = replace(KEY, translate=lambda names, key: names.output_key(key))


@verb(old=_INPUT_KEY, new=KEY, signature=SIGNATURE)
def rename_input(context: EditContext, old: str, new: str, signature: str | None) -> None:
    """Give one of a signature's inputs another key."""
    opened = open_signature(context, signature)
    if old != new or old not in opened.definition.inputs:
        opened.rename_input(old, new)
        opened.write(warmup.with_input_renamed(context.state, opened.key, old, new))


@verb(old=_OUTPUT_KEY, new=KEY, signature=SIGNATURE)
def rename_output(context: EditContext, old: str, new: str, signature: str | None) -> None:
    """Give one of a signature's outputs another key."""
    opened = open_signature(context, signature)
    if old != new or old not in opened.definition.outputs:
        opened.rename_output(old, new)
        opened.write(warmup.with_output_renamed(context.state, opened.key, old, new))


@verb(key=_OUTPUT_KEY, signature=SIGNATURE)
def remove_output(context: EditContext, key: str, signature: str | None) -> None:
    """Remove one of a signature's outputs. Refuse to remove its only one."""
    opened = open_signature(context, signature)
    opened.remove_output(key)
    if not opened.definition.outputs:
        advice = Advice("add another first, or remove the signature")
        raise context.refusal(f"{key!r} is the only output of signature {opened.key!r}", advice=advice)
    opened.write()
