"""The vectorised operations on spans of bytes give the same results as plain loops."""

import random

import numpy as np
import pytest

from gstore.core import spans, wire
from gstore.core.names import NodeNames
from gstore.core.spans import Spans
from gstore.formats.scan import take_nodes


def pieces(seed, longest):
    """Many repeat, and many differ only in a last byte that is zero."""
    chance = random.Random(seed)
    distinct = [bytes(chance.choices(b"\0a:", k=chance.randint(0, longest))) for _ in range(3000)]
    return chance.choices(distinct, k=12_000)


@pytest.mark.parametrize("all_hashes_collide", [False, True])
@pytest.mark.parametrize("longest", [0, 3, 9, 20, 400])
def test_equal_spans_are_found(monkeypatch, longest, all_hashes_collide):
    if all_hashes_collide:
        monkeypatch.setattr(spans, "_MIXER", np.uint64(0))
    given = pieces(longest, longest)
    firsts = {}
    assert Spans.of(given).first_equals().tolist() == [firsts.setdefault(each, at) for at, each in enumerate(given)]
    coded = Spans.of(given).dictionary_encoded()
    assert coded.values == list(firsts) and coded.tolist() == given


def test_a_byte_is_found_in_its_own_span_only():
    given = pieces(0, 400)
    assert Spans.of(given).take(slice(None, None, 2)).containing(b":").tolist() == [b":" in each for each in given[::2]]


@pytest.mark.parametrize("numbers", [[], [3, 0, 3, 70], [-1, 2**40, -1]])
def test_each_number_gets_the_span_that_encodes_it(numbers):
    made = Spans.for_each(np.array(numbers, np.int64), lambda number: b"%d" % number)
    assert made.byte_strings() == [b"%d" % number for number in numbers]


def test_nodes_of_every_size_are_taken_from_among_other_fields():
    fields = [(1, 0), (2, 5), (1, 127), (1, 128), (3, 200), (1, 2**14 - 1), (1, 2**14), (1, 1), (1, 0)]
    message = b"".join(wire.delimited(number, random.Random(size).randbytes(size)) for number, size in fields)
    nodes, rest = take_nodes(message, 1)
    assert (nodes.byte_strings(), rest) == wire.take(message, 1)


def test_names_in_a_buffer_answer_as_a_list_does():
    listed = ["ab", "b", "é", "", "a", *(f"n{i}" for i in range(100))]
    packed = NodeNames.of(listed).spans()
    names = NodeNames.in_buffer(bytearray(packed.data), packed.sizes)
    assert [names.position(name) for name in listed] == list(range(len(listed)))
    assert names.at(np.array([2, 0])) == ["é", "ab"]
    for absent in ("n", "ab\0b", "\ud800"):
        with pytest.raises(ValueError):
            names.position(absent)
    assert names.tolist() == listed
