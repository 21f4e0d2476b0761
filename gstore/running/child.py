"""Starting the child process that runs TensorFlow, and asking it to do things."""

import importlib.util
import itertools
import os
import pickle
import re
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from gstore.core.errors import Advice, FormatError, RunError
from gstore.core.reporting import printable

_LONGEST_MESSAGE = 600
# What TensorFlow adds to the cause of an error: stack traces, and the scopes that `worker.py` imports into.
_TRACE = re.compile(
    r"Graph execution error:(.*\nNode: [^\n]*\n)?|Original stack trace.*|\{\{function_node \S*\}\}", re.DOTALL
)
_SCOPE = re.compile(r"\b(setup|served)/")
_WAIT_LONGER = Advice("pass a larger timeout=", "give a larger --time-limit")


class Child:
    """A process that runs TensorFlow, with a private folder for the files that it reads. Get one from `started`."""

    def __init__(self, folder: Path, timeout: float) -> None:
        self._folder = folder
        self._timeout = timeout
        self._numbers = itertools.count()
        self._log = folder / "log"
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", Path(__file__).with_name("worker.py")],  # -P: or this package shadows modules
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env={"TF_CPP_MIN_LOG_LEVEL": "2", **os.environ},
            )

    def new_number(self) -> int:
        """Return a number that no model in the process has."""
        return next(self._numbers)

    def new_folder(self) -> Path:
        """Make and return an empty folder, which lasts no longer than the process."""
        return Path(tempfile.mkdtemp(dir=self._folder))

    def ask(self, job: str, method: str, *arguments: object) -> Any:
        """Call a method of `worker.Sessions`, and return its result. `job` names it in an error, as in "run net@2"."""
        assert self._process.stdin and self._process.stdout
        is_late = threading.Event()

        def give_up() -> None:
            """End the process, which ends the wait for its answer."""
            is_late.set()
            self._process.kill()

        timer = threading.Timer(self._timeout, give_up)
        timer.start()
        try:
            pickle.dump((method, arguments), self._process.stdin, pickle.HIGHEST_PROTOCOL)
            self._process.stdin.flush()
            result, problem = pickle.load(self._process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            if is_late.is_set():
                problem = f"TensorFlow took more than {self._timeout:g} s to {job}"
                raise RunError.of("timeout", problem, advice=_WAIT_LONGER) from None
            raise RunError.of("crashed", f"TensorFlow ended while it tried to {job}: {self._last_words()}") from None
        finally:
            timer.cancel()
        if problem is not None:
            raise RunError.of("run_failed", f"TensorFlow could not {job}: {_cause(problem)}")
        return result

    def _last_words(self) -> str:
        """Return the exit status of the ended process, and the fatal line that it logged, or else its last."""
        status = self._process.wait()
        lines = self._log.read_bytes().decode(errors="replace").strip().splitlines()
        fatal = [line.partition("] ")[2] for line in lines if re.match(r"F\d{4} |[\d :.-]+: F ", line)]
        ending = f"signal {-status}" if status < 0 else f"exit code {status}"
        return ", ".join([ending, *map(_cause, (fatal or lines)[-1:])])

    def end(self) -> None:
        """Kill the process, which has nothing to save."""
        self._process.kill()
        with suppress(OSError):  # a request may be left in the pipe
            self._process.communicate()


def _cause(message: str) -> str:
    """Return one of TensorFlow's error messages on one line, without its stack trace."""
    words = _SCOPE.sub("", _TRACE.sub("", message)).split()
    return printable(" ".join(words))[:_LONGEST_MESSAGE]


@contextmanager
def started(timeout: float) -> Iterator[Child]:
    """Start a child process for the length of the block. It imports TensorFlow while the block prepares its work."""
    if importlib.util.find_spec("tensorflow") is None:
        raise FormatError.of("missing_extra", "running a model needs TensorFlow: `pip install 'gstore-graphs[run]'`")
    with tempfile.TemporaryDirectory(prefix="gstore-run-") as folder:
        child = Child(Path(folder), timeout)
        try:
            yield child
        finally:
            child.end()
