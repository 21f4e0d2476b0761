"""The way from the top of a graph down to a layer or a scope."""

from gstore.analysis.flat.layering import Layering, layering_of
from gstore.analysis.flat.state import FlatState
from gstore.core.arrays import DictionaryColumn
from gstore.core.reader import BodyReader
from gstore.core.rows import MAIN
from gstore.core.values import Place
from gstore.tf.state import State


def layering_if_flat(state: State, body: str) -> Layering | None:
    """Return the layers of a body, or None if it is not a flat view."""
    return layering_of(state) if isinstance(state, FlatState) and body == MAIN else None


def with_short_titles(layers: DictionaryColumn[str]) -> DictionaryColumn[str]:
    """Leave out the model's own scope, unless two titles would then be the same."""
    titles = [title.rpartition("/")[2] or title for title in layers.values]
    return DictionaryColumn(titles, layers.codes) if len(set(titles)) == len(titles) else layers


def layer_title(layering: Layering, layer: str) -> str:
    """Return the title that a layer's box has."""
    return with_short_titles(layering.layers).values[layering.layers.values.index(layer)]


def breadcrumbs(layering: Layering | None, layer: str | None, scope: str | None) -> dict[Place, str]:
    """Return the title of a layer, and of each level of a scope that the layer's name does not include."""
    titles = {}
    if layering and layer is not None:
        titles[Place(layer=layer)] = layer_title(layering, layer)
    levels = [] if scope is None else scope.split("/")
    for depth, level in enumerate(levels, 1):
        outer = "/".join(levels[:depth])
        is_in_the_layers_name = layer is not None and f"{layer}/".startswith(f"{outer}/")
        if not is_in_the_layers_name:
            titles[Place(scope=outer, layer=layer)] = level
    return titles


def breadcrumbs_to_node(state: State, body: BodyReader, name: str) -> dict[Place, str]:
    """Return the breadcrumbs to a node's layer, or else to its scope. Finding layers would read all of a large body."""
    layering = None if state.is_large else layering_if_flat(state, body.name)
    if layering:
        return breadcrumbs(layering, layering.layers[body.columns().name_column.position(name)], None)
    scope, slash, _ = name.rpartition("/")
    return breadcrumbs(None, None, scope if slash else None)
