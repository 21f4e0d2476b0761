"""The sweep, which times every command and every public method. Start at `jobs.py`, which lists them."""
