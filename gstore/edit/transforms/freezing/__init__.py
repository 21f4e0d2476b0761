"""Turning one signature of a model into a graph that needs no checkpoint, no objects and no calls.

Start at `freeze.py`, which has the verb.
"""
