"""Small files, scripts and patterns that claim too much are refused with their cause, and in little memory."""

import gzip
import struct
import tracemalloc
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from graphs import floats
from variable_models import first_generation

import gstore

HEADER = "{{'descr': {}, 'fortran_order': False, 'shape': {}}}"
LONG_NUMBER = "0x" + "f" * 4000


@contextmanager
def little_memory():
    tracemalloc.start()
    try:
        yield
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 50_000_000


@pytest.fixture
def model(tmp_path):
    return first_generation(tmp_path / "model", w=np.float32([1, 2, 3]))


def npy(header):
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header.encode() + bytes(12)


BAD_FILES = {
    "a truth for a size": (npy(HEADER.format("'<f4'", "(True,)")), "no array can have"),
    "a negative size": (npy(HEADER.format("'<f4'", "(-1,)")), "no array can have"),
    "an unprintable size": (npy(HEADER.format("'<f4'", f"({LONG_NUMBER},)")), "no array can have"),
    "no type": (npy(HEADER.format("()", "(3,)")), "header is damaged"),
    "deep nesting": (npy("1+" * 4000 + "1"), "header is damaged"),
    "a long header": (b"\x93NUMPY\2\0\xff\xff\xff\x7f{", "header is damaged"),
    "empty elements": (npy(HEADER.format("'S0'", (2**40,))), "have no bytes"),
    "many elements": (npy(HEADER.format("'<f4'", (2**28,))), "cut off"),
    "large elements": (npy(HEADER.format("'S1000000000'", (1,))), "cut off"),
    "gzipped": (gzip.compress(npy(HEADER.format("'<f4'", (2**28,)))), "cut off"),
    "many empty rows": (npy(HEADER.format("'<f4'", (2**40, 0))), "it is float[3]"),
}


@pytest.mark.parametrize("case", BAD_FILES)
def test_a_bad_npy_file_is_refused(invoke, model, case):
    content, cause = BAD_FILES[case]
    Path("bad.npy").write_bytes(content)
    invoke(f"load {model} --as g")
    with little_memory():
        assert cause in invoke("set g --var w=bad.npy", status=1).stderr


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("opener", [open, gzip.open])
def test_each_version_of_npy_is_read(invoke, model, version, opener):
    with opener("new.npy", "wb") as file:
        np.lib.format.write_array(file, np.array([4, 5, 6], ">f4"), version)
    invoke(f"load {model} --as g")
    invoke("set g --var w=new.npy")
    invoke("vars g w -o out.npy")
    assert np.load("out.npy").tolist() == [4, 5, 6]


@pytest.mark.parametrize("dtype", ["DT_FLOAT", "DT_INT8", "DT_STRING"])
def test_a_script_s_tensor_is_compared_with_the_variable_before_it_is_expanded(memory, model, dtype):
    graph = memory.load("g", model)
    claim = {"tensor": {"dtype": dtype, "tensorShape": {"dim": [{"size": 2**27}]}}}
    with little_memory(), pytest.raises(gstore.MutationError, match=r"it is float\[3\]"), graph.mutate() as m:
        m.run([{"do": "set_variable", "name": "w", "value": claim}])


def test_one_listed_value_still_fills_a_variable(memory, model):
    graph = memory.load("g", model)
    sevens = {"tensor": {"dtype": "DT_FLOAT", "tensorShape": {"dim": [{"size": 3}]}, "floatVal": [7]}}
    with graph.mutate() as m:
        m.run([{"do": "set_variable", "name": "w", "value": sevens}])
    assert graph.view().variables["w"].numpy().tolist() == [7, 7, 7]


@pytest.mark.parametrize("form", ["Relu({})", "Relu(-{})", "_(*_, value={})", "Relu(x, a=[-{}])", "Relu(x)[{}]"])
def test_a_number_that_no_type_holds_is_refused_in_a_pattern_and_a_replacement(quick, form):
    graph = quick(*floats("x Placeholder", "y Relu x"))
    pattern = form.format(LONG_NUMBER)
    with pytest.raises(gstore.FormatError, match="too large for any type"):
        graph.view().match(pattern)
    with pytest.raises(gstore.FormatError, match="too large for any type"), graph.mutate() as m:
        m.rewrite("Relu(x)", pattern)


def test_a_port_past_the_limit_is_refused_in_a_pattern(quick):
    view = quick(*floats("x Placeholder", "y Relu x")).view()
    with pytest.raises(gstore.FormatError, match="a port is a number from 0 to 2,147,483,647"):
        view.match(f"Relu(x)[{2**31}]")


def test_a_type_s_number_past_32_bits_is_refused_in_a_script(quick):
    graph = quick(*floats("x Placeholder"))
    edit = {"do": "build", "name": "y", "op": "Neg", "inputs": [{"forward": "x", "dtype": 2**31}]}
    with pytest.raises(gstore.FormatError, match="must fit in 32 bits"), graph.mutate() as m:
        m.run([edit])
