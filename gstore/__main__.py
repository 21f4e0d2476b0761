"""Run the `gstore` command as `python -m gstore`."""

from gstore.cli import main

main(prog_name="gstore")
