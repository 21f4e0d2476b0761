"""Translating the names in a logged edit, so that a rebase can replay it on another graph."""

import base64
import math
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from gstore import proto
from gstore.core import attr_sets, inputs
from gstore.core.errors import NotFoundError
from gstore.core.rows import MAIN
from gstore.core.values import Origin
from gstore.edit.all_verbs import VERBS
from gstore.edit.edit_log import Edit
from gstore.edit.verbs.parameters import small_attr
from gstore.history.compare.canonical_nodes import stem
from gstore.history.compare.match_computations import matched_signatures
from gstore.history.replay.pairing import PairedSignature, Pairing
from gstore.tf.ops import families

_SCOPE_SAMPLE_SIZE = 100  # the most nodes of a scope to look up, since each takes several queries
# Attributes by which nodes share a loop or a resource, with the ops that have them. Exports renumber their values.
_SHARED_NAMES = {
    "frame_name": families.ENTER,
    "shared_name": families.VARIABLE | families.TABLE,
    "debug_name": families.VARIABLE,
}


class LeftOut(Exception):
    """An edit names a node that was not added again, since the edit that added it was left out."""


@dataclass
class OwnNames:
    """The names that the replayed edits have given to nodes, each with the body that it is in now."""

    given: dict[Origin, str] = field(default_factory=dict)  # the name that each has become
    left_out: set[Origin] = field(default_factory=set)
    spliced_scopes: tuple[str, ...] = ()

    def forget_translated(self) -> None:
        """Keep only the names that have stayed the same, since an earlier rebase has translated the others."""
        self.given = {place: name for place, name in self.given.items() if place.name == name}


class NameTranslator:
    """A translator of the names in one edit, from the graph that it was made on to the one that it is replayed on.

    `added` has, for each node that the revision has added so far, its number now, or None if it was left out.
    A name without a counterpart raises NotFoundError.
    """

    def __init__(self, pairing: Pairing, own: OwnNames, added: list[int | None], edit: Edit) -> None:
        self.edit = edit
        self.old_body: str = edit.get("function", MAIN)
        self.body = pairing.function(self.old_body)
        self.pairing = pairing
        self.own = own
        self._added = added
        self._then = pairing.then.state
        self._now = pairing.now.state

    def within(self, function: str) -> "NameTranslator":
        """Return a translator for the names in another body."""
        return NameTranslator(self.pairing, self.own, self._added, {**self.edit, "function": function})

    def translated(self) -> Edit:
        """Return the edit with every name in it translated."""
        parameters = VERBS[self.edit["do"]].parameters
        fields = {key: parameters[key].translate(self, value) for key, value in self.edit.items() if key in parameters}
        return {"do": self.edit["do"], "function": self.body, **fields}

    def node(self, name: str) -> str:
        """Translate a node's name. A name that no node had is one that the edit gives, and stays as it is."""
        row = self._then.body(self.old_body).node(name)
        is_gone = row and self.pairing.was_removed(self.old_body, row)
        if row and not is_gone and (found := self.pairing.same_node(self.old_body, row)):
            return found.name
        place = Origin(self.body, name)
        if place in self.own.left_out:
            raise LeftOut
        if row is None or (place in self.own.given and not is_gone):
            return self.own.given.get(place, name)
        if not is_gone and (found := self.pairing.similar_node(self.old_body, row)):
            return found.name
        raise NotFoundError.of("no_node", f"nothing is like the {row.op} {name!r} any more", name)

    def new_name(self, name: str) -> str:
        """Translate a name that the edit gives, and note it. A node that took another's name does so again."""
        place = Origin(self.body, name)
        self.own.left_out.discard(place)
        self.own.given[place] = self.node(name)
        return self.own.given[place]

    def added_node(self, number: int) -> int:
        """Translate the number of a node that the revision has added."""
        now = self._added[number]
        if now is None:
            raise LeftOut
        return now

    def tensor(self, text: str) -> str:
        """Translate an input such as "node:1"."""
        read = inputs.parse(text, self.old_body != MAIN)
        return text.replace(read.src, self.node(read.src), 1)

    def flat_tensor(self, text: str) -> str:
        """Translate the name of a tensor in the signature's flat view, or else in the main graph."""
        name = inputs.parse(text).src
        names = self.pairing.signature(self._old_signature).flat_nodes
        if name not in names:
            return self.within(MAIN).tensor(text)
        if new_name := names[name]:
            return text.replace(name, new_name, 1)
        raise NotFoundError.of("no_node", f"nothing is like the tensor {text!r} any more", name)

    def endpoint(self, text: str) -> str:
        """Translate an input or output of a new signature, which in a TensorFlow 2 model is of a flat view or a key."""
        if not self._then.meta_graph.has_object_graph:
            return self.tensor(text)
        old, _ = self._signatures()
        if text in old.inputs:
            return self.input_key(text)
        return self.output_key(text) if text in old.outputs else self.flat_tensor(text)

    def scope(self, scope: str) -> str:
        """Translate a scope's name. A name that is no scope is translated as a node's.

        Raise NotFoundError if the scope was stripped or joined with another, since the edit would then reach other
        nodes.
        """
        scope = scope.rstrip("/")
        found = self._scope_now(scope) if scope else None
        if found is None:
            return self.node(scope)
        is_shared = found != scope and self._scope_now(found) == found
        if not found or is_shared:
            raise NotFoundError.of("no_node", f"nothing is like the scope {scope!r} any more")
        return found

    def _scope_now(self, scope: str) -> str | None:
        """Return the scope that now has most of an old scope's nodes, since single ones may have left it.

        Return None if the old scope had no nodes, and "" if they are gone or mostly in no scope now.
        """
        names = sorted(row.name for row in self._then.body(self.old_body).search(f"{scope}/"))
        if not names:
            return None
        votes: Counter[str] = Counter()
        stride = math.ceil(len(names) / _SCOPE_SAMPLE_SIZE)
        for name in names[::stride]:
            with suppress(NotFoundError, LeftOut):
                votes[_moved_scope(scope, name, self.node(name))] += 1
        return max(votes, key=lambda each: (votes[each], each == scope), default="")

    def variable(self, name: str) -> str:
        """Translate a variable's name, or that of a constant which stands for one."""
        if self._then.variables.find(name) is None and self._then.body(self.old_body).node(name):
            return self.node(name)
        return self.pairing.variable(self._then.variables.require(name)).name

    def op(self, op: str) -> str:
        """Translate an op, which may be a function's name."""
        return self.pairing.function(op) if op in self._then.library else op

    def signature(self, key: str) -> str:
        """Translate a signature's key."""
        if key not in self._then.signatures.served:
            return key
        for new_key, old_key in matched_signatures(self._then, self._now).items():
            if old_key == key:
                return new_key
        raise NotFoundError.of("no_signature", f"nothing is like the signature {key!r} any more")

    def input_key(self, key: str) -> str:
        """Translate the key of one of the signature's inputs."""
        old, new = self._signatures()
        return _by_name(key, old.inputs, new.inputs) or _required(key, self._paired_keys().inputs, "input")

    def output_key(self, key: str) -> str:
        """Translate the key of one of the signature's outputs."""
        old, new = self._signatures()
        return _by_name(key, old.outputs, new.outputs) or _required(key, self._paired_keys().outputs, "output")

    def key_or_tensor(self, text: str, *, inputs_first: bool) -> str:
        """Translate a key of the signature, or else a tensor's name."""
        if self._old_signature is not None:
            old = self._then.signatures[self._old_signature]
            if text in old.inputs and (inputs_first or text not in old.outputs):
                return self.input_key(text)
            if text in old.outputs:
                return self.output_key(text)
        return self.tensor(text)

    @property
    def _old_signature(self) -> str | None:
        """The key of the signature that the edit was made on, or None if the graph had none."""
        return self._then.signatures.choose(self.edit.get("signature"))

    def _signatures(self) -> tuple[proto.SignatureDef, proto.SignatureDef]:
        """Return the signature that the edit was made on, and its counterpart."""
        key = self._old_signature or ""
        return self._then.signatures.require(key), self._now.signatures.require(self.signature(key))

    def _paired_keys(self) -> PairedSignature:
        """Return the pairs of the signature that the edit was made on."""
        return self.pairing.signature(self._old_signature)

    def attr(self, key: str, logged: Any) -> Any:
        """Translate the names in an attribute's logged value."""
        value = small_attr(logged)
        if value is None:
            return logged
        return {"bytes": base64.b64encode(self.attr_value(key, value).SerializeToString()).decode()}

    def attr_value(self, key: str, value: proto.AttrValue) -> proto.AttrValue:
        """Translate the colocations, functions and shared names in an attribute's value, in place, and return it."""
        if key in _SHARED_NAMES:
            return self._shared_name(key, value)
        for position, entry in enumerate(value.list.s if key == "_class" else ()):
            if (name := attr_sets.colocated_name(entry)) is not None:
                value.list.s[position] = attr_sets.COLOCATION_PREFIX + self.node(name).encode()
        for function in attr_sets.named_functions(value):
            function.name = self.op(function.name)
            for inner_key, inner in function.attr.items():
                self.attr_value(inner_key, inner)
        return value

    def _shared_name(self, key: str, value: proto.AttrValue) -> proto.AttrValue:
        """Return the name that a loop or a resource has now, or `value` if no node of the body had that one."""
        for row in self._then.body(self.old_body).search("", _SHARED_NAMES[key]):
            if attr_sets.peek(attr_sets.values_of(row.attrs).get(key)) == value:
                with suppress(NotFoundError, LeftOut):
                    [new] = self._now.body(self.body).require([self.node(row.name)])
                    return attr_sets.peek(attr_sets.values_of(new.attrs).get(key, value.SerializeToString()))
        return value


def _by_name(key: str, old: Collection[str], new: Collection[str]) -> str | None:
    """Return the new key of an input or output if the keys alone tell it, as when Keras has renumbered the only one.

    >>> _by_name("keras_tensor", ["keras_tensor", "mask"], ["keras_tensor_556", "mask"])
    'keras_tensor_556'
    >>> _by_name("input_2", ["input_1", "input_2"], ["input_2", "input_3"]) is None
    True
    """
    old_alike, new_alike = ({each for each in keys if stem(each) == stem(key)} for keys in (old, new))
    if key not in old or old_alike == new_alike:
        return key
    return new_alike.pop() if len(old_alike) == len(new_alike) == 1 else None


def _required(key: str, paired: dict[str, str], what: str) -> str:
    """Return the key that another is paired with, or raise NotFoundError."""
    if key not in paired:
        raise NotFoundError.of("no_key", f"nothing is like the {what} {key!r} any more")
    return paired[key]


def _moved_scope(scope: str, old_name: str, new_name: str) -> str:
    """Return the prefix that takes a scope's place in the new name of one of its nodes.

    >>> [_moved_scope("s", "s/a", name) for name in ("t/a", "outer/s/a", "s/inner/a", "a")]
    ['t', 'outer/s', 's', '']
    """
    if new_name.startswith(f"{scope}/"):
        return scope
    levels_below = old_name.count("/") - scope.count("/")
    return "/".join(new_name.split("/")[:-levels_below])
