"""A module for each kind of page. Each gathers plain data, and gives it to a template.

Start at `graphs.py`, the simplest. `app.py` in the parent package maps the addresses to these pages.
"""
