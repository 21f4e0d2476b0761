"""The explorer: a read-only web application, built on the public interface alone.

Start at `app.py`, which lists the pages. `server.py` listens for browsers, and `subject.py` works out which graph,
revision and body a request is about.
"""
