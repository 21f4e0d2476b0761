"""Finding every kind of fault that gstore's source names."""

import ast
import re

from graphs import ROOT

KIND = re.compile(r"[a-z]+(_[a-z]+)*")
TAKE_A_KIND_FIRST = {"of", "Fault", "warning", "Problem", "_fault", "_found", "not_json"}
# NumPy's sorts and the nodes of a diff have kinds too.
OTHER_KINDS = {"stable", "added", "removed", "renamed", "changed"}


def syntax_nodes():
    """Yield every node of the syntax trees of gstore's modules."""
    for file in (ROOT / "gstore").rglob("*.py"):
        yield from ast.walk(ast.parse(file.read_text()))


def text_of(syntax):
    """Return the value of a string literal, or "" for any other expression."""
    is_text = isinstance(syntax, ast.Constant) and isinstance(syntax.value, str)
    return syntax.value if is_text else ""


def is_sentence(syntax):
    """Return whether an expression is a string or f-string of at least four words."""
    parts = syntax.values if isinstance(syntax, ast.JoinedStr) else [syntax]
    words = "".join(map(text_of, parts)).split()
    return len(words) >= 4


def candidates(syntax):
    """Yield the texts that an expression may use as a fault's kind."""
    match syntax:
        case ast.Call(func=ast.Name(id=called) | ast.Attribute(attr=called), args=[first, *_]):
            if called in TAKE_A_KIND_FIRST:
                yield text_of(first)
            if called == "not_found" and text_of(first):
                yield f"no_{text_of(first)}"
        case ast.keyword(arg="kind", value=value):
            yield text_of(value)
        case ast.Tuple(elts=[first, message]) if is_sentence(message):
            yield text_of(first)


def fault_kinds():
    """Return each literal that is given as a fault's kind, or is paired with a message."""
    found = {word for syntax in syntax_nodes() for word in candidates(syntax) if KIND.fullmatch(word)}
    return found - OTHER_KINDS
