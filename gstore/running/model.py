"""Running one model: its signature as it is stored, or any tensors of its flat view."""

import shutil
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from gstore.analysis.checks.interface import signature_of_nodes
from gstore.analysis.flat.flatten import named_by_signature
from gstore.analysis.flat.state import FlatState, flattened
from gstore.core import elements, inputs
from gstore.core.errors import FormatError, NotFoundError, RunError
from gstore.core.inputs import Input
from gstore.core.reporting import report
from gstore.core.rows import MAIN
from gstore.formats import export, kinds, targets
from gstore.formats.assemble import Contents
from gstore.running import made_up
from gstore.running.child import Child, started
from gstore.running.feeds import Arrays, Feeds, fitted, given_values
from gstore.running.interface import interface_of, ports_of
from gstore.running.made_up import Need
from gstore.running.options import RunOptions
from gstore.running.program import fed_paths, label, part, program
from gstore.running.trust import refuse_untrusted
from gstore.tf.absent_weights import refuse_absent_weights
from gstore.tf.state import State, ValueRead

T = TypeVar("T")


class Model:
    """One signature of a model, or a whole graph that has none, which a child process loads when it is first run."""

    def __init__(self, child: Child, state: State, options: RunOptions) -> None:
        state.reader.require_values()
        refuse_absent_weights(state)
        self._child = child
        self._trust = options.trust
        self._loaded: dict[State, int] = {}  # the number that each served graph has in the child
        self.state = state
        self.label = label(state)
        self.key = state.signatures.choose(options.signature)
        if self.key is not None:
            named_by_signature(state, self.key, state.body(MAIN).columns())  # raises if a node is absent
        self.interface = interface_of(state, self.key)

    @cached_property
    def flat(self) -> FlatState:
        """The flat view of what is run."""
        return flattened(self.state, MAIN, self.key)

    def needs(self) -> dict[str, Need]:
        """Return what each required input has to be like, if it is to be made up."""
        return {key: made_up.need_of(self.flat, key, self.interface.inputs[key]) for key in self.interface.required}

    def outputs(self, values: Mapping[str, Any]) -> Arrays:
        """Run the model as TensorFlow Serving would, and return its outputs by key."""
        if not self.interface.outputs:
            raise NotFoundError.of("no_key", f"{self.label} has no outputs; name the tensors that you want")
        fetched = [port.tensor for port in self.interface.outputs.values()]
        return dict(zip(self.interface.outputs, self._run(self._stored_part, values, fetched), strict=True))

    def tensors(self, values: Mapping[str, Any], fetched: list[Input]) -> list[Any]:
        """Run the flat view, and return the values of some of its tensors."""
        return self._run(self._flat_part, values, fetched)

    def choose_tensors(self, fetched: list[Input], fed: Iterable[str]) -> None:
        """Let a graph without signatures be fed any of its tensors, and need only the inputs that `fetched` need.

        Call it before the model is run.
        """
        if self.key is not None:
            return
        is_as_stored = self.flat.inlined_nodes is None
        outputs = [read.tensor_name for read in fetched] if fetched and is_as_stored else self.interface.outputs
        inputs_there = [
            name for name in fed if isinstance(name, str) and self.state.body(MAIN).node(inputs.parse(name).src)
        ]
        self.interface = ports_of(signature_of_nodes(self.state, outputs, inputs_there))

    def unload(self) -> None:
        """Free the model's memory in the child, and its files."""
        for number in self._loaded.values():
            self._child.ask(f"unload {self.label}", "unload", number)
        self._loaded = {}
        if "_folder" in vars(self):
            shutil.rmtree(vars(self).pop("_folder"))

    @cached_property
    def _named(self) -> list[Input]:
        """The stored tensors that are fed or fetched."""
        return [port.tensor for ports in self.interface for port in ports.values()]

    @cached_property
    def _stored_part(self) -> FlatState:
        """The stored nodes and functions that the outputs need."""
        return part(self.state, self._named)

    @cached_property
    def _flat_part(self) -> FlatState:
        """The flat view, or where that is the same, the stored nodes."""
        return self._stored_part if self.flat.inlined_nodes is None else self.flat

    @cached_property
    def _folder(self) -> Path:
        """A folder with the model's checkpoint and assets."""
        folder = self._child.new_folder()
        with targets.reporting_write_errors(folder):
            export.write_side_files(self.state.reader, folder)
        return folder

    def _run(self, served: FlatState, values: Mapping[str, Any], fetched: list[Input]) -> list[Any]:
        """Feed a user's values to one of the model's graphs, and return some tensors."""
        arrays = fitted(values, self.interface, self.label)
        ports = self.interface.inputs if served.signature is None else interface_of(served, served.signature).inputs
        if served not in self._loaded:
            self._load(served)
        feeds: dict[str, Any] = self._paths_in(served)
        feeds |= {ports[key].tensor.tensor_name: array for key, array in arrays.items()}
        report(f"Running {self.label}")
        results = self._child.ask(
            f"run {self.label}", "run", self._loaded[served], feeds, [read.tensor_name for read in fetched]
        )
        return [np.array(each, object) if isinstance(each, bytes) else np.asarray(each) for each in results]

    def _load(self, served: FlatState) -> None:
        """Vet the program that serves one of the model's graphs, and load it in the child."""
        report(f"Loading {self.label} in TensorFlow")
        whole = program(self.state, served)
        if not self._trust:
            refuse_untrusted(self.state, whole, self._named if served is self._stored_part or self.key else None)
        number = self._child.new_number()
        files = [self._written(graph) for graph in (whole.setup, served)]
        shared = [f"{name}:0" for name in whole.shared]
        self._child.ask(f"load {self.label}", "load", number, *files, shared, whole.steps, self._paths_in(whole.setup))
        self._loaded[served] = number

    def _written(self, graph: State) -> str:
        """Write a graph to a GraphDef file, and return its path."""
        contents = Contents.of(graph.reader)
        path = self._folder / f"graph{self._child.new_number()}.pb"
        with targets.reporting_write_errors(path), path.open("wb") as file:
            file.writelines(contents.stream(contents.message(kinds.GRAPH_DEF)))
        return str(path)

    def _paths_in(self, graph: State) -> dict[str, bytes]:
        """Return the paths that a loader feeds, by the names of those of their tensors that a graph has."""
        paths = fed_paths(self.state, self._folder)
        return {read.tensor_name: bytes(path) for read, path in paths.items() if graph.body(MAIN).node(read.src)}


def with_made_up_inputs(needs: dict[str, Need], seed: int, work: Callable[[Arrays], T]) -> T:
    """Return the result of `work` on the first made-up inputs that TensorFlow takes."""
    errors = []
    tried = []
    for sizes in made_up.SIZES:
        values = made_up.made_up(needs, sizes, seed)
        shapes = [array.shape for array in values.values()]
        if shapes in tried:
            continue
        tried.append(shapes)
        try:
            return work(values)
        except RunError as error:
            if error.kind != "run_failed":
                raise
            errors.append(error)
    [fault] = errors[0].faults
    raise RunError(replace(fault, advice=made_up.GIVE_INPUTS if needs else None))


def run(state: State, feeds: Feeds | None, tensors: Iterable[str] | None, options: RunOptions) -> Arrays:
    """Run a model once, and return its outputs by key, or the named tensors of its flat view."""
    if state.note_read:  # an open mutation's later edits may be computed from the result
        for name in state.variables:
            state.note_read(ValueRead(name))
    with started(options.timeout) as child:
        model = Model(child, state, options)
        fetched = {name: _flat_tensor(model.flat, name) for name in tensors or ()}
        model.choose_tensors(list(fetched.values()), fed=())

        def work(values: Mapping[str, Any]) -> Arrays:
            """Return what was asked for, given the inputs."""
            if tensors is None:
                return model.outputs(values)
            return dict(zip(fetched, model.tensors(values, list(fetched.values())), strict=True))

        if feeds is None:
            return with_made_up_inputs(model.needs(), options.seed, work)
        values = given_values(feeds, model.interface)
        model.choose_tensors(list(fetched.values()), fed=values)
        return work(values)


def _flat_tensor(flat: FlatState, name: str) -> Input:
    """Return the tensor of a flat view that a user names. Raise if there is none, or it has no values."""
    read = Input(name, 0) if flat.body(MAIN).node(name) else inputs.normalised(name)
    [row] = flat.body(MAIN).require([read.src])
    if read.is_control or not flat.ports(MAIN).exists(row, read):
        raise NotFoundError.of("no_key", f"the {row.op} {row.name!r} has no output {name!r}", row.name)
    dtype = flat.ports(MAIN).dtype(row, read)
    if dtype is not None and dtype.base not in elements.LAYOUTS:
        raise FormatError.of("bad_tensor", f"{name!r} is a {dtype}, which NumPy cannot hold", row.name)
    return read
