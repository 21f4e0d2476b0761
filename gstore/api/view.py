"""Reading one body of a graph at one revision."""

from __future__ import annotations

from collections.abc import Callable, ItemsView, Iterable, Iterator, Mapping, ValuesView
from functools import partial
from itertools import repeat
from typing import TYPE_CHECKING, Any

import gstore
from gstore import analysis, api, core, formats, tf
from gstore.analysis.bounds import REPEATS_BUDGET, SIGNATURE_BUDGET, bound, optional_bound, whole_number
from gstore.api.node import Node
from gstore.api.node_batch import NodeBatch
from gstore.core.errors import Fault, FormatError, NotFoundError
from gstore.core.rows import MAIN, NodeRow
from gstore.core.system.collector import collector_paused
from gstore.core.values import Place
from gstore.formats.kinds import kind_holding
from gstore.tf.state import Identity, State

if TYPE_CHECKING:
    import networkx


_NODES_PER_QUERY = 2000


class View(Mapping[str, Node]):
    """A graph or function body at one revision, as a mapping of names to nodes in graph order.

    A view holds no lock, and never changes whatever is committed later. Only `Mutation.view` is live.
    """

    def __init__(self, state: State, body: str = MAIN) -> None:
        self._state = state
        self._body = state.body(body)

    @property
    def revision(self) -> int | None:
        """None for the view of an open mutation."""
        return self._state.identity.revision

    @property
    def format(self) -> str:
        """What it takes to hold the whole graph: "graphdef", "metagraph" or "savedmodel"."""
        return kind_holding(self._state.reader.parts())

    def __getitem__(self, name: str) -> Node:
        [row] = self._body.named([name]) or self._require([name])
        return Node(NodeBatch(self._state, self._body, [row]), row)

    def get(self, name: str, default: Any = None) -> Any:
        return next(self._nodes(self._body.named([name])), default)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self._body.node(name) is not None

    def __iter__(self) -> Iterator[str]:
        return iter(self._body.columns().names)

    def __len__(self) -> int:
        return self._body.count()

    def values(self) -> ValuesView[Node]:
        return _Values(self, self._all_nodes)

    def items(self) -> ItemsView[str, Node]:
        return _Items(self, self._all_nodes)

    def __bool__(self) -> bool:
        return True

    @property
    def _key(self) -> tuple[Identity, str]:
        return self._state.identity, self._body.name

    def __eq__(self, other: object) -> bool:
        return self._key == other._key if isinstance(other, View) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._key)

    def __reduce__(self) -> tuple[Any, ...]:
        return View, (self._state, self._body.name)

    def __repr__(self) -> str:
        function = f" function {self._body.name!r} of" if self._body.name else ""
        kind = "Flat view" if isinstance(self._state, analysis.flat.state.FlatState) else "View"
        when = f"at revision {self.revision}" if self.revision else "in a mutation"
        return f"<{kind} of{function} {self._state.identity.graph_name!r} {when}>"

    def _require(self, names: Iterable[str]) -> list[NodeRow]:
        try:
            return self._body.require(names)
        except NotFoundError as error:
            analysis.flat.elsewhere.raise_with_place(error, self._state, self._body.name)

    def _nodes(self, rows: list[NodeRow]) -> Iterator[Node]:
        for start in range(0, len(rows), _NODES_PER_QUERY):
            batch = NodeBatch(self._state, self._body, rows[start : start + _NODES_PER_QUERY])
            yield from (Node(batch, row) for row in batch.rows)

    def _all_nodes(self) -> Iterator[Node]:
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
        """The nodes that pass every test, in graph order.

        In `name`, `op` and `device`, `*` stands for any text and `?` for one character. An attribute that a node
        leaves out counts as its op's default. With `all_functions`, the nodes of every function follow, without
        their stand-ins, and `Node.origin` says where each is. With `limit`, only the first are returned.
        """
        query = analysis.search.Query(name, op, device, attrs or {}, ignore_case, with_stand_ins=not all_functions)
        limit = optional_bound(limit, "limit")
        found: list[Node] = []
        with collector_paused():
            for view in dict.fromkeys([self, *(self.functions.values() if all_functions else ())]):
                most = None if limit is None else max(limit - len(found), 0)
                found += view._nodes(analysis.search.find(self._state, body_of(view), query, most))  # noqa: SLF001
        return found

    def match(self, pattern: str) -> gstore.Matches:
        """Where a pattern such as "Relu(BiasAdd(MatMul(x, w), _))" fits, with at most one match for each root.

        They come in graph order, and the main graph's are followed by those of its functions.
        """
        parsed = analysis.patterns.syntax.parse(pattern)
        state, outermost = self._state, self._body.name
        with collector_paused():
            found = {
                body: analysis.patterns.search.matches(state, body, parsed)
                for body in analysis.patterns.search.bodies_under(state, outermost)
            }
            listed = (match for body, in_body in found.items() for match in api.match.with_nodes(state, body, in_body))
            return api.match.Matches(listed, partial(analysis.patterns.search.nearest_miss, state, outermost, parsed))

    def flatten(self, signature: str | None = None) -> View:
        """What a signature computes, with calls inlined and their plumbing left out. Nothing is stored.

        By default that is `serving_default`, or else the only signature, or else the whole graph but for its saver.
        If, Case and While stay single nodes. The flat view of a mutation shows it as it is now.
        """
        return View(analysis.flat.state.flattened(self._state, self._body.name, signature))

    def layers(self, signature: str | None = None, depth: int | None = None) -> list[gstore.Layer]:
        """The layers of what a signature computes, in the order in which they run.

        A layer is the first `depth` levels of a name, or by default the first level below the model's own scope.
        """
        depth = optional_bound(depth, "depth")
        if depth is not None and depth < 1:
            raise FormatError.of("bad_number", f"depth must be 1 or more, not {depth}")
        with collector_paused():
            return analysis.flat.layers.layers(
                analysis.flat.state.flattened(self._state, self._body.name, signature), depth
            )

    def ancestors(self, *names: str, depth: int | None = None, control: bool = True) -> list[str]:
        """What the named nodes depend on, nearest first, without themselves."""
        depth = optional_bound(depth, "depth")
        return list(analysis.reach.walk(self._body, self._existing(names), upstream=True, control=control, depth=depth))

    def descendants(self, *names: str, depth: int | None = None, control: bool = True) -> list[str]:
        """What depends on the named nodes, nearest first, without themselves."""
        depth = optional_bound(depth, "depth")
        return list(
            analysis.reach.walk(self._body, self._existing(names), upstream=False, control=control, depth=depth)
        )

    def path(self, source: str, target: str, *, control: bool = True) -> list[str]:
        """A shortest path with both its ends, or an empty list if there is none."""
        self._existing([source, target])
        return analysis.reach.path(self._body, source, target, control)

    def _existing(self, names: Iterable[str]) -> list[str]:
        return [row.name for row in self._require(names)]

    def topological_order(
        self, ignore_cycles: bool = False, extra_dependencies: Iterable[tuple[str, str]] = ()
    ) -> list[str]:
        """The order that TensorFlow gives the exported graph. Raises SortError for a cycle that is not a loop."""
        columns = self._body.columns()
        return columns.name_column.at(
            analysis.order.topological_order(columns, ignore_cycles, list(extra_dependencies))
        )

    def frames(self) -> gstore.Frames:
        """Each node's control-flow frame. Raises FrameError if they contradict each other."""
        return analysis.frames.frames(self._body.columns())

    def subgraph_signature(
        self, names: Iterable[str], *, attrs: bool = False, budget: int = SIGNATURE_BUDGET
    ) -> gstore.SubgraphSignature:
        """A canonical form of these nodes and the edges among them. With `attrs`, attributes count too."""
        budget = bound(budget, "budget")
        rows = self._require([names] if isinstance(names, str) else names)
        columns = core.columns.Columns.of(rows, self._body.inputs([row.id for row in rows]))
        return analysis.subgraphs.Patterns(columns, self._state, self._body.name, attrs, budget).signature(
            range(len(rows))
        )

    def repeats(
        self, size: int, *, attrs: bool = False, max_fanout: int | None = None, budget: int = REPEATS_BUDGET
    ) -> list[gstore.Repeat]:
        """The connected subgraphs of `size` nodes, grouped by signature, commonest first.

        Nodes with more than `max_fanout` consumers are left out. Past `budget` steps this raises a StoreError.
        """
        size = whole_number(size, "size")
        max_fanout = optional_bound(max_fanout, "max_fanout")
        budget = bound(budget, "budget")
        with collector_paused():
            return analysis.repeats.repeats(
                self._body.columns(), self._state, self._body.name, size, attrs, max_fanout, budget
            )

    def scope_groups(self, pattern: str | None = None, *, attrs: bool = False) -> list[gstore.ScopeGroup]:
        """Like-named scopes, or those that `pattern` matches, grouped by signature."""
        with collector_paused():
            return analysis.scopes.scope_groups(
                analysis.subgraphs.Patterns(self._body.columns(), self._state, self._body.name, attrs), pattern
            )

    def draw(self, *names: str, hops: int = 2, scope: str | None = None, depth: int | None = None) -> gstore.Drawing:
        """The neighbourhood of some nodes; or else a scope, or everything, folded to `depth` levels of names.

        By default a flat view is folded into its layers.
        """
        if names:
            return analysis.render.draw.neighbourhood(
                self._state, self._body, self._existing(names), bound(hops, "hops")
            )
        is_whole = self._body.name == MAIN and not scope and depth is None
        if is_whole and isinstance(self._state, analysis.flat.state.FlatState):
            return analysis.render.layers.draw_layers(self._state)
        return analysis.render.draw.folded(self._state, self._body, scope, optional_bound(depth, "depth"))

    def outline(
        self, scope: str | None = None, *, layer: str | None = None, part: range | None = None
    ) -> gstore.Drawing:
        """One level: a flat view's layers, or what is in a layer or a scope. Weights are folded into their readers.

        It is never too large, since too many boxes are gathered into parts. Its `places` say how to go further in.
        """
        with collector_paused():
            return analysis.render.outline.outline(self._state, self._body.name, Place(None, scope, layer, part))

    def check(self, rules: gstore.Rules | None = None) -> list[Fault]:
        """Every finding at once, errors before warnings. The main graph's include its functions'.

        The breaches of `rules` come first. By default those are the graph's own.
        """
        rules = self.rules if rules is None else analysis.checks.rules.checked_rules(rules)
        with collector_paused():
            return [
                *analysis.checks.violations.violations(self._state, self._body.name, rules),
                *analysis.checks.graph.check(self._state, self._body.name),
            ]

    @property
    def rules(self) -> gstore.Rules:
        """What every commit is held to."""
        return analysis.checks.rules.rules_of(self._state.stored.reader)

    def summary(self) -> gstore.Summary:
        return analysis.summary.summarise_body(self._state, self._body.name)

    @property
    def functions(self) -> Mapping[str, View]:
        """A view of the body of each function in the graph's library.

        A lookup also takes a name without its trailing number, if only one function fits, and "@KEY" for the first
        function under that signature which does more than call another.
        """
        return _Functions(self._state)

    @property
    def signature_defs(self) -> dict[str, gstore.proto.SignatureDef]:
        return dict(self._state.signatures)

    @property
    def variables(self) -> gstore.Variables:
        """The model's variables by name. A checkpoint key, or the name of a handle node, finds one too."""
        return api.variable.Variables(self._state)

    def to_graph_def(self) -> gstore.proto.GraphDef:
        """For a function's body, a GraphDef of its nodes with their inputs as the body spells them."""
        with collector_paused():
            contents = formats.assemble.Contents.of(self._state.reader)
            return gstore.proto.GraphDef.FromString(
                contents.joined(contents.message(formats.kinds.GRAPH_DEF, self._body.name))
            )

    def export(self, path: formats.export.Destination, *, format: str | None = None) -> None:
        """Write the graph to a file or folder, whole or not at all, or to a binary stream, which is left open.

        Unless `format` says otherwise, .pb and .pbtxt give a GraphDef, .meta gives a MetaGraphDef, and any other
        name gives what was loaded. A further .gz compresses. A SQLite database is never replaced.
        Any graph that has signatures gives a SavedModel if the name ends in a slash, or is a folder's.
        The user's own files in that folder stay. An export that would drop the variables' values is refused,
        unless `format` asks for the bare graph.
        """

        def promote() -> formats.export.Promotion:
            return analysis.checks.servable.promotion(self._state)

        if self._body.name != MAIN:
            raise FormatError.of("bad_format", "a function is exported with its graph; export the graph's own view")
        with collector_paused():
            formats.export.export(self._state, path, format, promote)

    def to_networkx(self) -> networkx.MultiDiGraph[str]:
        """Nodes have `op` and `device`. Edges have `control`, and regular ones `port` and `index`."""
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
    """What a view shows, for the rest of gstore."""
    return view._state  # noqa: SLF001  (a View has no public name for it)


def body_of(view: View) -> str:
    """The name of the body that a view shows."""
    return view._body.name  # noqa: SLF001


class _Values(ValuesView[Node]):
    """Mapping's own would run a query for each node."""

    def __init__(self, view: View, all_nodes: Callable[[], Iterator[Node]]) -> None:
        super().__init__(view)
        self._all_nodes = all_nodes

    def __iter__(self) -> Iterator[Node]:
        return self._all_nodes()


class _Items(ItemsView[str, Node]):
    def __init__(self, view: View, all_nodes: Callable[[], Iterator[Node]]) -> None:
        super().__init__(view)
        self._all_nodes = all_nodes

    def __iter__(self) -> Iterator[tuple[str, Node]]:
        return ((node.name, node) for node in self._all_nodes())


class _Functions(Mapping[str, View]):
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
