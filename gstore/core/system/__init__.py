"""The process around gstore: Ctrl-C, forks, threads, the garbage collector, and files that are open."""
