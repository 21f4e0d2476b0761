"""Everything that gstore raises or warns about."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, Self

FAULTS_SHOWN = 20


@dataclass(frozen=True)
class Advice:
    """What to do about a fault, in the words of Python, and in those of the command line if they differ."""

    python: str
    command: str | None = None


@dataclass(frozen=True)
class Fault:
    """One thing that is wrong. `function` names the body that holds `nodes`, and is empty for the main graph.

    `subject` tells apart the faults of one kind on the same nodes. It holds no node's name, so a rename leaves it.
    """

    kind: str
    message: str
    nodes: tuple[str, ...] = ()
    function: str = ""
    severity: Literal["error", "warning"] = "error"
    advice: Advice | None = None
    subject: str = ""

    def text(self, *, for_command: bool = False) -> str:
        """The message with its place and its advice."""
        text = f"in function {self.function!r}: {self.message}" if self.function else self.message
        if self.advice is None:
            return text
        if for_command and self.advice.command is not None:
            return f"{text}; {self.advice.command}"
        return f"{text}; {self.advice.python}"

    def __str__(self) -> str:
        return self.text()


class Error(Exception):
    """The root of gstore's errors. `faults` lists all that was found; `kind` and `nodes` are those of the first."""

    def __init__(self, *faults: Fault) -> None:
        super().__init__(*faults)  # so that it pickles
        self.faults = faults

    @classmethod
    def of(cls, kind: str, message: str, *nodes: str, advice: Advice | None = None) -> Self:
        return cls(Fault(kind, message, nodes, advice=advice))

    @property
    def kind(self) -> str:
        return self.faults[0].kind

    @property
    def nodes(self) -> tuple[str, ...]:
        return self.faults[0].nodes

    def text(self, *, for_command: bool = False) -> str:
        """The first faults, one to a line."""
        texts = [fault.text(for_command=for_command) for fault in self.faults[:FAULTS_SHOWN]]
        if len(self.faults) == 1:
            return texts[0]
        if len(self.faults) > FAULTS_SHOWN:
            texts.append(f"and {len(self.faults) - FAULTS_SHOWN:,} more")
        return "\n  ".join([f"{len(self.faults):,} faults:", *texts])

    def __str__(self) -> str:
        return self.text()


class InvalidGraphError(Error):
    """A file's graph is not well formed; nothing was loaded."""


class MutationError(Error):
    """An edit would break the graph; it was discarded."""


class SortError(Error):
    """There is no topological order. `edges` holds the closing edges that TensorFlow reports for a cycle."""

    def __init__(self, *faults: Fault, edges: Iterable[tuple[str, str]] = ()) -> None:
        super().__init__(*faults)
        self.edges = list(edges)


class FrameError(Error):
    """The graph's control-flow frames contradict each other."""


class BuildError(Error):
    """A node does not fit its op's definition."""


@dataclass(frozen=True)
class Conflict:
    """One thing that the two sides of a merge disagree on. Each side's value is text, or None where it is absent.

    `node` is a node's or a variable's name, and None for anything else, which `field` then names.
    """

    function: str
    node: str | None
    field: str
    base: str | None
    ours: str | None
    theirs: str | None


class ConflictError(Error):
    """Other work stands in the way; nothing was written. A merge, cherry-pick or revert lists its `conflicts`."""

    def __init__(self, *faults: Fault, conflicts: Iterable[Conflict] = ()) -> None:
        super().__init__(*faults)
        self.conflicts = list(conflicts)


class NotFoundError(Error, KeyError):
    """A store, graph, revision, function or node is not there."""


class FormatError(Error):
    """A file, script or argument cannot be read or written as asked."""


class StoreError(Error):
    """The store cannot do this: it is busy, read-only, full, foreign, or past a limit."""


class GraphWarning(UserWarning):
    """Something suspicious that stopped nothing."""

    def __init__(self, fault: Fault) -> None:
        super().__init__(fault)
        self.fault = fault


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A suffix for an error message, empty when nothing is close.

    >>> did_you_mean("RELLU", ["Relu", "MatMul"])
    "; did you mean 'Relu'?"
    """
    import difflib  # noqa: PLC0415  (only an error needs it)

    spellings = {choice.casefold(): choice for choice in choices}
    in_a_scope = [choice for choice in spellings if choice.endswith(f"/{word.casefold()}")]
    close = in_a_scope or difflib.get_close_matches(word.casefold(), spellings, n=1)
    close = close or [choice for choice in spellings if len(word) > 3 and word.casefold() in choice]
    return f"; did you mean {spellings[close[0]]!r}?" if close else ""


def not_found(what: str, name: object, choices: Iterable[str] = ()) -> NotFoundError:
    message = f"there is no {what} {name!r}{did_you_mean(str(name), choices)}"
    return NotFoundError(Fault(f"no_{what}", message, (str(name),) if what == "node" else ()))


def listed(names: Iterable[str], most: int = 5) -> str:
    """Quote a few names and count the rest.

    >>> listed("abc", most=2)
    "'a', 'b' and 1 more"
    """
    names = list(names)
    shown = ", ".join(map(repr, names[:most]))
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown
