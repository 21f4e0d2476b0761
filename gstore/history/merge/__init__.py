"""The three-way merge that merge, cherry-pick, revert and rebase share. Start at `three_way.py`.

- Before it, `lineage` finds the common revisions and `copied_work` the cherry-picks that both sides have. `bases`
  builds the bases from those, and `several_bases` merges over each. `node_mapping` follows nodes from one graph to
  another, and `branches` copies revisions into branches of our workspace.
- `canonical_names` takes the renames out. Then `nodes`, `functions`, `variables` and `parts` each merge their share of
  the graph, the last with `messages`. `clones` carries edits over to the other side's clones.
- `copies`, `folds` and `mixed_models` find the conflicts that only one side's whole model resolves.
- After it, `new_faults` checks the result. `resolving` turns each fault into a conflict, and pins its nodes to the
  preferred side for the next attempt. `side_files` and `rules` come last.

`sides` has the types that all of these share.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
