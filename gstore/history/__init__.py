"""Who changed what, when and why, and how to undo it."""
