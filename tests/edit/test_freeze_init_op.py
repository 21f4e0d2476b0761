"""Freezing a model that has an init op. It needs no TensorFlow, so it also runs on the oldest protobuf."""

import pytest
from google.protobuf import text_format
from graphs import commit

from gstore import proto

LOOKUP = """
graph_def {
  node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_STRING } } }
  node { name: "keys" op: "Const" attr { key: "dtype" value { type: DT_STRING } }
         attr { key: "value" value { tensor { dtype: DT_STRING tensor_shape { dim { size: 1 } } string_val: "a" } } } }
  node { name: "ids" op: "Const" attr { key: "dtype" value { type: DT_INT32 } }
         attr { key: "value" value { tensor { dtype: DT_INT32 tensor_shape { dim { size: 1 } } int_val: 7 } } } }
  node { name: "unknown" op: "Const" attr { key: "dtype" value { type: DT_INT32 } }
         attr { key: "value" value { tensor { dtype: DT_INT32 int_val: -1 } } } }
  node { name: "table" op: "HashTableV2"
         attr { key: "key_dtype" value { type: DT_STRING } } attr { key: "value_dtype" value { type: DT_INT32 } } }
  node { name: "fill" op: "LookupTableImportV2" input: ["table", "keys", "ids"]
         attr { key: "Tin" value { type: DT_STRING } } attr { key: "Tout" value { type: DT_INT32 } } }
  node { name: "init" op: "NoOp" input: "^fill" }
  node { name: "y" op: "LookupTableFindV2" input: ["table", "x", "unknown"]
         attr { key: "Tin" value { type: DT_STRING } } attr { key: "Tout" value { type: DT_INT32 } } }
  node { name: "unused" op: "NoOp" }
  versions { producer: 1987 }
}
signature_def { key: "serving_default" value {
  inputs { key: "x" value { name: "x:0" dtype: DT_STRING } }
  outputs { key: "y" value { name: "y:0" dtype: DT_INT32 } }
} }
"""
INIT_OPS = {
    "collection": 'collection_def { key: "legacy_init_op" value { node_list { value: "init" } } }',
    "signature": """signature_def { key: "__saved_model_init_op" value {
        outputs { key: "__saved_model_init_op" value { name: "init" } } } }""",
}


@pytest.mark.parametrize("named_in", INIT_OPS)
def test_the_frozen_model_names_an_op_that_fills_its_table(memory, tmp_path, named_in):
    graph = memory.load("g", text_format.Parse(LOOKUP + INIT_OPS[named_in], proto.MetaGraphDef()))
    commit(graph, ("freeze",))
    graph.view().export(tmp_path / "frozen.meta")

    frozen = proto.MetaGraphDef.FromString((tmp_path / "frozen.meta").read_bytes())
    inputs = {node.name: list(node.input) for node in frozen.graph_def.node}
    [init_op] = frozen.collection_def["saved_model_main_op"].node_list.value
    assert inputs[init_op] == ["^fill"]
    assert "unused" not in inputs
