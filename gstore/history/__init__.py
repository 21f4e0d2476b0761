"""A graph's history: who changed what, when and why, and the operations that work on whole revisions.

Start at `undo.py`, the shortest example of an operation: it changes a workspace, and returns the edit to log.

- Reading history: `revisions` (numbers, tags and dates), `log`, `variable_log`, `blame` and `verify`.
- Making a graph: `creation` (load and fork) and `push`. `entries` makes the log entry of a new revision.
- Keeping a store: `tags` (tags and metadata), `housekeeping` (drop, rename and gc), `expiry` and `usage`.
- Undoing: `undo` (revert and restore).
- Updating from a file: `update`, for which `lost_edits` and `lost_files` find what would be lost. `edit_runs`,
  `edit_targets` and `standing_edits` say which revisions are edits, what those can change, and what they have changed.
- Merging: `merge_graphs` (merge and cherry-pick).
- Crediting: `attribution` is the record of whose work a revision brought in. `find_authors` and `replay.credits`
  make it from `new_work`, and `frozen_fields` lets blame see through a freeze.
- Rebasing: `rebase`, with the package `replay`.

The operations share two packages: `compare` matches and diffs two states, and `merge` is the three-way merge.
`node_keys` names a node across renames, `free_form` says whether commits are checked, and `expired_values` keeps
expired weights out of new revisions.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
