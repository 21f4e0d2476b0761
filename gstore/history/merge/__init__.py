"""The three-way merge that merge, cherry-pick, revert and rebase share. Start at `three_way.py`.

- Before it, `lineage` finds the merge base, `node_mapping` follows nodes from one graph to another, and `branches`
  copies the base and their side into branches of our workspace.
- `canonical_names` takes the renames out. Then `nodes`, `functions`, `variables` and `parts` each merge their share of
  the graph, the last with `messages`.
- After it, `new_faults` checks the result, with `cycles`. `resolving` turns each fault into a conflict, and pins its
  nodes to the preferred side for the next attempt.

`sides` has the types that all of these share.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
