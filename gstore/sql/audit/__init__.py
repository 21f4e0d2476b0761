"""Recomputing every hash in a store from its rows. Start at `whole_store.py`."""
