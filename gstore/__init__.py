"""A SQL-backed, versioned store for TensorFlow graphs.

The public interface is what `__all__` lists, and `gstore.proto`. Every other module is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gstore import proto as proto
    from gstore.analysis.frames import Frames as Frames
    from gstore.analysis.frames import Loop as Loop
    from gstore.analysis.repeats import Repeat as Repeat
    from gstore.analysis.scopes import ScopeGroup as ScopeGroup
    from gstore.analysis.statistics import Histogram as Histogram
    from gstore.analysis.statistics import Statistics as Statistics
    from gstore.analysis.subgraphs import SubgraphSignature as SubgraphSignature
    from gstore.analysis.summary import Summary as Summary
    from gstore.core.tensor import Tensor as Tensor
    from gstore.history.compare.diff import Change as Change
    from gstore.history.compare.diff import Diff as Diff
    from gstore.history.compare.diff import NodeDiff as NodeDiff
    from gstore.history.compare.diff import VariableDiff as VariableDiff
    from gstore.history.compare.sides import diff as diff
    from gstore.edit.handles import Handle as Handle
    from gstore.core.errors import Advice as Advice
    from gstore.core.errors import BuildError as BuildError
    from gstore.core.errors import Conflict as Conflict
    from gstore.core.errors import ConflictError as ConflictError
    from gstore.core.errors import Error as Error
    from gstore.core.errors import Fault as Fault
    from gstore.core.errors import FormatError as FormatError
    from gstore.core.errors import FrameError as FrameError
    from gstore.core.errors import GraphWarning as GraphWarning
    from gstore.core.errors import InvalidGraphError as InvalidGraphError
    from gstore.core.errors import MutationError as MutationError
    from gstore.core.errors import NotFoundError as NotFoundError
    from gstore.core.errors import SortError as SortError
    from gstore.core.errors import StoreError as StoreError
    from gstore.analysis.flat.layers import Layer as Layer
    from gstore.api.graph import Graph as Graph
    from gstore.history.blame import Blame as Blame
    from gstore.api.match import Match as Match
    from gstore.api.match import Matches as Matches
    from gstore.api.mutation import Mutation as Mutation
    from gstore.api.mutation import read_edits as read_edits
    from gstore.api.node import Attrs as Attrs
    from gstore.api.node import Node as Node
    from gstore.analysis.render.dot import Drawing as Drawing
    from gstore.core.reporting import on_progress as on_progress
    from gstore.analysis.checks.rules import Rules as Rules
    from gstore.api.history_operations import Preview as Preview
    from gstore.api.store import Rows as Rows
    from gstore.api.store import Store as Store
    from gstore.api.store import open as open
    from gstore.api.store import upgrade as upgrade
    from gstore.edit.transforms.report import Report as Report
    from gstore.core.values import DType as DType
    from gstore.core.values import Fanin as Fanin
    from gstore.core.values import Fanout as Fanout
    from gstore.core.values import Forward as Forward
    from gstore.core.values import Frame as Frame
    from gstore.core.values import FunctionRef as FunctionRef
    from gstore.core.values import Origin as Origin
    from gstore.core.values import Place as Place
    from gstore.core.values import Revision as Revision
    from gstore.core.values import Shape as Shape
    from gstore.api.variable import Variable as Variable
    from gstore.api.variable import Variables as Variables
    from gstore.api.view import View as View

# Names are imported on first use, so that `gstore --help` loads neither NumPy nor SQLAlchemy.
_NAMES_BY_MODULE = {
    "render.dot": ["Drawing"],
    "analysis.frames": ["Frames", "Loop"],
    "analysis.repeats": ["Repeat"],
    "analysis.scopes": ["ScopeGroup"],
    "analysis.statistics": ["Histogram", "Statistics"],
    "analysis.subgraphs": ["SubgraphSignature"],
    "analysis.summary": ["Summary"],
    "edit.handles": ["Handle"],
    "transforms.report": ["Report"],
    "mutation": ["Mutation", "read_edits"],
    "errors": [
        "Advice",
        "BuildError",
        "Conflict",
        "ConflictError",
        "Error",
        "Fault",
        "FormatError",
        "FrameError",
        "GraphWarning",
        "InvalidGraphError",
        "MutationError",
        "NotFoundError",
        "SortError",
        "StoreError",
    ],
    "flat.layers": ["Layer"],
    "graph": ["Graph"],
    "diffs.diff": ["Change", "Diff", "NodeDiff", "VariableDiff"],
    "diffs.sides": ["diff"],
    "history.blame": ["Blame"],
    "core.tensor": ["Tensor"],
    "node": ["Attrs", "Node"],
    "reporting": ["on_progress"],
    "match": ["Match", "Matches"],
    "rules.rules": ["Rules"],
    "steps": ["Preview"],
    "store": ["Rows", "Store", "open", "upgrade"],
    "values": ["DType", "Fanin", "Fanout", "Forward", "Frame", "FunctionRef", "Origin", "Place", "Revision", "Shape"],
    "variable": ["Variable", "Variables"],
    "view": ["View"],
}
_MODULES = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}

if not TYPE_CHECKING:
    __all__ = sorted(_MODULES)

    def __getattr__(name):
        if name == "proto":
            return import_module("gstore.proto")
        if name == "__version__":
            return import_module("importlib.metadata").version("gstore-graphs")
        if name not in _MODULES:
            raise AttributeError(f"module 'gstore' has no attribute {name!r}")
        return globals().setdefault(name, getattr(import_module(f"gstore.{_MODULES[name]}"), name))

    def __dir__():
        return [*__all__, "proto"]
