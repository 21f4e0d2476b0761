"""From an input to the port that it reads, and back.

A port counts through all of a node's outputs. The main graph writes it, as in `unique:1`. A function body names an
output argument and counts within that, as in `unique:idx:0`, so the port depends on the op's definition.
"""

from gstore.core.errors import Advice, Fault, MutationError
from gstore.core.inputs import Input
from gstore.core.rows import MAIN, NodeRow, StandIn
from gstore.core.values import DType
from gstore.tf.ops.registry import Ops


class Ports:
    """Converts between inputs and ports in one body."""

    def __init__(self, ops: Ops, body: str) -> None:
        self._ops = ops
        self._body = body

    def port(self, source: NodeRow, read: Input) -> int | None:
        """Return the port of `source` that an input reads, or None if its op is unknown or has no such named output."""
        if self._body == MAIN or source.stand_in == StandIn.ARGUMENT:
            return read.output_index
        output, _, _ = read.suffix[1:].partition(":")
        if not output or output.isdigit():
            return read.output_index
        outputs = self._ops.outputs(source.op, source.attrs)
        return outputs.port(output, read.output_index) if outputs else None

    def dtype(self, source: NodeRow, read: Input) -> DType | None:
        """Return the type of the tensor that an input reads, or None if it cannot be known."""
        outputs = self._ops.outputs(source.op, source.attrs)
        port = self.port(source, read)
        return outputs.dtype(port) if outputs and port is not None else None

    def exists(self, source: NodeRow, read: Input) -> bool:
        """Return whether `source` may have the output that a regular input reads. When that is unknown, it may."""
        outputs = self._ops.outputs(source.op, source.attrs)
        if outputs is None or source.stand_in:
            return True
        port = self.port(source, read)
        return port is not None and port < outputs.count

    def reading(self, source: NodeRow, port: int) -> Input:
        """Return the input that reads one port of a node.

        Raises MutationError if a function body could not express it.
        """
        if self._body == MAIN:
            return Input(source.name, port)
        if source.stand_in in (StandIn.ARGUMENT, StandIn.MISSING):
            return Input(source.name, port, f":{port}" if port else "")
        outputs = self._ops.outputs(source.op, source.attrs)
        if outputs is None:
            advice = Advice(f"write '{source.name}:OUTPUT:INDEX'")
            raise self._refusal(f"the outputs of op {source.op!r} are not known", source, advice)
        slot = None if source.stand_in else outputs.locate(port)
        if slot is None:
            raise self._refusal(f"{source.name!r} has no output {port}", source)
        output, index = slot
        return Input(source.name, index, f":{output}:{index}")

    def _refusal(self, problem: str, source: NodeRow, advice: Advice | None = None) -> MutationError:
        """Return the error for an input from `source` that cannot be written in this body."""
        return MutationError(Fault("ill_formed", problem, (source.name,), self._body, advice=advice))
