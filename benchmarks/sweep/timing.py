"""Running one job on a fresh copy of the store, and timing it."""

import compileall
import contextlib
import gc
import importlib
import pkgutil
import resource
import shlex
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

import gstore

from .stores import Engine
from .subject import Subject


class JobFailed(Exception):
    """A job was refused, or its command exited with an error."""


class Timing(NamedTuple):
    """How long a job took. On a busy machine, `cpu_seconds` is the steadier figure. It leaves out a server's work."""

    seconds: float
    cpu_seconds: float


def import_everything() -> None:
    """Import all of gstore, so that no method pays for that, and write its bytecode as `pip install` does."""
    compileall.compile_dir(gstore.__path__[0], quiet=2)
    for module in pkgutil.walk_packages(gstore.__path__, "gstore."):
        is_program = module.name.endswith("__main__") or "_migrations" in module.name
        if not is_program:
            with contextlib.suppress(ImportError):  # it needs an extra that is not installed
                importlib.import_module(module.name)


def measure(job: str, subject: Subject, engine: Engine) -> Timing:
    """Run a job, and return its time."""
    with prepared(job, subject, engine) as work:
        return _timed(work)


@contextlib.contextmanager
def prepared(job: str, subject: Subject, engine: Engine) -> Iterator[Callable[[], None]]:
    """Yield a function that runs a job on its own copy of the store, in an empty folder."""
    with engine.new_store(subject.target) as target, tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        if job.startswith("gstore "):
            yield partial(run_command, ["--store", target, *arguments_of(job, subject)])
        else:
            with gstore.open(target) as store:
                yield partial(run_statement, job, subject.namespace(store) | {"target": target})


def arguments_of(job: str, subject: Subject) -> list[str]:
    """Return the arguments of a command line, with the subject's words filled in."""
    return [argument.format_map(subject.words) for argument in shlex.split(job)[1:]]


def run_statement(statement: str, namespace: dict[str, object]) -> None:
    """Run a line of Python."""
    try:
        with warnings.catch_warnings(action="ignore", category=gstore.GraphWarning):
            exec(statement, namespace)
    except gstore.Error as error:
        raise JobFailed(error) from error


def run_command(arguments: list[str]) -> None:
    """Run gstore as a process. The explorer is stopped once it has served its first page."""
    line = [sys.executable, "-m", "gstore", *arguments]
    if "explore" in arguments:
        with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
            try:
                _fetch(server.stdout.readline().strip())
            finally:
                server.terminate()
        return
    done = subprocess.run(line, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    if done.returncode:
        raise JobFailed(done.stderr.strip())


def _fetch(url: str) -> None:
    """Read a page of the explorer, from the URL that it has printed."""
    if not url:
        raise JobFailed("the explorer did not start")
    with build_opener(ProxyHandler({}), HTTPCookieProcessor()).open(url) as response:
        response.read()


def _timed(work: Callable[[], None]) -> Timing:
    """Time some work, with the processes that it waits for."""
    gc.collect()
    start = Timing(time.perf_counter(), _cpu_seconds())
    work()
    return Timing(time.perf_counter() - start.seconds, _cpu_seconds() - start.cpu_seconds)


def _cpu_seconds() -> float:
    """Return the processor time of this process and its finished children."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime
