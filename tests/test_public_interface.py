"""Nothing that a release offered may go or change. public_interface.txt is the record, and only ever grows."""

import dataclasses
import enum
import inspect
import json
import os
import shlex
import shutil
from pathlib import Path

from click.testing import CliRunner
from fault_kinds import fault_kinds, literals
from graphs import EXAMPLE, meta_graph
from released import EXAMPLES, open_released_store
from variable_models import KERAS

import gstore
from gstore.cli import main

RECORD = Path(__file__).with_name("public_interface.txt")
JSON_COMMANDS = """
    load m.meta --as g; export g out.meta; check g; list; info g; node g y; find g; trace g y; sort g; frames g;
    frames g y; repeats g; repeats g --scopes --match w; set g y --op Add --dry-run; set g y --op Add; rename g y z;
    remove g loss; edit g edits.json; extract g z; prune g z; sort g --commit; log g; show g@3; diff g@2 g@3;
    diff g --stat; blame g z; revert g@2; restore g@1; tag g v1; fork g h; load m.meta --as h --update; drop h;
    list --dropped; verify; load keras --as k; vars k --stats; fork g f; rename f y other; set g x --device /cpu:0;
    merge g f --dry-run; cherry-pick g f@2; rebase f g; set f other --op Sub; set g other --op Div; merge g f;
    push g other.db; pull other.db g --as pulled; match k Tanh(x); rewrite k Tanh(x) Relu(x); freeze k; fold k;
    rules k --deny-op Print; rules k
"""
DATA_KEYS = {
    "ops",
    "devices",
    "functions",
    "inputs",
    "outputs",
    "attrs",
    "signatures",
    "kept",
    "placeholders",
    "edits",
    "tensors",
}
KIND_PREFIX = "fault kind "
JSON_VALUES = ["x", 0, True, ["x"], {}]
NEVER_LOGGED = [{"do": "reset"}, {"do": "add_node", "name": "x", "op": "NoOp"}]


def parameters(name, function):
    """A line for each, so that adding an optional one changes no line."""
    yield f"{name}()"
    for position, each in enumerate(inspect.signature(function).parameters.values()):
        place = "keyword" if each.kind is each.KEYWORD_ONLY else f"{each.kind.description} {position}"
        if each.name != "self":
            yield f"{name}() {each.name}: {place}, {'required' if each.default is each.empty else repr(each.default)}"


def own_members(cls):
    """With those of its private bases."""
    private = [base for base in cls.__mro__ if base.__module__.startswith("gstore") and base not in public_classes()]
    return {name: member for base in (*private, cls) for name, member in vars(base).items()}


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
        for member, found in own_members(value).items():
            if member[0] != "_" and member not in fields:
                yield from parameters(f"{name}.{member}", found) if inspect.isfunction(found) else [f"{name}.{member}"]


def instances(store):
    """One of each public class that does not declare its fields."""
    graph = store.load("instances", EXAMPLE)
    view = graph.view()
    constant = view["hidden/kernel"]
    yield from (store, store.sql("SELECT 1"), graph, graph.preview, view, view.frames(), constant, constant.attrs)
    yield from (view.match("Relu(x)"), *view.match("Relu(x)"))
    yield constant.attrs["value"]
    variables = store.load("variables", KERAS).view().variables
    yield from (variables, variables["conv/kernel"])
    with graph.mutate(dry_run=True) as m:
        yield from (m, m.add_node("added", "NoOp"))
    fault = gstore.Fault("kind", "message")
    yield from (each(fault) for each in public_classes() if issubclass(each, Exception))


def public_classes():
    return [value for name in gstore.__all__ if inspect.isclass(value := getattr(gstore, name))]


def declares_fields(cls):
    return dataclasses.is_dataclass(cls) or issubclass(cls, tuple | enum.Enum)


def attribute_lines(store):
    """An attribute has the line that a property would have, so that one can become the other."""
    unseen = {each for each in public_classes() if not declares_fields(each)}
    for instance in instances(store):
        cls = type(instance)
        unseen.discard(cls)
        inherited = {name for base in cls.__mro__ if not base.__module__.startswith("gstore") for name in vars(base)}
        for name in set(dir(instance)) - inherited:
            if name[0] != "_" and not inspect.isroutine(getattr(cls, name, None)):
                yield f"{cls.__name__}.{name}"
    assert not unseen, "add one of each to instances()"


def is_readable(edit):
    try:
        gstore.read_edits(json.dumps([edit]).encode())
    except gstore.FormatError:
        return False
    return True


def form_lines(edit):
    """What a script may add to this edit and leave out of it, found by trying."""
    verb = edit["do"]
    assert is_readable(edit), edit
    method_parameters = inspect.signature(
        getattr(gstore.Mutation, verb, lambda: None)
    ).parameters  # some are only logged
    for key in {*edit, *method_parameters, "function"} - {"do"}:
        if key in edit or any(is_readable(edit | {key: value}) for value in JSON_VALUES):
            yield f"edit {verb} takes {key}"
    required = [key for key in edit if not is_readable({other: edit[other] for other in edit if other != key})]
    yield f"edit {verb} needs only {sorted(required)}"


def edit_lines(store):
    logged = [edit for example in EXAMPLES.values() for edit in example.commit(store).revision().edits]
    for edit in logged:
        yield from (f"edit {edit['do']} logs {key}" for key in edit)
    for edit in logged + NEVER_LOGGED:
        yield from form_lines(edit)
    methods = {name for name, _ in inspect.getmembers(gstore.Mutation, inspect.isfunction) if name[0] != "_"}
    untried = methods - {"function", "run"} - {edit["do"] for edit in logged + NEVER_LOGGED}
    assert not untried, "add an example of each to released.py"


def kind_lines(recorded):
    """A recorded kind stays while its literal is in the source, however it is raised."""
    promised = {line.removeprefix(KIND_PREFIX) for line in recorded if line.startswith(KIND_PREFIX)}
    return [KIND_PREFIX + kind for kind in fault_kinds() | (promised & literals())]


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
    shutil.copytree(KERAS, "keras")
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
    recorded = set(RECORD.read_text().splitlines())
    current = {*python_lines(), *command_lines(), *output_lines(), *kind_lines(recorded)}
    with open_released_store(tmp_path) as store:
        current |= {*attribute_lines(store), *edit_lines(store)}
    assert sorted(recorded - current) == [], "these were promised"
    if os.environ.get("UPDATE_RECORDS"):
        RECORD.write_text("".join(f"{line}\n" for line in sorted(current)))
    else:
        assert sorted(current - recorded) == [], "if these are meant to be public, run UPDATE_RECORDS=1 scripts/test"
