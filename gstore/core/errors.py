"""Everything that gstore raises or warns about."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, Self

FAULTS_SHOWN = 20


@dataclass(frozen=True)
class Advice:
    """What to do about a fault.

    `python` says it in terms of the library. `command` says it in terms of the command line, and is None if the same
    words serve both.
    """

    python: str
    command: str | None = None


@dataclass(frozen=True)
class Fault:
    """One thing that is wrong, as an error, a warning or a check reports it.

    `kind` is a short code for programs to test, and `message` is for people. `nodes` names the nodes concerned.
    `function` names the function that holds them, and is empty for the main graph. `severity` is "error" or "warning".
    `advice` says what to do, if that is known.

    `subject` tells apart the faults of one kind on the same nodes. It holds no node's name, so it survives a rename.
    """

    kind: str
    message: str
    nodes: tuple[str, ...] = ()
    function: str = ""
    severity: Literal["error", "warning"] = "error"
    advice: Advice | None = None
    subject: str = ""

    def text(self, *, for_command: bool = False) -> str:
        """Return the message, with the function that it concerns and the advice.

        With `for_command`, the advice is worded for the command line.
        """
        text = f"in function {self.function!r}: {self.message}" if self.function else self.message
        if self.advice is None:
            return text
        advice = self.advice.command if for_command and self.advice.command else self.advice.python
        if text.endswith("?"):
            return f"{text} {advice[0].upper()}{advice[1:]}"
        return f"{text}; {advice}"

    def __str__(self) -> str:
        return self.text()


class Error(Exception):
    """The base class of gstore's errors. `faults` lists every `Fault` that was found."""

    def __init__(self, *faults: Fault) -> None:
        super().__init__(*faults)  # so that it pickles
        self.faults = faults

    @classmethod
    def of(cls, kind: str, message: str, *nodes: str, advice: Advice | None = None) -> Self:
        """Return an error of this class with a single fault."""
        return cls(Fault(kind, message, nodes, advice=advice))

    @property
    def kind(self) -> str:
        """The kind of the first fault."""
        return self.faults[0].kind

    @property
    def nodes(self) -> tuple[str, ...]:
        """The names of the nodes that the first fault concerns."""
        return self.faults[0].nodes

    def text(self, *, for_command: bool = False) -> str:
        """Return the first 20 faults, one to a line, and a count of the rest.

        With `for_command`, their advice is worded for the command line.
        """
        texts = [fault.text(for_command=for_command) for fault in self.faults[:FAULTS_SHOWN]]
        if len(self.faults) == 1:
            return texts[0]
        if len(self.faults) > FAULTS_SHOWN:
            texts.append(f"and {len(self.faults) - FAULTS_SHOWN:,} more")
        return "\n  ".join([f"{len(self.faults):,} faults:", *texts])

    def __str__(self) -> str:
        return self.text()


class InvalidGraphError(Error):
    """The graph in a file is not well formed, so nothing was loaded."""


class MutationError(Error):
    """An edit would break the graph, so it was discarded."""


class SortError(Error):
    """The graph has no topological order. For a cycle, `edges` holds the closing edges that TensorFlow reports."""

    def __init__(self, *faults: Fault, edges: Iterable[tuple[str, str]] = ()) -> None:
        super().__init__(*faults)
        self.edges = list(edges)


class FrameError(Error):
    """The graph's control-flow frames contradict each other."""


class BuildError(Error):
    """A node does not fit its op's definition."""


@dataclass(frozen=True)
class Conflict:
    """One thing that the two sides of a merge disagree on.

    `function` names the function concerned, and is empty for the main graph. `node` is the name of a node or a
    variable, and `field` says what differs in it. For anything else `node` is None, and `field` names the thing.

    `base`, `ours` and `theirs` give the value in the common ancestor and on each side. Each is text, or None where the
    value is absent.
    """

    function: str
    node: str | None
    field: str
    base: str | None
    ours: str | None
    theirs: str | None


class ConflictError(Error):
    """A change conflicts with other work, so nothing was written.

    After a merge, a cherry-pick or a revert, `conflicts` lists each `Conflict`.
    """

    def __init__(self, *faults: Fault, conflicts: Iterable[Conflict] = ()) -> None:
        super().__init__(*faults)
        self.conflicts = list(conflicts)


class NotFoundError(Error, KeyError):
    """A store, graph, revision, function or node does not exist. This is also a `KeyError`."""


class FormatError(Error):
    """A file, script or argument cannot be read or written as asked."""


class StoreError(Error):
    """The store cannot do what was asked: it is busy, read-only, full or not gstore's, or a limit was passed."""


class RunError(Error):
    """A model was not run, or TensorFlow failed to run it."""


class GraphWarning(UserWarning):
    """A warning about something suspicious that did not stop the operation. `fault` describes it."""

    def __init__(self, fault: Fault) -> None:
        super().__init__(fault)
        self.fault = fault


def is_store_failure(error: BaseException) -> bool:
    """Return whether an error means that the store could not give something, which says nothing about a model."""
    if isinstance(error, NotFoundError):
        return error.kind in ("dropped", "expired")
    return isinstance(error, StoreError) and error.kind != "limit"


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """Return a suffix for an error message that suggests the choice closest to `word`, or "" if none is close.

    >>> did_you_mean("RELLU", ["Relu", "MatMul"])
    "; did you mean 'Relu'?"
    """
    import difflib  # noqa: PLC0415  (only an error needs it)

    folded = word.casefold()
    by_folded = {choice.casefold(): choice for choice in choices}
    close = [choice for choice in by_folded if choice.endswith(f"/{folded}")]  # the same name inside a scope
    if not close:
        close = difflib.get_close_matches(folded, by_folded, n=1)
    if not close and len(word) > 3:
        close = [choice for choice in by_folded if folded in choice]
    return f"; did you mean {by_folded[close[0]]!r}?" if close else ""


def not_found(what: str, name: object, choices: Iterable[str] = ()) -> NotFoundError:
    """Return the error for a missing thing of the sort `what`, suggesting the closest of `choices`."""
    message = f"there is no {what} {name!r}{did_you_mean(str(name), choices)}"
    nodes = (str(name),) if what == "node" else ()
    return NotFoundError(Fault(f"no_{what}", message, nodes))


def listed(names: Iterable[str], most: int = 5) -> str:
    """Quote a few names and count the rest.

    >>> listed("abc", most=2)
    "'a', 'b' and 1 more"
    """
    names = list(names)
    shown = ", ".join(map(repr, names[:most]))
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown
