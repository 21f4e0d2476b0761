"""Render the manual's Python reference as Markdown, from the docstrings. tests/test_docs.py keeps the pages current."""

import ast
import inspect
import re
import textwrap
from functools import cache, cached_property

import gstore

NOTICE = "<!-- Written from the docstrings by UPDATE_RECORDS=1 pytest tests/test_docs.py. Do not edit it here. -->"
INTRODUCTION = "The [glossary](../glossary.md) explains the words here, and [Python](index.md) the types of arguments."
LINE_WIDTH = 88

# Each page's file name, with its title and the public names that it documents.
PAGES = {
    "store.md": ("Stores", "open upgrade on_progress Store Rows Usage"),
    "graph.md": ("Graphs and their history", "Graph Preview Revision Log Blame Expiry"),
    "view.md": ("Views", "View"),
    "node.md": (
        "Nodes and variables",
        "Node Fanin Fanout Origin Attrs DType Shape Tensor FunctionRef Variables Variable Statistics Histogram proto",
    ),
    "mutation.md": ("Mutations", "Mutation Handle Forward Report Rules read_edits describe_edit"),
    "analysis.md": (
        "Results of analyses",
        "Summary Layers Layer Matches Match Frames Frame Loop SubgraphSignature Repeat ScopeGroup Drawing Place",
    ),
    "comparing.md": ("Diffs and comparisons", "diff Diff NodeDiff VariableDiff Change compare Comparison OutputDiff"),
    "errors.md": (
        "Errors and warnings",
        "Error Fault Advice Conflict GraphWarning BuildError ConflictError FormatError FrameError InvalidGraphError "
        "MutationError NotFoundError RunError SortError StoreError",
    ),
}

# How the source's private names are written for readers. `R` is what Graph's history operations return.
PLAIN_TYPES = {"R": "int | None", "Other": "Graph | View | str", "OpenStore": "Store", "Kind": "str"}


@cache
def syntax_of(definition):
    """Return the syntax tree of a class or a function."""
    return ast.parse(textwrap.dedent(inspect.getsource(definition))).body[0]


def type_text(annotation):
    """Return an annotation as text, without quotes and without the modules that its names come from."""
    text = ast.unparse(annotation)
    text = text.replace("'", '"' if "Literal" in text else "")
    text = re.sub(r"\b[a-z_]+\.(?=\w)", "", text)
    return re.sub(r"\w+", lambda word: PLAIN_TYPES.get(word[0], word[0]), text)


def signature(name, function):
    """Return a function's signature, with one parameter to a line if it is long."""
    syntax = syntax_of(inspect.unwrap(function))
    types = {each.arg: each.annotation for each in ast.walk(syntax.args) if isinstance(each, ast.arg)}
    parameters = []
    for each in inspect.signature(function).parameters.values():
        if each.name in ("self", "cls"):
            continue
        if each.kind == each.KEYWORD_ONLY and not any(text.startswith("*") for text in parameters):
            parameters.append("*")
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
        default = "" if each.default is each.empty else f" = {each.default!r}"
        parameters.append(f"{stars}{each.name}: {type_text(types[each.name])}{default}")
    result = type_text(syntax.returns)
    if any(ast.unparse(each).endswith("contextmanager") for each in syntax.decorator_list):
        result = result.replace("Iterator", "ContextManager")
    line = f"{name}({', '.join(parameters)}) -> {result}"
    if len(line) <= LINE_WIDTH:
        return line
    return "\n".join([f"{name}(", *(f"    {each}," for each in parameters), f") -> {result}"])


def fields(cls):
    """Return the types of the public fields that a class declares, by name."""
    declared = [each for each in syntax_of(cls).body if isinstance(each, ast.AnnAssign)]
    return {each.target.id: type_text(each.annotation) for each in declared if not each.target.id.startswith("_")}


def members(cls):
    """Return a class's public methods and properties by name, with those that it inherits from private classes."""
    private_bases = [base for base in cls.__mro__[1:] if base.__module__.startswith("gstore.") and not is_public(base)]
    is_like_graph = cls is gstore.Preview  # its methods are documented there
    found = {}
    for owner in [cls] if is_like_graph else [cls, *private_bases]:
        for each in syntax_of(owner).body:
            if isinstance(each, ast.FunctionDef) and not each.name.startswith("_"):
                found.setdefault(each.name, vars(owner)[each.name])
    return found


def is_public(cls):
    return cls.__name__ in gstore.__all__


def section(heading, code, documented):
    """Return a heading, a declaration and a docstring as Markdown."""
    text = inspect.getdoc(documented)
    assert text, f"{heading} has no docstring"
    text = re.sub(r"^>>> .*(\n.+)*", r"```python\n\g<0>\n```", text, flags=re.MULTILINE)
    declaration = [f"```python\n{code}\n```"] if code else []
    return "\n\n".join([heading, *declaration, text])


def member_section(cls, name, member):
    heading = f"### {cls.__name__}.{name}"
    if isinstance(member, property | cached_property):
        getter = member.fget if isinstance(member, property) else member.func
        return section(heading, f"{name}: {type_text(syntax_of(getter).returns)}", getter)
    function = getattr(cls, name)
    return section(heading, signature(name, function), function)


def sections(name):
    """Yield the sections that document one public name."""
    public = getattr(gstore, name)
    if inspect.ismodule(public):
        yield section(f"## gstore.{name}", "", public)
    elif inspect.isclass(public):
        declared = "\n".join(f"{field}: {text}" for field, text in fields(public).items())
        yield section(f"## {name}", declared, public)
        yield from (member_section(public, *each) for each in members(public).items())
    else:
        yield section(f"## gstore.{name}", signature(name, public), public)


@cache
def pages():
    """Return the text of each page, by its file name."""
    rendered = {}
    for file, (title, names) in PAGES.items():
        body = [text for name in names.split() for text in sections(name)]
        rendered[file] = "\n\n".join([f"# {title}", NOTICE, INTRODUCTION, *body]) + "\n"
    return rendered
