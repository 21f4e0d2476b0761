"""Opening the user's browser at a URL that holds a secret."""

import html
import tempfile
import threading
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_OPENING_PAGE = """<!doctype html>
<meta charset="utf-8">
<meta http-equiv="refresh" content="0; url={url}">
<title>gstore</title>
<a href="{url}">Open the explorer</a>
"""


@contextmanager
def opened_at(url: str) -> Iterator[None]:
    """Open a browser through a private file that redirects to `url`. The file lasts as long as the block.

    Every user of the machine can read a browser's command line, so the URL itself must not be on it.
    """
    with tempfile.TemporaryDirectory(prefix="gstore-explore-") as private_folder:
        page = Path(private_folder, "open.html")
        page.write_text(_OPENING_PAGE.format(url=html.escape(url)), encoding="utf-8")
        threading.Thread(target=webbrowser.open, args=[page.as_uri()], daemon=True).start()  # it may not return
        yield
