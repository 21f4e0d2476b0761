"""The process around gstore: Ctrl-C, forks, threads, the garbage collector, and files that are open.

Each module stands alone. Start at `cleanup.py`, whose way of releasing resources the others use.
"""
