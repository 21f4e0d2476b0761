"""Reading committed revisions. Start at `revision_reader.py`."""
