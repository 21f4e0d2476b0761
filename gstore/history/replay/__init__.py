"""Making a graph's own edits again on another graph, for a rebase. Start at `replay.py`.

Each edit runs twice: on the graph that it was made on, called `then`, and on the new one, called `now`. So it is known
what each name meant and what each field held at the moment of the edit.

- `own_revisions` chooses the revisions.
- `pairing` finds what in `now` is what in `then`, with `identities`, and `name_translation` rewrites an edit with that.
- `edit_conflicts` finds what the other graph has changed under an edit, with `replaced_nodes` for whole subgraphs.
  `stale_reads` finds what it has changed of the values that a script has read.
- `settlements` decides those conflicts, and remembers the decisions for later rebases.
- `credits` notes who made what, for blame.
"""
