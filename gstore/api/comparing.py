"""`compare`: whether two models give the same outputs."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

import gstore
from gstore import formats, running
from gstore.api.view import View, model_state
from gstore.core.limits import RUN_SECONDS


def compare(
    a: View | gstore.Graph | formats.sources.Source,
    b: View | gstore.Graph | formats.sources.Source,
    feeds: running.feeds.Feeds | None = None,
    signature: str | None = None,
    rtol: float = 1e-4,
    atol: float = 1e-6,
    keys: Mapping[str, str] | None = None,
    *,
    seed: int = 0,
    trust: bool = False,
    timeout: float = RUN_SECONDS,
) -> gstore.Comparison:
    """Run two models in TensorFlow on the same inputs, and return a `Comparison`. It needs the `run` extra.

    Each model is a view, a graph or a file. A float of `b` may be off by `atol` plus `rtol` times the size of a's.
    Integers and text must be equal. A NaN against a number is a difference, and so are another shape and an output that
    `b` lacks.

    Inputs and outputs are paired by name, by `keys`, which maps a's keys to b's, and when one is left on each side.
    Each model runs twice, to tell whether it is deterministic. The other arguments are those of `View.run`.
    """
    options = running.comparison.CompareOptions.of(signature, rtol, atol, keys, seed, trust, timeout)
    return running.comparison.compare(partial(model_state, a, {}), partial(model_state, b, {}), feeds, options)
