"""The manual's examples run, and it covers the whole interface."""

import doctest
import os
import re
import subprocess
import sys

import click
import pytest
from fault_kinds import fault_kinds
from graphs import ROOT

import gstore
from gstore.cli import main

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(sh|pycon)\n(.*?)^```", re.DOTALL | re.MULTILINE)


@pytest.fixture
def clone(tmp_path, monkeypatch):
    """Work in a folder that has the examples, with the command on the path."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GSTORE", raising=False)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    command = tmp_path / "bin/gstore"  # a program, since git runs it too
    command.parent.mkdir()
    command.write_text(f'#!/bin/sh\nexec "{sys.executable}" -m gstore "$@"\n')
    command.chmod(0o755)
    monkeypatch.setenv("PATH", str(command.parent), prepend=os.pathsep)


@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name)
def test_the_examples_run(page, clone):
    if page.name == "gate.md":
        pytest.importorskip("tensorflow")
    names = {}
    for language, code in BLOCK.findall(page.read_text()):
        if language == "sh":
            done = subprocess.run(["bash", "-e", "-c", code], capture_output=True, text=True)
            assert done.returncode == 0, done.stderr
        else:
            example = doctest.DocTestParser().get_doctest(code, names, page.name, str(page), 0)
            assert doctest.DocTestRunner().run(example, clear_globs=False).failed == 0
            names = example.globs


@pytest.mark.parametrize(
    ("new", "status", "said"),
    [("examples/tuesday", 0, "head/kernel"), ("renamed", 1, "is gone"), ("absent", 2, "could not be checked")],
)
def test_the_job_for_ci_gates_a_release(clone, memory, new, status, said):
    graph = memory.load("net", "examples/tuesday")
    with graph.mutate() as m:
        m.rename_output("output_0", "scores")
    graph.view().export("renamed")
    [job] = re.findall(r"```bash\n(.*?)```", (ROOT / "docs/gate.md").read_text(), re.DOTALL)
    done = subprocess.run(["sh", "-c", job, "gate.sh", "examples/monday", new], capture_output=True, text=True)
    assert done.returncode == status and said in done.stdout


def test_every_link_leads_to_a_file():
    for page in PAGES:
        for target in re.findall(r"\]\(([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_every_public_name_is_documented():
    manual = "".join(page.read_text() for page in PAGES)
    assert [name for name in gstore.__all__ if not re.search(rf"[`._]{name}\b", manual)] == []


def test_every_kind_of_fault_is_in_the_manual():
    page = (ROOT / "docs/python.md").read_text()
    tables = page.partition("\n## Errors\n")[2]
    listed = set(re.findall(r"`(\w+)`", tables))
    assert sorted(fault_kinds() - listed) == []


def test_the_command_reference_is_the_help():
    page = ROOT / "docs/commands.md"
    root = click.Context(main, info_name="gstore", **main.context_settings, terminal_width=100)
    contexts = [root, *(click.Context(command, root, name) for name, command in main.commands.items())]
    assert all("Example: gstore" in context.get_help() for context in contexts[1:])
    introduction = page.read_text().partition("-->\n")[0] + "-->\n"
    expected = introduction + "".join(f"\n## {each.command_path}\n\n```\n{each.get_help()}\n```\n" for each in contexts)
    if os.environ.get("UPDATE_RECORDS"):
        page.write_text(expected)
    assert page.read_text() == expected, "run UPDATE_RECORDS=1 scripts/test"


def test_the_files_that_the_design_names_exist():
    paths = re.findall(r"`([\w/]+/(?:\w+\.\w+)?)`", (ROOT / "docs/design.md").read_text())
    assert len(paths) > 30
    assert [path for path in paths if not (ROOT / path).exists() and not (ROOT / "gstore" / path).exists()] == []
