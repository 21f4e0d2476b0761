"""The flat view: what a signature computes, with calls inlined in memory and their plumbing left out."""
