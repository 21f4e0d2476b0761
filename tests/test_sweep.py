"""The sweep in benchmarks/, which must have a job that works for every command and every public method."""

import inspect
import re
import shlex
import sys
from functools import cached_property

import pytest
from graphs import ROOT

import gstore
from benchmarks.sweep import jobs, recommender, stores, timing
from benchmarks.sweep.subject import Subject
from gstore.cli import main


@pytest.fixture(scope="module")
def sqlite(tmp_path_factory):
    return stores.Sqlite(tmp_path_factory.mktemp("stores"))


@pytest.fixture(scope="module")
def subject(sqlite, tmp_path_factory):
    with sqlite.new_store() as target:
        yield Subject(ROOT / "examples", tmp_path_factory.mktemp("files"), target)


def function_behind(member):
    """Return the function that a method or a property runs, or None for any other member of a class."""
    if isinstance(member, property):
        member = member.fget
    elif isinstance(member, cached_property):
        member = member.func
    function = inspect.unwrap(getattr(member, "__func__", member))
    return function if inspect.isfunction(function) else None


def public_functions():
    """Yield every public function, method and property of gstore's own."""
    for name in set(gstore.__all__) - {"proto"}:
        public = getattr(gstore, name)
        members = [public]
        if inspect.isclass(public):
            members = [inspect.getattr_static(public, each) for each in dir(public) if not each.startswith("_")]
        for function in filter(None, map(function_behind, members)):
            if function.__module__.startswith("gstore."):
                yield function


def code_run_by(work):
    """Return the code of every function that some work calls."""
    called = set()
    earlier = sys.gettrace()
    sys.settrace(lambda frame, event, argument: called.add(frame.f_code))
    try:
        work()
    finally:
        sys.settrace(earlier)
    return called


def test_every_command_has_a_job_that_works(tf, subject, sqlite, invoke, tmp_path, monkeypatch):
    commands = [job for job in jobs.jobs_for(subject) if job.startswith("gstore ")]
    assert {job.split()[1] for job in commands} == set(main.commands)
    for number, job in enumerate(commands):
        if job.split()[1] in ("explore", "list"):  # these run as processes, as all do in the sweep
            timing.measure(job, subject, sqlite)
            continue
        folder = tmp_path / str(number)
        folder.mkdir()
        monkeypatch.chdir(folder)
        with sqlite.new_store(subject.target) as target:
            invoke(shlex.join(["--store", target, *timing.arguments_of(job, subject)]))


def test_every_public_method_has_a_job_that_names_and_calls_it(tf, subject, sqlite):
    missing = {function.__code__: function.__qualname__ for function in public_functions()}
    assert {"View.export", "Variables.export", "Node.output_shapes", "Graph.mutate", "open"} < set(missing.values())
    for job in jobs.jobs_for(subject):
        if not job.startswith("gstore "):
            named = re.findall(r"\.(\w+)", job)
            with timing.prepared(job, subject, sqlite) as work:
                called = code_run_by(work)
            missing = {code: name for code, name in missing.items() if not (code in called and code.co_name in named)}
    assert sorted(missing.values()) == []


def test_the_generated_model_is_sound_and_has_about_the_size_asked_for(memory):
    view = memory.load("net", recommender.saved_model(nodes=900, seed=0)).view()
    assert view.check() == []
    assert 900 <= len(view) < 920


def test_the_commands_for_the_generated_model_name_only_what_it_has(sqlite, tmp_path):
    recommender.write(tmp_path, nodes=900)
    with sqlite.new_store() as target:
        generated = Subject(tmp_path, tmp_path, target)
        commands = [job for job in jobs.jobs_for(generated) if job.startswith("gstore ")]
        assert commands and all(timing.arguments_of(job, generated) for job in commands)
