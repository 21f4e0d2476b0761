"""Run the `gstore` command as `python -m gstore`."""

from gstore.cli import run

run()
