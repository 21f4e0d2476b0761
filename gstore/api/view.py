"""`View`: reading the main graph or a function's body at one revision."""

from __future__ import annotations

from collections.abc import Callable, ItemsView, Iterable, Iterator, Mapping, ValuesView
from functools import partial
from itertools import repeat
from typing import TYPE_CHECKING, Any

import gstore
from gstore import analysis, api, core, formats, running, tf
from gstore.analysis.bounds import REPEATS_BUDGET, SIGNATURE_BUDGET, bound, optional_bound, whole_number
from gstore.api.node import Node
from gstore.api.node_batch import NodeBatch
from gstore.api.tables import Layers
from gstore.core.errors import Fault, FormatError, NotFoundError
from gstore.core.limits import RUN_SECONDS
from gstore.core.reporting import warn
from gstore.core.rows import MAIN, NodeRow
from gstore.core.system.collector import collector_paused
from gstore.core.values import Place
from gstore.formats.kinds import kind_holding
from gstore.tf.state import Identity, State

if TYPE_CHECKING:
    import networkx


_NODES_PER_QUERY = 2000


class View(Mapping[str, Node]):
    """A graph or a function's body at one revision, as a mapping of names to `Node` objects in graph order.

    Get one from `Graph.view`. A view holds no lock, and never changes whatever is committed later. Only `Mutation.view`
    is live.

    Views are equal if they show the same graph, function and revision. `view[name]` is one query, so use `values` or
    `find` to visit many nodes.
    """

    def __init__(self, state: State, body: str = MAIN) -> None:
        self._state = state
        self._body = state.body(body)

    @property
    def revision(self) -> int | None:
        """The number of the revision that the view shows, or None for the view of an open mutation."""
        return self._state.identity.revision

    @property
    def format(self) -> str:
        """The simplest format that holds the whole graph: "graphdef", "metagraph" or "savedmodel"."""
        return kind_holding(self._state.reader.parts())

    def __getitem__(self, name: str) -> Node:
        [row] = self._body.named([name]) or self._require([name])
        return Node(NodeBatch(self._state, self._body, [row]), row)

    def get(self, name: str, default: Any = None) -> Any:
        """Return the node called `name`, or `default` if there is none."""
        return next(self._nodes(self._body.named([name])), default)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self._body.node(name) is not None

    def __iter__(self) -> Iterator[str]:
        return iter(self._body.columns().names)

    def __len__(self) -> int:
        return self._body.count()

    def values(self) -> ValuesView[Node]:
        """Return all the nodes, in graph order. They are read in bulk, which is far quicker than one lookup each."""
        return _Values(self, self._all_nodes)

    def items(self) -> ItemsView[str, Node]:
        """Return a (name, node) pair for each node, in graph order. The nodes are read in bulk."""
        return _Items(self, self._all_nodes)

    def __bool__(self) -> bool:
        return True

    @property
    def _key(self) -> tuple[Identity, str]:
        """The key that identifies the graph, revision and body, for equality and hashing."""
        return self._state.identity, self._body.name

    def __eq__(self, other: object) -> bool:
        return self._key == other._key if isinstance(other, View) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._key)

    def __reduce__(self) -> tuple[Any, ...]:
        return View, (self._state, self._body.name)

    def __repr__(self) -> str:
        return f"<{self._title}>"

    def _repr_html_(self) -> str:
        """Return the view's size, its signatures and a few nodes for Jupyter."""
        return api.view_display.html(self._title, self._state, self._body)

    @property
    def _title(self) -> str:
        """A phrase that says which body, graph and revision the view shows."""
        function = f" function {self._body.name!r} of" if self._body.name else ""
        kind = "Flat view" if isinstance(self._state, analysis.flat.state.FlatState) else "View"
        when = f"at revision {self.revision}" if self.revision else "in a mutation"
        return f"{kind} of{function} {self._state.identity.graph_name!r} {when}"

    def _require(self, names: Iterable[str]) -> list[NodeRow]:
        """Return the rows of the named nodes. If one is missing, raise NotFoundError and say which body has it."""
        try:
            return self._body.require(names)
        except NotFoundError as error:
            analysis.flat.elsewhere.raise_with_location(error, self._state, self._body.name)

    def _nodes(self, rows: list[NodeRow]) -> Iterator[Node]:
        """Yield a Node for each row. The nodes read their edges in batches."""
        for start in range(0, len(rows), _NODES_PER_QUERY):
            batch = NodeBatch(self._state, self._body, rows[start : start + _NODES_PER_QUERY])
            yield from (Node(batch, row) for row in batch.rows)

    def _all_nodes(self) -> Iterator[Node]:
        """Yield every node of the body, in graph order."""
        for batch in api.visits.batches(self._state, self._body):
            yield from map(Node, repeat(batch), batch.rows)

    def find(
        self,
        name: str | None = None,
        *,
        op: str | None = None,
        device: str | None = None,
        attrs: Mapping[str, Any] | None = None,
        all_functions: bool = False,
        ignore_case: bool = False,
        limit: int | None = None,
    ) -> list[Node]:
        """Return the nodes that match all of the given filters, in graph order.

        In `name`, `op` and `device`, `*` stands for any text, slashes included, and `?` for one character.
        `ignore_case` makes capital and small letters match each other. `attrs` gives the values that attributes must
        have, where an attribute that a node leaves out counts as its op's default. Plain numbers match a tensor of any
        type that has those values, and an array matches only its own type.

        With `all_functions`, the nodes of every function follow, without their stand-ins, and `Node.origin` says where
        each is. Without it, a search that finds nothing warns if functions have matches. `limit` bounds the number of
        nodes returned.
        """
        query = analysis.search.Query(name, op, device, attrs or {}, ignore_case)
        limit = optional_bound(limit, "limit")
        found = matching_nodes(self, query, all_functions, limit)
        may_mislead = not found and not all_functions and limit != 0
        if may_mislead and (hint := search_hint(self, query, any_found=False)):
            warn(hint)
        return found

    def match(self, pattern: str, *, limit: int | None = None, budget: int | None = None) -> gstore.Matches:
        """Return the places where a pattern such as "Relu(BiasAdd(MatMul(x, w), _))" fits.

        There is at most one match for each root node. Matches come in graph order, and those in the main graph are
        followed by those in its functions. `limit` bounds the number of matches returned.

        `budget` bounds the work, in steps that each try one part of the pattern at one node. A search that needs more
        raises StoreError.
        """
        parsed = analysis.patterns.syntax.parse(pattern)
        limit = optional_bound(limit, "limit")
        search = analysis.patterns.search
        state = self._state
        outermost = self._body.name
        with collector_paused():
            found = search.matches_under(state, outermost, parsed, limit, optional_bound(budget, "budget"))
            matches: list[gstore.Match] = []
            for body, in_body in found.items():
                matches += api.match.wrap_matches(state, body, in_body)
            explain = partial(search.nearest_miss, state, outermost, parsed)
            return api.match.Matches(matches[:limit], explain)

    def flatten(self, signature: str | None = None) -> View:
        """Return a flat view of what a signature computes, with calls inlined and pass-through nodes left out.

        By default the signature is `serving_default`, or else the only one. A graph without signatures is shown whole,
        apart from its saver. If, Case and While stay single nodes, whose bodies are in `functions`. A node that writes
        or checks something is there even if no output depends on it.

        A node keeps its own name if no other has it. Otherwise the names of the calls that lead to it come first, as in
        "outer/inner/MatMul". The control edges of calls are kept only where order matters. Recursion is refused, and so
        is a call that does not fit its function.

        Nothing is stored. The flat view of a mutation shows the mutation as it is at this moment.
        """
        flat = analysis.flat.state.flattened(self._state, self._body.name, signature)
        return View(flat)

    def layers(self, signature: str | None = None, depth: int | None = None) -> Layers:
        """Return the layers of what a signature computes, in the order in which they run.

        The signature is chosen as in `flatten`. A layer is the nodes that share the first `depth` levels of their
        names, or by default the first level below the model's own scope. In a graph without signatures, the scopes that
        serve no input, such as initializers, are joined as "(setup)".
        """
        depth = optional_bound(depth, "depth")
        if depth is not None and depth < 1:
            raise FormatError.of("bad_number", f"depth must be 1 or more, not {depth}")
        with collector_paused():
            flat = analysis.flat.state.flattened(self._state, self._body.name, signature)
            return Layers(analysis.flat.layers.layers(flat, depth))

    def ancestors(self, *names: str, depth: int | None = None, control: bool = True) -> list[str]:
        """Return the names of the nodes that the named nodes depend on, nearest first.

        The named nodes themselves are left out. `depth` bounds the distance in edges. Control edges are followed unless
        `control` is false.
        """
        depth = optional_bound(depth, "depth")
        starts = self._require_names(names)
        return list(analysis.reach.walk(self._body, starts, upstream=True, control=control, depth=depth))

    def descendants(self, *names: str, depth: int | None = None, control: bool = True) -> list[str]:
        """Return the names of the nodes that depend on the named nodes, nearest first.

        The named nodes themselves are left out. `depth` bounds the distance in edges. Control edges are followed unless
        `control` is false.
        """
        depth = optional_bound(depth, "depth")
        starts = self._require_names(names)
        return list(analysis.reach.walk(self._body, starts, upstream=False, control=control, depth=depth))

    def path(self, source: str, target: str, *, control: bool = True) -> list[str]:
        """Return the names along a shortest path from `source` to `target`, both included.

        The list is empty if there is no path. Control edges are followed unless `control` is false.
        """
        self._require_names([source, target])
        return analysis.reach.path(self._body, source, target, control)

    def _require_names(self, names: Iterable[str]) -> list[str]:
        """Return the names without repeats. Raise NotFoundError if a node is missing."""
        return [row.name for row in self._require(names)]

    def topological_order(
        self, ignore_cycles: bool = False, extra_dependencies: Iterable[tuple[str, str]] = ()
    ) -> list[str]:
        """Return the names of the nodes in the topological order that TensorFlow gives the exported graph.

        The edge from a NextIteration to a Merge closes a loop, and is allowed. Any other cycle raises SortError, unless
        `ignore_cycles` is set. Each pair of names in `extra_dependencies` counts as a further edge, from the first node
        to the second.
        """
        columns = self._body.columns()
        positions = analysis.order.topological_order(columns, ignore_cycles, list(extra_dependencies))
        return columns.name_column.at(positions)

    def frames(self) -> gstore.Frames:
        """Return the control-flow frame of each node. Raises FrameError if the frames contradict each other."""
        return analysis.frames.frames(self._body.columns())

    def subgraph_signature(
        self, names: Iterable[str], *, attrs: bool = False, budget: int = SIGNATURE_BUDGET
    ) -> gstore.SubgraphSignature:
        """Return a canonical form of the named nodes and the edges among them.

        Two subgraphs have equal signatures if their ops, ports and control edges match. Names, order, devices and edges
        that leave the set do not count, nor does the order of a commutative op's inputs. With `attrs`, attributes other
        than colocations must match too. `budget` bounds the steps of the search.
        """
        budget = bound(budget, "budget")
        rows = self._require([names] if isinstance(names, str) else names)
        edges = self._body.inputs([row.id for row in rows])
        columns = core.columns.Columns.of(rows, edges)
        patterns = analysis.subgraphs.LabelledBody(columns, self._state, self._body.name, attrs, budget)
        return patterns.signature(range(len(rows)))

    def repeats(
        self, size: int, *, attrs: bool = False, max_fanout: int | None = None, budget: int = REPEATS_BUDGET
    ) -> list[gstore.Repeat]:
        """Return the connected subgraphs of `size` nodes, grouped by subgraph signature, commonest first.

        With `attrs`, attributes must match too. Nodes with more than `max_fanout` consumers are left out. Raises
        StoreError if the search takes more than `budget` steps.

        A subgraph counts if it holds all or none of each member's control inputs. The same goes for the regular inputs
        of an op that is commutative or takes a list. A node with many consumers is in very many subgraphs, which is
        what `max_fanout` is for.
        """
        size = whole_number(size, "size")
        max_fanout = optional_bound(max_fanout, "max_fanout")
        budget = bound(budget, "budget")
        with collector_paused():
            columns = self._body.columns()
            return analysis.repeats.repeats(columns, self._state, self._body.name, size, attrs, max_fanout, budget)

    def scope_groups(self, pattern: str | None = None, *, attrs: bool = False) -> list[gstore.ScopeGroup]:
        """Return the name scopes that repeat, grouped by subgraph signature, commonest first.

        It compares the scopes that `pattern` matches, or by default those whose names differ only in numbers. With
        `attrs`, attributes must match too.
        """
        with collector_paused():
            patterns = analysis.subgraphs.LabelledBody(self._body.columns(), self._state, self._body.name, attrs)
            return analysis.scopes.scope_groups(patterns, pattern)

    def draw(
        self,
        *names: str,
        hops: int = 2,
        scope: str | None = None,
        depth: int | None = None,
        findings: Iterable[Fault] = (),
    ) -> gstore.Drawing:
        """Return a drawing of some nodes' surroundings, of a scope, or of the whole body.

        With `names`, it shows what lies within `hops` edges of those nodes. Otherwise it shows `scope`, or everything,
        with the names below `depth` levels folded into boxes. By default a flat view is folded into its layers.

        Control edges are dashed, edges carry shapes, and loops are boxed. At most ten neighbours of a node are shown.
        In a graph of over 50,000 nodes there are no shapes, and loops are boxed only if the picture holds a
        control-flow op, since finding either reads the whole graph.

        In the surroundings of `names`, the nodes of `findings` are marked, as in `outline`.
        """
        if names:
            centres = self._require_names(names)
            hops = bound(hops, "hops")
            return analysis.render.draw.neighbourhood(self._state, self._body, centres, hops, list(findings))
        is_whole = self._body.name == MAIN and not scope and depth is None
        if is_whole and isinstance(self._state, analysis.flat.state.FlatState):
            return analysis.render.layers.draw_layers(self._state)
        depth = optional_bound(depth, "depth")
        return analysis.render.draw.folded(self._state, self._body, scope, depth)

    def outline(
        self,
        scope: str | None = None,
        *,
        layer: str | None = None,
        part: range | None = None,
        findings: Iterable[Fault] = (),
    ) -> gstore.Drawing:
        """Return a drawing of one level of the graph: a flat view's layers, or what is in a `layer` or a `scope`.

        Weights are folded into the nodes that read them. The drawing is never too large: if there are too many boxes,
        they are gathered into parts, and `part` opens one of those. The drawing's `places` give the arguments that open
        each box. `findings` are faults from the stored graph's `check`, which are marked on their nodes' boxes.

        A layer of one op is drawn as that node. A scope or layer with a twentieth of the nodes always keeps its own
        box.
        """
        with collector_paused():
            place = Place(None, scope, layer, part)
            return analysis.render.outline.outline(self._state, self._body.name, place, list(findings))

    def check(
        self, rules: gstore.Rules | None = None, *, against: View | gstore.Graph | formats.sources.Source | None = None
    ) -> list[Fault]:
        """Check the graph, and return all findings at once, with errors before warnings. It raises none of them.

        The violations of `rules` come first. By default the rules are the graph's own. A check of the main graph covers
        its functions too, and reads all the weights to verify their checksums and to look for NaNs. A single NaN that
        only marks a missing value passes, such as a feature's default.

        `against` is an earlier model: a view, a graph or a file. Whatever would break its clients is then an error:

        - A signature, an input or an output is gone.
        - An input is new and has no default, or has lost its default.
        - An input or output has another type.
        - An input no longer takes a shape that it took, or an output may have a shape that it could not have.
        - A SavedModel has other tags, or a classify or regress signature has another method.

        The inputs and outputs of a graph without signatures are those that `summary` lists.
        """
        rules = self.rules if rules is None else analysis.checks.rules.checked_rules(rules)
        with collector_paused():
            baseline = None if against is None else model_state(against, self._state.custom_ops)
            return analysis.checks.gate.check(self._state, self._body.name, rules, baseline)

    def run(
        self,
        feeds: running.feeds.Feeds | None = None,
        signature: str | None = None,
        tensors: Iterable[str] | None = None,
        *,
        seed: int = 0,
        trust: bool = False,
        timeout: float = RUN_SECONDS,
    ) -> running.feeds.Arrays:
        """Run a signature in TensorFlow, and return its outputs as arrays by key. It needs the `run` extra.

        The signature is chosen as in `flatten`. With `tensors`, the result has those tensors of the flat view instead.
        A GraphDef's keys are the names of its nodes, and any of its tensors can be fed.

        `feeds` has the inputs by key, or is a .npz or JSON file of them. A model with one input also takes an array, a
        list or a .npy file. Numbers are converted to the input's type, unless that loses more than a float's last
        digits. A sparse tensor has the keys `KEY/indices`, `KEY/values` and `KEY/dense_shape`, and a ragged one has
        `KEY/0`, `KEY/1` and so on.

        Without `feeds`, inputs are made up from `seed`. Floats lie between 0 and 1, ids fit the tables that they index,
        other integers are 0 or 1 or any byte for uint8, and text comes from the model's own tables. An open size is 2
        for the batch, 224 for the side of an image and otherwise 8, and others are tried if those fail.

        Each call loads the model afresh in a child process, as TensorFlow Serving would, from a private temporary
        folder. Raises RunError if TensorFlow fails, or takes more than `timeout` seconds for one step. It also does if
        the model could write files, call Python or reach the network, unless `trust` is set. That covers every unknown
        op, and every stateful op that is not known to keep to memory.
        """
        if isinstance(self._state, analysis.flat.state.FlatState) and signature is None:
            signature = self._state.signature
        options = running.options.RunOptions.of(signature, seed, trust, timeout)
        names = [tensors] if isinstance(tensors, str) else tensors
        return running.model.run(model_state(self, {}), feeds, names, options)

    @property
    def rules(self) -> gstore.Rules:
        """The graph's rules at this revision, which every commit must keep."""
        return analysis.checks.rules.rules_of(self._state.stored.reader)

    def summary(self) -> gstore.Summary:
        """Return the body's size and makeup, as `gstore info` prints them."""
        return analysis.summary.summarise_body(self._state, self._body.name)

    @property
    def functions(self) -> Mapping[str, View]:
        """A mapping from the name of each function in the graph's library to a view of its body.

        A lookup also takes a name without its trailing number, if only one function fits. "@KEY" finds the first
        function under the signature KEY that does more than call another.

        In a body, each argument is a stand-in node, which is called `arg:NAME` if a node has its name. Each result is
        the stand-in `return:NAME`, or `return:^NAME` for a control result. Inputs are spelled `node:output:index`.
        """
        return _Functions(self._state)

    @property
    def signature_defs(self) -> dict[str, gstore.proto.SignatureDef]:
        """The model's signatures, as a dict of SignatureDef messages by key."""
        return dict(self._state.signatures)

    @property
    def variables(self) -> gstore.Variables:
        """The model's variables, by name. A lookup also accepts a checkpoint key, or the name of a handle node."""
        return api.variable.Variables(self._state)

    def to_graph_def(self) -> gstore.proto.GraphDef:
        """Return the graph as a new GraphDef message.

        The view of a function gives a GraphDef of the body's nodes, with their inputs written as in the body.
        """
        with collector_paused():
            contents = formats.assemble.Contents.of(self._state.reader)
            message = contents.message(formats.kinds.GRAPH_DEF, self._body.name)
            return gstore.proto.GraphDef.FromString(contents.joined(message))

    def export(
        self, path: formats.export.Destination, *, format: str | None = None, next_version: bool = False
    ) -> int | None:
        """Write the graph to a file, folder or URL, whole or not at all, or to a binary stream, which is left open.

        Unless `format` says otherwise, .pb and .pbtxt give a GraphDef, .meta gives a MetaGraphDef, and any other name
        gives the format that was loaded. A further .gz compresses the file. A SQLite database is never replaced.

        Any graph that has signatures gives a SavedModel if the name ends in a slash, or is that of a folder. The user's
        own files in that folder stay. An export that would drop the variables' values is refused, unless `format` asks
        for the bare graph.

        A name such as .zip or .tar.gz gives an archive. With `next_version`, `path` is a folder of numbered versions,
        as TensorFlow Serving reads it. The graph becomes the next one, whose number is returned.
        """

        def promote() -> formats.export.Promotion:
            """Work out how the graph becomes a SavedModel. The export calls this only if it has to."""
            return analysis.checks.promotion.promotion(self._state)

        if self._body.name != MAIN:
            raise FormatError.of("bad_format", "a function is exported with its graph; export the graph's own view")
        with collector_paused():
            if next_version:
                return formats.export.export_next_version(self._state, path, format, promote)
            formats.export.export(self._state, path, format, promote)
        return None

    def to_networkx(self) -> networkx.MultiDiGraph[str]:
        """Return the body as a NetworkX `MultiDiGraph`, whose nodes are the names. It needs the `networkx` extra.

        Each node has the attributes `op` and `device`. Each edge has `control`, and a regular edge also has the
        source's `port` and the consumer's input `index`.
        """
        try:
            import networkx  # noqa: PLC0415  (optional)
        except ImportError:
            raise FormatError.of("missing_extra", "this needs `pip install 'gstore-graphs[networkx]'`") from None
        graph: networkx.MultiDiGraph[str] = networkx.MultiDiGraph()
        graph.add_nodes_from((node.name, {"op": node.op, "device": node.device}) for node in self.values())
        for node in self.values():
            for index, fanin in enumerate(node.regular_fanins):
                graph.add_edge(fanin.node, node.name, control=False, port=fanin.port, index=index)
            graph.add_edges_from(((source, node.name) for source in node.controlling_fanins), control=True)
        return graph


def state_of(view: View) -> State:
    """Return the state that a view shows. This is for gstore's own use."""
    return view._state  # noqa: SLF001  (a View has no public name for it)


def model_state(given: View | gstore.Graph | formats.sources.Source, ops: tf.ops.registry.CustomOps) -> State:
    """Return the state of a whole model that a user gives as a view, a graph's head or a file."""
    view = given.view() if isinstance(given, gstore.Graph) else given
    if not isinstance(view, View):
        return formats.read.read_model(view).state(ops, formats.sources.name_of(view))
    if body_of(view) != MAIN:
        raise NotFoundError.of("no_signature", "a function has no signatures; give the graph's own view")
    return state_of(view).stored


def body_of(view: View) -> str:
    """Return the name of the body that a view shows. This is for gstore's own use."""
    return view._body.name  # noqa: SLF001


def matching_nodes(
    view: View, query: analysis.search.Query, all_functions: bool, limit: int | None = None
) -> list[Node]:
    """Return what `View.find` returns, without its warning. This is for gstore's own use."""
    query = query._replace(with_stand_ins=not all_functions)
    found: list[Node] = []
    with collector_paused():
        functions = view.functions.values() if all_functions else ()
        for each in dict.fromkeys([view, *functions]):  # the view may be one of the functions
            remaining = None if limit is None else max(limit - len(found), 0)
            rows = analysis.search.find(state_of(view), body_of(each), query, remaining)
            found += each._nodes(rows)  # noqa: SLF001
    return found


def search_hint(view: View, query: analysis.search.Query, any_found: bool) -> Fault | None:
    """Return a warning of the matches in functions that a search of this view alone leaves out, if there are any."""
    return analysis.search.hint(state_of(view), body_of(view), query, any_found)


class _Values(ValuesView[Node]):
    """A view's nodes, read in bulk. Mapping's own `values` would run a query for each node."""

    def __init__(self, view: View, all_nodes: Callable[[], Iterator[Node]]) -> None:
        super().__init__(view)
        self._all_nodes = all_nodes

    def __iter__(self) -> Iterator[Node]:
        return self._all_nodes()


class _Items(ItemsView[str, Node]):
    """A view's (name, node) pairs, read in bulk."""

    def __init__(self, view: View, all_nodes: Callable[[], Iterator[Node]]) -> None:
        super().__init__(view)
        self._all_nodes = all_nodes

    def __iter__(self) -> Iterator[tuple[str, Node]]:
        return ((node.name, node) for node in self._all_nodes())


class _Functions(Mapping[str, View]):
    """The mapping behind `View.functions`, from the names of functions to views of their bodies."""

    def __init__(self, state: State) -> None:
        self._state = state

    def __getitem__(self, name: str) -> View:
        return View(self._state, tf.function_names.resolve(self._state, name))

    def __contains__(self, name: object) -> bool:
        return name in self._state.library

    def __iter__(self) -> Iterator[str]:
        return iter(self._state.library)

    def __len__(self) -> int:
        return len(self._state.library)

    def __repr__(self) -> str:
        return f"<Functions {list(self)}>"
