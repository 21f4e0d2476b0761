"""Tensors are stored encoded, as differences where that pays, and come back bit for bit."""

import math

import numpy as np
import pytest
from checkpoints import checkpoint_of, exported, files_in, set_tensor, side_files, write_model
from graphs import commit, graph_def, node, refused
from nights import PLAIN_BYTES, export_of, nightly, servable, stored_bytes, trained, weights_of, with_constant
from variable_models import first_generation, meta_graph_of, saver
from variable_models import handle as handle_for
from variable_models import write_model as write_saved_model

import gstore
from gstore import DType
from gstore.core import elements, tensor
from gstore.core.blobs import CHUNK_BYTES
from gstore.sql.blobs import segments
from gstore.sql.write import new_blobs

NUMERIC_TYPES = [dtype for dtype in elements.LAYOUTS if dtype != DType.STRING]
# Zero, negative zero, the infinities, and quiet and signalling NaNs with payloads, as the top bits of an element.
SPECIAL_TOP_BYTES = [b"\0\0", b"\0\x80", b"\x80\x7f", b"\x80\xff", b"\xc1\x7f", b"\x81\xff", b"\xff\xff", b"\xf0\x7f"]


def random_bits(chance, dtype, shape):
    """Return an array of any bit patterns, some of which compress, with special floats among them."""
    width = elements.numpy_type(dtype).itemsize
    most = 2 if dtype == DType.BOOL else 256
    data = chance.integers(0, most, (math.prod(shape), width), np.uint8)
    data[:, chance.random(width) < 0.4] %= 2
    if width > 1:
        for top in SPECIAL_TOP_BYTES:
            row = chance.integers(len(data))
            data[row, :-2] *= chance.integers(2, dtype=np.uint8)
            data[row, -2:] = list(top)
    return data.view(elements.numpy_type(dtype)).reshape(shape)


def nudged(chance, array):
    """Return an array with the lowest bit of some elements flipped, and a few others replaced."""
    data = array.copy().reshape(-1).view(np.uint8).reshape(array.size, -1)
    data[chance.random(array.size) < chance.uniform(0, 0.1), 0] ^= 1
    data[chance.integers(array.size, size=5)] = data[chance.integers(array.size, size=5)]
    return data.view(array.dtype).reshape(array.shape)


def versions_of(dtype):
    """Return a tensor's history: small changes, another shape of the same size, and other sizes."""
    chance = np.random.default_rng(int(dtype))
    rows = int(chance.integers(700, 1500))
    first = random_bits(chance, dtype, (rows, 7))
    second = nudged(chance, first)
    third = nudged(chance, second).reshape(7, rows)
    return [first, second, third, random_bits(chance, dtype, (2049 + rows,)), random_bits(chance, dtype, (3,)), second]


@pytest.mark.parametrize("dtype", NUMERIC_TYPES, ids=str)
@pytest.mark.sampled
def test_every_version_of_a_tensor_of_any_type_comes_back_bit_for_bit(memory, tmp_path, dtype):
    versions = versions_of(dtype)

    def as_constant(array):
        return graph_def(node("w Const", dtype={"type": dtype}, value={"tensor": tensor.from_array(array, dtype)}))

    folders = [write_model(tmp_path / str(number), w=array) for number, array in enumerate(versions)]
    constants, variables = memory.load("constants", as_constant(versions[0])), memory.load("variables", folders[0])
    for array, folder in zip(versions[1:], folders[1:], strict=True):
        constants.update(as_constant(array))
        variables.update(folder)
    assert memory.sql("SELECT id FROM tensor_chunks WHERE base <> 0"), "no difference was stored"

    with gstore.open(":memory:") as other:
        pushed = other.pull(memory, "variables")
        for revision, (array, folder) in enumerate(zip(versions, folders, strict=True), 1):
            assert constants.view(revision)["w"].attrs["value"].to_proto().tensor_content == array.tobytes()
            assert checkpoint_of(pushed, revision).read("w").tobytes() == array.tobytes()
            assert side_files(exported(variables, tmp_path / "out", revision)) == side_files(files_in(folder))
        assert other.verify()["variables"] == memory.verify()["variables"]


def test_strings_come_back_too(store, tmp_path):
    words = np.array([f"word {number}".encode() for number in range(3000)], object)
    graph = store.load("g", write_model(tmp_path / "first", w=words))
    set_tensor(graph, "w", words[::-1])
    assert [checkpoint_of(graph, revision).read("w").tolist() for revision in (1, 2)] == [
        list(words),
        list(words[::-1]),
    ]


def growth(store, work):
    before = stored_bytes(store)
    work()
    return (stored_bytes(store) - before) / PLAIN_BYTES


def test_a_trained_night_takes_less_than_the_first(store, tmp_path):
    assert 0.8 < growth(store, lambda: nightly(store, tmp_path, 1)) < 0.88
    graph = store["nightly"]
    assert growth(store, lambda: graph.update(export_of(tmp_path, 2))) < 0.55
    assert growth(store, lambda: commit(graph, ("set_variable", "w", trained(3)))) < 0.55
    assert [weights_of(graph.view(night)) for night in (1, 2, 3)] == [trained(night).tobytes() for night in (1, 2, 3)]


def test_a_trained_constant_is_stored_as_a_difference(store):
    graph = store.load("g", with_constant(trained(1)))
    assert growth(store, lambda: graph.update(with_constant(trained(2)))) < 0.55
    assert growth(store, lambda: commit(graph, ("set_attr", "w", "value", trained(3)))) < 0.55
    assert weights_of(graph.view()) == trained(3).tobytes()


def test_noise_takes_no_more_than_its_bytes(memory, tmp_path):
    noise = np.random.default_rng(0).integers(0, 2**32, PLAIN_BYTES // 4, np.uint32)
    assert 1 <= growth(memory, lambda: memory.load("g", write_model(tmp_path, w=noise))) < 1.01


def test_a_variable_finds_its_earlier_version_under_another_key(memory, tmp_path):
    def model(name, night, keys):
        values = {"first": trained(night), "second": trained(night, seed=1)}
        arrays = {keys[variable]: array for variable, array in values.items()}
        nodes = [*map(handle_for, values, values.values()), *saver(keys, arrays)]
        return write_saved_model(tmp_path / name, meta_graph_of(*nodes), arrays)

    graph = memory.load("g", model("monday", 1, {"first": "0", "second": "1"}))
    assert growth(memory, lambda: graph.update(model("tuesday", 2, {"first": "1", "second": "2"}))) < 2 * 0.55


def test_a_chunk_that_did_not_change_is_stored_once(store, tmp_path):
    table = trained(0, size=2 * CHUNK_BYTES // 4 + 1000)
    graph = store.load("g", write_model(tmp_path / "first", w=table))
    for place in (5, -5):  # the second change leaves the first chunk as the difference that it is
        table[place] += 1
        assert growth(store, lambda: set_tensor(graph, "w", table)) < 0.01
    assert store.sql("SELECT count(*) FROM tensor_chunks") == [(5,)]
    assert np.array_equal(checkpoint_of(graph).read("w"), table)


def test_a_base_is_never_a_difference_and_a_new_one_starts_when_it_pays(memory, tmp_path):
    table = trained(0)
    graph = memory.load("g", write_model(tmp_path / "first", w=table))
    for night in range(40):  # each night another fiftieth of the table is learnt anew
        table[night * 1000 : (night + 1) * 1000] = trained(0, seed=night + 1, size=1000)
        set_tensor(graph, "w", table)
    chunks = dict(memory.sql("SELECT id, base FROM tensor_chunks"))
    bases = {chunk for chunk, base in chunks.items() if base == 0}
    assert 2 < len(bases) < 8 and set(chunks.values()) <= {0, *bases}
    assert stored_bytes(memory) < 0.22 * 41 * PLAIN_BYTES


def test_a_fork_shares_its_tensors(store, tmp_path):
    graph = nightly(store, tmp_path, 2)
    assert growth(store, lambda: graph.fork("fork", 1)) == 0


def test_a_freeze_shares_the_tensors_of_the_variables(store, tmp_path):
    graph = store.load("g", servable(tmp_path, 1))
    assert growth(store, lambda: commit(graph, ("freeze",))) < 0.01
    [constant] = graph.view().find(op="Const")
    assert constant.attrs["value"].numpy().tobytes() == trained(1).tobytes()


def test_a_constant_shares_the_tensor_of_a_variable(store, tmp_path):
    nightly(store, tmp_path, 2)
    assert growth(store, lambda: store.load("frozen", with_constant(trained(2)))) < 0.01
    store.drop("nightly")
    assert weights_of(store["frozen"].view()) == trained(2).tobytes() and store.verify()


def encoded_forms(store):
    return set(store.sql("SELECT digest, data FROM tensor_chunks"))


def test_a_push_sends_the_stored_form(store, tmp_path, new_target, other_engine):
    graph = nightly(store, tmp_path, 2)
    with gstore.open(new_target(other_engine)) as other:
        graph.push(other)
        graph.update(export_of(tmp_path, 3))
        graph.push(other)
        assert encoded_forms(other) == encoded_forms(store) and other.verify() == store.verify()


def test_a_push_never_sends_a_base_that_is_not_of_the_pushed_graph(store, memory, tmp_path):
    fork = nightly(store, tmp_path, 2).fork("partner")
    fork.push(memory)
    assert len(encoded_forms(memory)) == 1
    fork.update(export_of(tmp_path, 3))
    assert growth(memory, lambda: fork.push(memory)) < 0.55
    assert len(encoded_forms(memory)) == 2 and weights_of(memory["partner"].view()) == trained(3).tobytes()


@pytest.mark.parametrize("which", ["base = 0", "base <> 0"], ids=["the base", "the difference"])
@pytest.mark.parametrize(
    "damage", ["DELETE FROM tensor_chunks", "UPDATE tensor_chunks SET data = substr(data, 1, 999)"]
)
def test_a_damaged_chunk_is_refused_by_reads_pushes_and_verify(store, raw, memory, tmp_path, which, damage):
    graph = nightly(store, tmp_path, 2)
    raw.execute(f"{damage} WHERE {which}")
    with refused("damaged", "verify"):
        weights_of(graph.view())
    with pytest.raises(gstore.StoreError):
        graph.push(memory)
    with refused("altered", "revision"):
        store.verify()
    assert not list(memory)


def test_a_new_night_does_not_rest_on_a_damaged_base(store, raw, engine, tmp_path):
    graph = nightly(store, tmp_path, 1)
    [(data,)] = store.sql("SELECT data FROM tensor_chunks")
    one_bit_flipped = data[:100] + bytes([data[100] ^ 1]) + data[101:]
    raw.execute(f"UPDATE tensor_chunks SET data = {'?' if engine == 'sqlite' else '%s'}", [one_bit_flipped])
    graph.update(export_of(tmp_path, 2))
    assert store.sql("SELECT base FROM tensor_chunks") == [(0,), (0,)]


@pytest.fixture(params=["release 1.0", "release 1.1"])
def older(request, store, raw, tmp_path, monkeypatch):
    """Return a store with three nights and a constant, whose tensors are stored as an older release stored them."""
    with monkeypatch.context() as as_then:
        as_then.setattr(segments._NewSegment, "is_encoded", False)
        if request.param == "release 1.0":
            as_then.setattr(new_blobs, "tensor_spans", lambda *arguments: {})
        nightly(store, tmp_path, 3)
        as_then.setattr(new_blobs, "tensor_spans", lambda *arguments: {})
        store.load("frozen", with_constant(trained(3)))
    raw.execute("UPDATE blobs SET state = 0")
    assert stored_bytes(store) > 4 * PLAIN_BYTES
    return store


def test_gc_encodes_the_tensors_of_an_older_release(older, tmp_path):
    digests = older.verify()
    older["nightly"].update(first_generation(tmp_path / "next", w=trained(3), b=np.float32([7, 7])))
    assert older.gc() > 2 * PLAIN_BYTES
    assert stored_bytes(older) < 2.3 * PLAIN_BYTES and older.gc() == 0
    assert older.verify(digests["nightly"])["frozen"] == digests["frozen"]
    views = [*map(older["nightly"].view, (1, 2, 3, 4)), older["frozen"].view()]
    assert list(map(weights_of, views)) == [trained(night).tobytes() for night in (1, 2, 3, 3, 3)]


def test_expiry_frees_the_tensors_of_an_older_release(older):
    assert older["nightly"].expire(keep_last=1, dry_run=True).bytes >= 2 * PLAIN_BYTES
    older["nightly"].expire(keep_last=1)
    assert stored_bytes(older) < 1.5 * PLAIN_BYTES and older.verify()
    assert weights_of(older["nightly"].view()) == trained(3).tobytes()


def test_a_read_goes_on_while_gc_stores_its_tensor_anew(older, before_statement):
    view = older["nightly"].view(2)
    variable = view.variables["w"]
    with before_statement(lambda number, sql: "LEFT OUTER JOIN tensor_chunks" in sql, lambda session: older.gc()):
        assert variable.numpy().tobytes() == trained(2).tobytes()
    assert older.sql("SELECT id FROM tensor_chunks")
