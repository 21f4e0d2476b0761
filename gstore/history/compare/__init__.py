"""Comparing two states: first matching what is what in them, and then describing how they differ.

**Matching** finds the counterpart of each node, function and variable, though an export has renumbered them. Updates,
merges and rebases use it too. Start at `matching.py`, whose `Matching` gives all the results.

- `match_computations` matches signatures, branches and loops, as the flat bodies that `computations` builds.
- `match_bodies` matches the stored functions, and `match_variables` the variables.
- `match_nodes` matches the nodes of two bodies by name, and `match_by_structure` by their content and edges.
- `fingerprints` has the features that a node is recognised by. `canonical_nodes` takes the noise of an export out of
  a node, and `checkpoint_digests` stands for a variable's values.

**Describing** turns a matching, or a delta within one graph, into the `Diff` that users read. Start at `sides.py`,
whose `compare` is the way in, and go on to `describe.py`.

- `diff` has the public result types.
- `differences` finds what differs as stored, with nodes as the columns of `pairs`.
- `describe` builds the full diff from that, with `nodes`, `variables` and `parts` for the wording.
- `node_diffs` keeps the nodes of a diff as columns, and makes their objects and their text on demand.
- `significant` builds the diff of what the models compute, with `flat` and `denoising` for the nodes, `interface` for
  the signatures, and `layers` for the grouping. `named_nodes` and `seeds` say which names and seeds count.
- `equivalence/` checks that the significant diff has missed nothing.
- `draw` pictures a diff node by node, and `draw_layers` layer by layer.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
