"""The HTML that a notebook shows. All text is escaped here, and cut to a length that a page can hold."""

from collections.abc import Iterable, Sequence
from html import escape

from gstore.core.reporting import counted, printable

ROWS_SHOWN = 20
COLUMNS_SHOWN = 30
_LONGEST_TEXT = 200  # characters
# Jupyter would otherwise typeset whatever stands between two dollar signs as a formula.
_NO_FORMULAS = "tex2jax_ignore mathjax_ignore"


def document(*blocks: str) -> str:
    """Join what the other functions return into one output of a cell."""
    return f'<div class="{_NO_FORMULAS}">{"".join(blocks)}</div>'


def heading(text: str) -> str:
    """Return a line in bold."""
    return f"<p><strong>{_text(text)}</strong></p>"


def note(text: str) -> str:
    """Return a line of plain text."""
    return f"<p>{_text(text)}</p>"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return a table with numbers to the right and all else to the left. None is an empty cell."""
    rows = list(rows)
    sides = [_side([row[at] for row in rows]) for at in range(len(header))]

    def cells(tag: str, values: Sequence[object]) -> str:
        """Return one row."""
        pairs = zip(sides, values, strict=True)
        return "".join(f'<{tag} style="text-align:{side}">{_cell(value)}</{tag}>' for side, value in pairs)

    body = "".join(f"<tr>{cells('td', row)}</tr>" for row in rows)
    return f"<table><thead><tr>{cells('th', header)}</tr></thead><tbody>{body}</tbody></table>"


def listing(lines: Iterable[tuple[str, str | None]]) -> str:
    """Return lines in a fixed-width font. Each is given with its CSS colour, or with None for that of the page."""
    spans = [f'<span style="color:{colour or "inherit"}">{_text(line)}</span>' for line, colour in lines]
    return "<pre>" + "\n".join(spans) + "</pre>"


def counted_part(count: int, noun: str, shown: int) -> str:
    """Count things, and say how many are shown if that is not all.

    >>> counted_part(1, "row", shown=1), counted_part(1200, "row", shown=20)
    ('1 row', '20 of 1,200 rows')
    """
    return counted(count, noun) if shown == count else f"{shown} of {counted(count, noun)}"


def _side(values: list[object]) -> str:
    """Return the side to which a column is aligned."""
    return "right" if any(type(value) in (int, float) for value in values) else "left"


def _cell(value: object) -> str:
    """Return a value as the content of a cell."""
    if value is None:
        return ""
    return _text(str(value[:_LONGEST_TEXT] if isinstance(value, bytes) else value))


def _text(text: str) -> str:
    """Cut text that is too long, and escape it."""
    if len(text) > _LONGEST_TEXT:
        text = text[:_LONGEST_TEXT] + "…"
    return escape(printable(text))
