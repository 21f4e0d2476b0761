"""The manual's examples run, and it covers the whole interface.

In a page, `sh` blocks must succeed, and `console` and `pycon` blocks must also print what they show. A `python` block
that starts with a file's name as a comment is saved as that file. `bash` blocks are not run.
"""

import builtins
import collections.abc
import doctest
import inspect
import io
import os
import re
import shlex
import subprocess
import sys
import typing
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import click
import pytest
import python_reference
from fault_kinds import fault_kinds
from graphs import ROOT

import gstore
from gstore.cli import main

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(DOCS.rglob("*.md"))]
BLOCK = re.compile(r"^```(sh|console|pycon|python(?=\n# \w+\.py))\n(.*?)^```", re.DOTALL | re.MULTILINE)
RUNS_A_MODEL = re.compile(r"^gstore (run|compare|bisect) ", re.MULTILINE)
NEEDS_A_SHELL = re.compile(r"^(?!gstore |$)|[|&<>$]", re.MULTILINE)


class Terminal(io.StringIO):
    def isatty(self):
        return True


class ErrorsOn(io.StringIO):
    """Standard error that shows on a terminal, but does not pass for one, which would get a progress bar."""

    def __init__(self, terminal):
        super().__init__()
        self.write = terminal.write


@pytest.fixture
def clone(tmp_path, monkeypatch):
    """Work in a folder that has the examples, with the command and this Python on the path."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GSTORE", raising=False)
    monkeypatch.setenv("COLUMNS", "120")
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "bin").mkdir()
    for name, arguments in {"gstore": "-m gstore", "python": ""}.items():
        program = tmp_path / "bin" / name
        program.write_text(f'#!/bin/sh\nexec "{sys.executable}" {arguments} "$@"\n')
        program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)


def run_command(line):
    """Run a gstore command in this process, which is quick. Return its exit code, and what a terminal would show."""
    screen = Terminal()
    with redirect_stdout(screen), redirect_stderr(ErrorsOn(screen)), pytest.raises(SystemExit) as ending:
        main(shlex.split(line, comments=True)[1:], prog_name="gstore")
    return ending.value.code, click.unstyle(screen.getvalue())


def run_script(code):
    if NEEDS_A_SHELL.search(code):
        done = subprocess.run(["bash", "-e", "-c", code], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return
    for line in filter(None, code.splitlines()):
        status, printed = run_command(line)
        assert status == 0, f"{line}\n{printed}"


def run_transcript(code):
    for line, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", code, re.MULTILINE):
        status, printed = run_command(line)
        assert [each.rstrip() for each in printed.splitlines()] == shown.splitlines(), f"{line}\n{printed}"
        assert status == (1 if shown.startswith("error:") else 0)


@pytest.mark.parametrize("page", [str(page.relative_to(ROOT)) for page in PAGES if BLOCK.search(page.read_text())])
def test_the_examples_run(page, clone):
    blocks = BLOCK.findall((ROOT / page).read_text())
    if any(RUNS_A_MODEL.search(code) for _, code in blocks):
        pytest.importorskip("tensorflow")
    names = {}
    for language, code in blocks:
        if language == "sh":
            run_script(code)
        elif language == "console":
            run_transcript(code)
        elif language == "python":
            Path(code.split()[1]).write_text(code)
        else:
            example = doctest.DocTestParser().get_doctest(code, names, page, page, 0)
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
    [job] = re.findall(r"```bash\n(.*?)```", (DOCS / "how-to/gate.md").read_text(), re.DOTALL)
    done = subprocess.run(["sh", "-c", job, "gate.sh", "examples/monday", new], capture_output=True, text=True)
    assert done.returncode == status and said in done.stdout


def test_every_link_leads_to_a_file():
    """The site's build checks the anchors too, but not the README."""
    for page in PAGES:
        for target in re.findall(r"\]\(([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_every_kind_of_fault_is_in_the_manual():
    listed = set(re.findall(r"`(\w+)`", (DOCS / "reference/errors.md").read_text()))
    assert sorted(fault_kinds() - listed) == []


def assert_is_current(page, expected):
    if os.environ.get("UPDATE_RECORDS"):
        page.write_text(expected)
    assert page.read_text() == expected, "run UPDATE_RECORDS=1 pytest tests/test_docs.py -k reference"


def test_the_command_reference_is_the_help():
    page = DOCS / "commands.md"
    root = click.Context(main, info_name="gstore", **main.context_settings, terminal_width=100)
    contexts = [root, *(click.Context(command, root, name) for name, command in main.commands.items())]
    assert all("Example: gstore" in context.get_help() for context in contexts[1:])
    introduction = page.read_text().partition("-->\n")[0] + "-->\n"
    helps = "".join(f"\n## {each.command_path}\n\n```\n{each.get_help()}\n```\n" for each in contexts)
    assert_is_current(page, introduction + helps)


def test_the_python_reference_is_the_docstrings():
    for name, expected in python_reference.pages().items():
        assert_is_current(DOCS / "reference/python" / name, expected)


def test_every_public_name_and_field_is_documented():
    documented = [name for _, names in python_reference.PAGES.values() for name in names.split()]
    assert sorted(documented) == sorted(gstore.__all__)
    for cls in filter(inspect.isclass, (getattr(gstore, name) for name in documented)):
        assert [field for field in python_reference.fields(cls) if f"`{field}" not in cls.__doc__] == [], cls


def test_every_type_in_a_signature_is_public_or_explained():
    declarations = re.findall(r"```python\n(?!>>>)(.*?)```", "".join(python_reference.pages().values()), re.DOTALL)
    used = set(re.findall(r"\b[A-Z]\w*", "".join(declarations)))
    explained = re.findall(r"`(\w+)`", (DOCS / "reference/python/index.md").read_text())
    standard = [*dir(builtins), *dir(typing), *dir(collections.abc), "PathLike"]
    of_libraries = ["DataFrame", "Message", "MultiDiGraph", "NDArray"]
    unknown = used.difference(gstore.__all__, explained, standard, of_libraries)
    assert [name for name in unknown if not hasattr(gstore.proto, name)] == []


def test_the_files_that_the_design_names_exist():
    paths = re.findall(r"`([\w/]+/(?:\w+\.\w+)?)`", (ROOT / "docs/design.md").read_text())
    assert len(paths) > 30
    assert [path for path in paths if not (ROOT / path).exists() and not (ROOT / "gstore" / path).exists()] == []
