#!/usr/bin/env python3
"""Feed gstore damaged files, checkpoints, edit scripts, revision names, patterns, rules and stores to pull from.

    scripts/fuzz.py [--cases 100000] [--seed 0] [--kind KIND] [FILE ...]

Each case must end in a correct result or a gstore.Error, within a cap on time and memory. FILEs join the samples.
The tests run a short version.
"""

import argparse
import faulthandler
import gzip
import json
import random
import resource
import tempfile
import warnings
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from fuzz_checkpoints import try_checkpoint
from fuzz_exchange import try_exchange
from fuzz_patterns import try_pattern, try_rewrite, try_rules
from google.protobuf import json_format, text_format

import gstore
from gstore import proto

EXAMPLE = Path(__file__).resolve().parent.parent / "examples/classifier.pb"
SECONDS_PER_CASE, MEMORY_BYTES = 30, 4 << 30
READING_KINDS = ("file", "file", "checkpoint", "script", "edit", "revision")
PATTERN_KINDS = ("pattern", "rewrite", "rules")
ALL_KINDS = (*READING_KINDS, *PATTERN_KINDS, "exchange")
ODD_VALUES = [
    None,
    True,
    -1,
    0,
    2**70,
    1e400,
    "",
    "\0",
    "\ud800",
    "^",
    "a:99999999999",
    "x" * 3000,
    [],
    [[]],
    [None],
    {},
]
ODD_VALUES += ["features", "checked", "hidden/Relu:1", ["probabilities"], {"i": "x"}, {"blob": "0"}, {"forward": 1}]
EDITS = [
    {"do": "add_node", "def": {"name": "new", "op": "Neg", "input": ["features"], "attr": {"T": {"type": "DT_FLOAT"}}}},
    {"do": "add_node", "name": "other", "op": "NoOp", "inputs": ["^features"], "device": "", "attrs": {"_k": 1}},
    {
        "do": "build",
        "name": "sum",
        "op": "AddN",
        "inputs": [["features", "checked"]],
        "controls": [],
        "attrs": {"N": 2},
    },
    {"do": "set_fanin", "node": "probabilities", "index": 0, "input": "hidden/Relu"},
    {"do": "set_attr", "node": "hidden/MatMul", "key": "transpose_a", "value": True},
    {"do": "add_control", "node": "checked", "input": "hidden/bias", "function": ""},
    {"do": "rename", "old": "features", "new": "x"},
    {"do": "rename_scope", "old": "hidden", "new": "layer"},
    {"do": "rewire", "old": "checked", "new": "features"},
    {"do": "remove", "nodes": ["check/Assert/Assert"]},
    {"do": "bypass", "nodes": ["checked"]},
    {"do": "extract", "outputs": ["probabilities"], "inputs": ["hidden/Relu"]},
    {"do": "prune", "keep": ["probabilities"]},
    {"do": "set_shape", "node": "features", "shape": [None, 6]},
    {"do": "replace_device", "pattern": "*", "device": "/cpu:0"},
    {"do": "sort", "ignore_cycles": True},
    {"do": "rewrite", "pattern": "Relu(x)", "replacement": "LeakyRelu(x, alpha=0.1)"},
    {"do": "fold_constants"},
    {"do": "add_signature", "key": "serve", "inputs": {"x": "features"}, "outputs": {"y": "probabilities"}},
]
REVISIONS = [
    b"1",
    b"-1",
    b"v1",
    b"2026-03-01",
    b"9999-12-31T23:59:59.999999-23:59",
    b"0001-01-01 00:00+23:00",
    b"9" * 40,
]


def samples() -> list[bytes]:
    graph = proto.GraphDef.FromString(EXAMPLE.read_bytes())
    del graph.node[7:]
    function = graph.library.function.add(signature={"name": "f", "input_arg": [{"name": "a", "type": 1}]})
    function.node_def.add(name="n", op="Neg", input=["a"])
    function.ret["y"] = "n:y:0"
    variable = proto.VariableDef(variable_name="features:0").SerializeToString()
    meta_graph = proto.MetaGraphDef(
        graph_def=graph,
        signature_def={"serve": {"outputs": {"y": {"name": "checked:0"}}}},
        collection_def={"variables": {"bytes_list": {"value": [variable]}}},
    )
    messages = [graph, meta_graph, proto.SavedModel(saved_model_schema_version=1, meta_graphs=[meta_graph])]
    binary = [message.SerializeToString(deterministic=True) for message in messages]
    texts = [text_format.MessageToString(message).encode() for message in messages]
    tfjs = json.dumps({"modelTopology": json_format.MessageToDict(graph), "weightsManifest": []}, sort_keys=True)
    return [*binary, *texts, gzip.compress(binary[0], mtime=0), texts[0].decode().encode("utf-16"), tfjs.encode()]


def damaged(chance: random.Random, originals: list[bytes]) -> bytes:
    data, other = bytearray(chance.choice(originals)), chance.choice(originals)
    at, start = chance.randrange(len(data)), chance.randrange(len(other))
    match chance.choice(["cut", "flip", "flip", "splice"]):
        case "cut":
            del data[at:]
        case "flip":
            data[at] ^= 1 << chance.randrange(8)
        case "splice":
            data[at : at + chance.randrange(20)] = other[start : start + chance.randrange(40)]
    return bytes(data)


def with_odd_value(chance: random.Random, value: Any) -> Any:
    if isinstance(value, dict) and value and chance.random() < 0.9:
        key = chance.choice(sorted(value))
        return value | {key: with_odd_value(chance, value[key])}
    if isinstance(value, list) and value and chance.random() < 0.5:
        return [with_odd_value(chance, value[0]), *value[1:]]
    return chance.choice(ODD_VALUES)


def try_file(store: gstore.Store, data: bytes, repair: bool, scratch: Path) -> None:
    """What loads can be read, and exports to something that loads as the same."""
    graph = store.load("fuzzed", data, repair=repair)
    try:
        view = graph.view()
        for node in view.values():
            for value in node.attrs.values():
                with suppress(gstore.FormatError, gstore.StoreError):
                    np.asarray(value) if isinstance(value, gstore.Tensor) else repr(value)
        view.check()
        kind = view.summary().format
        view.export(scratch / kind, format=kind)
        assert graph.update(scratch / kind, format=kind, repair=True) is None or not graph.diff(1).nodes
    except gstore.Error as error:
        raise AssertionError("a graph that loaded cannot be used") from error
    finally:
        store.drop("fuzzed")


def fuzz(
    store: gstore.Store, cases: int, seed: int, files: list[bytes], kinds: Sequence[str] = READING_KINDS
) -> Counter[str]:
    """Returns how often each outcome came up."""
    chance, outcomes, originals = random.Random(seed), Counter(), samples() + files
    graph, scripts = store.load("net", EXAMPLE), [json.dumps(edit).encode() for edit in EDITS]
    damage = partial(damaged, chance)
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings():
        warnings.simplefilter("ignore", gstore.GraphWarning)
        for case in range(cases):
            faulthandler.dump_traceback_later(SECONDS_PER_CASE, exit=True, file=2)
            kind = chance.choice(kinds)
            try:
                if kind == "file":
                    try_file(store, damaged(chance, originals), chance.random() < 0.5, Path(scratch))
                elif kind == "checkpoint":
                    try_checkpoint(store, chance, lambda data: damaged(chance, [data]), Path(scratch))
                elif kind == "pattern":
                    try_pattern(graph, chance, damage)
                elif kind == "rewrite":
                    try_rewrite(graph, chance, damage)
                elif kind == "rules":
                    try_rules(graph, chance, damage, partial(with_odd_value, chance))
                elif kind == "exchange":
                    try_exchange(chance, damage, Path(scratch))
                elif kind == "revision":
                    graph.view(damaged(chance, REVISIONS).decode(errors="surrogateescape"))
                else:
                    odd = json.dumps(with_odd_value(chance, chance.choice(EDITS))).encode()
                    with graph.mutate(check=chance.random() < 0.5) as m:  # unchecked, an odd edit reaches the store
                        m.run(gstore.read_edits(odd if kind == "edit" else damaged(chance, scripts)))
                    graph.restore(1)
                outcomes[f"{kind} accepted"] += 1
            except gstore.Error as error:
                assert str(error)
                outcomes[f"{kind} refused"] += 1
            except Exception as error:
                raise AssertionError(f"case {case} of seed {seed}") from error
            finally:
                faulthandler.cancel_dump_traceback_later()
    assert list(store.verify()) == ["net"]
    assert not graph.diff(1)
    return outcomes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--cases", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--kind", action="append", choices=sorted(set(ALL_KINDS)), help="only this; may be repeated")
    args = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    with gstore.open(":memory:") as store:
        outcomes = fuzz(
            store, args.cases, args.seed, [file.read_bytes() for file in args.files], args.kind or ALL_KINDS
        )
    print(", ".join(f"{count:,} {outcome}" for outcome, count in sorted(outcomes.items())))


if __name__ == "__main__":
    main()
