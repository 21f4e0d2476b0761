"""Nothing that a release offered may go or change. public_interface.txt is the record, and only ever grows."""

import dataclasses
import inspect
import json
import os
import shlex
from pathlib import Path

from click.testing import CliRunner
from graphs import meta_graph

import gstore
from gstore.cli import main

RECORD = Path(__file__).with_name("public_interface.txt")
JSON_COMMANDS = """
    load m.meta --as g; export g out.meta; check g; list; info g; node g y; find g; trace g y; sort g; frames g;
    frames g y; repeats g; repeats g --scopes --match w; set g y --op Add --dry-run; set g y --op Add; rename g y z;
    remove g loss; edit g edits.json; extract g z; prune g z; sort g --commit; log g; show g@3; diff g@2 g@3;
    diff g --stat; blame g z; revert g@2; restore g@1; tag g v1; fork g h; load m.meta --as h --update; drop h;
    list --dropped; verify
"""
DATA_KEYS = {"ops", "devices", "functions", "inputs", "outputs", "attrs", "signatures", "kept", "placeholders", "edits"}


def parameters(name, function):
    """A line for each, so that adding an optional one changes no line."""
    yield f"{name}()"
    for position, each in enumerate(inspect.signature(function).parameters.values()):
        place = "keyword" if each.kind is each.KEYWORD_ONLY else f"{each.kind.description} {position}"
        if each.name != "self":
            yield f"{name}() {each.name}: {place}, {'required' if each.default is each.empty else repr(each.default)}"


def python_lines():
    yield from (f"gstore.proto.{getattr(gstore.proto, name).DESCRIPTOR.name}" for name in gstore.proto.__all__)
    for name in gstore.__all__:
        value = getattr(gstore, name)
        if not inspect.isclass(value):
            yield from parameters(name, value)
            continue
        bases = [
            base.__name__
            for base in value.__mro__
            if base.__name__ in (*gstore.__all__, "Mapping", "KeyError", "tuple", "list", "int")
        ]
        aliases = [other for other in gstore.__all__ if getattr(gstore, other) is value]
        yield from (f"{name} is a {base}" for base in (*bases, *aliases))
        fields = (
            [f.name for f in dataclasses.fields(value)]
            if dataclasses.is_dataclass(value)
            else getattr(value, "_fields", ())
        )
        yield from (f"{name}.{field}: field {at}" for at, field in enumerate(fields) if field[0] != "_")
        for member, found in vars(value).items():
            if member[0] != "_" and member not in fields:
                yield from parameters(f"{name}.{member}", found) if inspect.isfunction(found) else [f"{name}.{member}"]


def command_lines():
    for name, command in {"": main, **main.commands}.items():
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        yield f"gstore {name} takes {[(each.nargs, each.required) for each in arguments]}"
        for option in (each for each in command.params if each not in arguments):
            yield from (f"gstore {name} {flag} takes {0 if option.is_flag else option.nargs}" for flag in option.opts)


def keys(value, path):
    for item in value if isinstance(value, list) else [value]:
        for key, inner in item.items() if isinstance(item, dict) else ():
            yield f"{path}.{key}"
            yield from keys(inner, f"{path}.{key}") if key not in DATA_KEYS else ()


def output_lines():
    Path("m.meta").write_bytes(meta_graph().SerializeToString())
    Path("edits.json").write_text('{"do": "set_device", "node": "x", "device": "/cpu:0"}')
    for line in map(str.strip, JSON_COMMANDS.split(";")):
        result = CliRunner().invoke(main, ["--store", "s.db", *shlex.split(line), "--json"], catch_exceptions=False)
        yield from keys(json.loads(result.stdout), f"gstore {line} prints ")
    with gstore.open("s.db") as store:
        for (view,) in store.sql("SELECT name FROM sqlite_master WHERE type = 'view'"):
            yield from (
                f"{view} column {at}: {name}" for at, name in enumerate(store.sql(f"SELECT * FROM {view}").columns)
            )


def test_the_public_interface_only_grows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    current, recorded = {*python_lines(), *command_lines(), *output_lines()}, set(RECORD.read_text().splitlines())
    assert sorted(recorded - current) == [], "these were promised"
    if os.environ.get("UPDATE_RECORDS"):
        RECORD.write_text("".join(f"{line}\n" for line in sorted(current)))
    else:
        assert sorted(current - recorded) == [], "if these are meant to be public, run UPDATE_RECORDS=1 scripts/test"
