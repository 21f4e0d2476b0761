"""Modules that are reached as lazy attributes of their packages, which neither mypy nor import-linter follows."""

import ast
from graphlib import TopologicalSorter

import pytest
from graphs import ROOT


def module_name(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


TREES = {module_name(path): ast.parse(path.read_text()) for path in (ROOT / "gstore").rglob("*.py")}
PACKAGES = {module_name(path) for path in (ROOT / "gstore").rglob("__init__.py")}


def imported_names(tree):
    """The full name of all that a module imports with `from`, by the name that it gets there."""
    imports = [each for each in ast.walk(tree) if isinstance(each, ast.ImportFrom)]
    return {alias.asname or alias.name: f"{each.module}.{alias.name}" for each in imports for alias in each.names}


def lazy_modules(tree):
    """The modules that a module reaches through a package, as in `analysis.order.topological_order`."""
    packages = {name: full for name, full in imported_names(tree).items() if full in PACKAGES}
    for each in ast.walk(tree):
        if isinstance(each, ast.Attribute):
            first, _, rest = ast.unparse(each).partition(".")
            if first in packages and f"{packages[first]}.{rest}" in TREES:
                yield f"{packages[first]}.{rest}"


@pytest.fixture(scope="module")
def lazy():
    return {name: set(lazy_modules(tree)) for name, tree in TREES.items()}


def test_the_stubs_list_exactly_the_modules_that_are_reached_lazily(lazy):
    stubs = [path for path in (ROOT / "gstore").glob("*/**/__init__.pyi") if path.parent.name != "proto"]
    listed = {f"{module_name(path)}.{name}" for path in stubs for name in imported_names(ast.parse(path.read_text()))}
    assert listed == set().union(*lazy.values())


def test_lazy_imports_hide_no_import_cycle(lazy):
    needs = {}
    for name, tree in TREES.items():
        imported = {full if full in TREES else full.rpartition(".")[0] for full in imported_names(tree).values()}
        needs[name] = (imported | lazy[name]) & (TREES.keys() - PACKAGES)
    assert set(TopologicalSorter(needs).static_order()) == set(TREES)
