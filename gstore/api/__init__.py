"""The objects that users hold: Store, Graph, View, Node and Mutation. Start at `store.py`."""
