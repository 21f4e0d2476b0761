"""The machinery of a mutation: its transaction, what it stages, and the checks on every change."""
