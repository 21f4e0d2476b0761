"""The child process that runs TensorFlow. It is started as a script, and imports nothing of gstore.

It reads pickled requests from standard input, each a method of `Sessions` with its arguments. To each it writes a
pickled pair: the result, and the text of the error if there was one.
"""

import os
import pickle
import queue
import sys
import threading
from pathlib import Path
from typing import Any

_SETUP_SCOPE = "setup"
_SERVED_SCOPE = "served"


class Sessions:
    """The models that are loaded, each in a session of its own."""

    def __init__(self) -> None:
        import tensorflow  # noqa: PLC0415  (it prints, so standard output must be put aside first)

        self._tf = tensorflow.compat.v1
        self._sessions: dict[int, Any] = {}
        self._shared: dict[int, dict[str, Any]] = {}

    def load(
        self, number: int, setup: str, served: str, shared: list[str], steps: list[str], paths: dict[str, bytes]
    ) -> None:
        """Import two GraphDef files, in which the tensors `shared` are the same, and run the first one's `steps`.

        The steps are fed the `paths` of the checkpoint and the assets.
        """
        graph = self._tf.Graph()
        with graph.as_default():
            self._tf.import_graph_def(self._read(setup), name=_SETUP_SCOPE)
            self._shared[number] = {name: graph.get_tensor_by_name(f"{_SETUP_SCOPE}/{name}") for name in shared}
            self._tf.import_graph_def(self._read(served), self._shared[number], name=_SERVED_SCOPE)
        session = self._tf.Session(graph=graph, config=self._tf.ConfigProto(allow_soft_placement=True))
        self._sessions[number] = session
        for step in steps:
            session.run(f"{_SETUP_SCOPE}/{step}", {f"{_SETUP_SCOPE}/{name}": path for name, path in paths.items()})

    def run(self, number: int, feeds: dict[str, Any], fetches: list[str]) -> Any:
        """Return the values of some tensors of a loaded model."""

        def tensor(name: str) -> Any:
            """Return the tensor of the served graph with this name, or its name in the session."""
            return self._shared[number].get(name, f"{_SERVED_SCOPE}/{name}")

        fed = {tensor(name): value for name, value in feeds.items()}
        return self._sessions[number].run(list(map(tensor, fetches)), fed)

    def unload(self, number: int) -> None:
        """Free a model's memory."""
        del self._shared[number]
        self._sessions.pop(number).close()

    def _read(self, file: str) -> Any:
        """Read a GraphDef without its devices, which are those of another machine."""
        graph_def = self._tf.GraphDef.FromString(Path(file).read_bytes())
        for nodes in (graph_def.node, *(function.node_def for function in graph_def.library.function)):
            for node in nodes:
                node.ClearField("device")
        return graph_def


def _read_requests(requests: "queue.SimpleQueue[Any]") -> None:
    """Queue each request. Exit once the parent has gone, even if a model is still running."""
    try:
        while True:
            requests.put(pickle.load(sys.stdin.buffer))
    finally:
        os._exit(0)


def main() -> None:
    """Answer requests until the parent ends this process."""
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
    sessions = Sessions()
    threading.Thread(target=_read_requests, args=(requests,), daemon=True).start()
    while True:
        method, arguments = requests.get()
        result = problem = None
        try:
            result = getattr(sessions, method)(*arguments)
        except Exception as error:  # TensorFlow raises many kinds
            problem = getattr(error, "message", None) or str(error) or repr(error)
        pickle.dump((result, problem), answers, pickle.HIGHEST_PROTOCOL)
        answers.flush()


if __name__ == "__main__":
    main()
