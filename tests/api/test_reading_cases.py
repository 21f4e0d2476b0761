"""Edge cases of the reading interface: its type annotations, and the statistics of variables."""

import inspect
import typing

import numpy as np
import pytest
from checkpoints import write_model

import gstore

LARGEST = np.finfo(np.float64).max


def annotated(value):
    """A public function, or a public class with its public methods and properties."""
    yield value
    for name, member in inspect.getmembers(value) if inspect.isclass(value) else ():
        function = member.fget if isinstance(member, property) else getattr(member, "func", member)
        is_public = not name.startswith("_") or name.endswith("__")
        if is_public and inspect.isfunction(function) and function.__module__.startswith("gstore"):
            yield function


@pytest.mark.parametrize("name", gstore.__all__)
def test_public_annotations_can_be_resolved(name):
    unresolved = []
    for each in annotated(getattr(gstore, name)):
        try:
            typing.get_type_hints(each)
        except (NameError, AttributeError):
            unresolved.append(each.__qualname__)
    assert set(unresolved) <= {"View.to_networkx", "Table.to_pandas"}  # whose types are those of extras


def test_annotations_resolve_to_the_public_types():
    assert typing.get_type_hints(gstore.Graph.diff)["return"] is gstore.Diff
    assert typing.get_type_hints(gstore.Node.to_node_def)["return"] is gstore.proto.NodeDef
    assert bytes in typing.get_args(typing.get_type_hints(gstore.Store.load)["source"])


@pytest.fixture
def variable(memory, tmp_path):
    return lambda values: memory.load("g", write_model(tmp_path / "model", w=np.array(values))).view().variables["w"]


@pytest.mark.parametrize(
    ("values", "mean"),
    [([LARGEST] * 7, LARGEST), ([LARGEST, LARGEST, 0.0, 0.0], LARGEST / 2), ([LARGEST, -LARGEST] * 16, 0.0)],
)
def test_the_mean_of_finite_values_is_finite(variable, values, mean):
    assert variable(values).statistics().mean == pytest.approx(mean)


def test_a_whole_float_is_accepted_as_a_number_of_bins(variable):
    assert variable([0.0, 1.0, 4.0]).histogram(2.0).counts == (2, 1)
