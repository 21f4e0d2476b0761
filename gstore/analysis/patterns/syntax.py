"""Reading a pattern. It is a Python expression, which is parsed and never evaluated."""

import ast
import sys
import warnings
from typing import Any

from gstore.analysis.patterns.tree import Anything, Either, Named, Op, Pattern, Port, parts, roots
from gstore.core import limits
from gstore.core.errors import FormatError
from gstore.tf.ops.registry import builtin_ops

_ANY = "_"


def parse(text: str) -> Pattern:
    """Parse a pattern to search for. Raises a FormatError that points at the mistake."""
    pattern = parse_replacement(text)
    if any(isinstance(root, Anything) for root in roots(pattern)):
        raise FormatError.of("bad_pattern", f"{text!r:.80} would match every tensor; start with an op, as in Relu(x)")
    return pattern


def parse_replacement(text: str) -> Pattern:
    """Parse a pattern as `parse` does, but also accept a bare name, as a replacement may be."""
    limits.checked_text(text, "pattern", limits.PATTERN_BYTES)
    if not text.strip():
        raise FormatError.of("bad_pattern", "the pattern is empty")
    parser = _Parser(text)
    try:
        expression = parser.expression()
        parser.check_numbers(expression)
        pattern = parser.pattern(expression)
    except (RecursionError, MemoryError):
        raise limits.exceeded("the pattern is nested too deeply") from None
    count = sum(1 for _ in parts(pattern))
    if count > limits.PATTERN_PARTS:
        raise limits.exceeded(f"the pattern has {count:,} parts, and the limit is {limits.PATTERN_PARTS}")
    return pattern


class _Parser:
    """Turns the text of one pattern into a tree, by way of Python's syntax tree."""

    def __init__(self, text: str) -> None:
        self._lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")

    def expression(self) -> ast.expr:
        """Parse the text as a Python expression.

        It is put in brackets first, so that it may start with a name and `:=`, and run over several lines.
        """
        try:
            with warnings.catch_warnings(action="ignore"):
                return ast.parse("\n".join(["(", *self._lines, ")"]), mode="eval").body
        except SyntaxError as error:
            line = (error.lineno or 1) - 1  # the opening bracket has a line of its own
            column = (error.offset or 1) - 1
            is_at_our_bracket = not 1 <= line <= len(self._lines)
            if is_at_our_bracket:
                problem = "its brackets do not close, or it ends too soon"
                raise self._error_at(len(self._lines), len(self._lines[-1]), problem) from None
            raise self._error_at(line, column, error.msg.partition(". ")[0]) from None

    def check_numbers(self, expression: ast.expr) -> None:
        """Refuse integers that no type can hold. In hexadecimal, one can be too long for Python to print."""
        for node in ast.walk(expression):
            if isinstance(node, ast.Constant) and isinstance(node.value, int) and node.value > sys.float_info.max:
                raise self._error(node, "this number is too large for any type")

    def _error_at(self, line: int, column: int, problem: str) -> FormatError:
        """Return an error that shows a line of the pattern, with a caret under the column."""
        text = self._lines[line - 1].replace("\t", " ")
        place = f"line {line}, column {column + 1}" if len(self._lines) > 1 else f"column {column + 1}"
        return FormatError.of("bad_pattern", f"at {place} of the pattern: {problem}\n  {text}\n  {' ' * column}^")

    def _error(self, node: ast.expr | ast.keyword, problem: str) -> FormatError:
        """Return an error that points at a node of the syntax tree."""
        line = min(max(node.lineno - 1, 1), len(self._lines))
        before = self._lines[line - 1].encode()[: node.col_offset]  # the offset counts bytes
        return self._error_at(line, len(before.decode(errors="ignore")), problem)

    def pattern(self, node: ast.expr) -> Pattern:
        """Turn an expression into a pattern."""
        match node:
            case ast.Name(id=name):
                return Anything(self._tensor_name(node, name))
            case ast.Call():
                return self._op(node)
            case ast.BinOp(op=ast.BitOr()):
                return Either(tuple(map(self.pattern, _alternatives(node))))
            case ast.NamedExpr(target=ast.Name(id=name), value=value):
                return Named(name, self.pattern(value)) if name != _ANY else self.pattern(value)
            case ast.Subscript(value=value, slice=ast.Constant(value=int(port))) if _is_port(port):
                return Port(port, self.pattern(value))
            case ast.Subscript():
                raise self._error(node.slice, f"a port is a number from 0 to {limits.PORT:,}")
            case ast.Constant() | ast.UnaryOp(operand=ast.Constant()):
                raise self._error(node, f"an input is a tensor, so write Const(value={ast.unparse(node):.40})")
            case ast.List():
                raise self._error(node, "write the tensors of a list one after the other, without brackets")
            case ast.Starred():
                raise self._error(node, "only the last input can be *_, which stands for any further ones")
        raise self._error(node, "expected Op(inputs), a name, _, A | B, name := pattern, or pattern[port]")

    def _tensor_name(self, node: ast.expr, name: str) -> str | None:
        """Return the name that a bare word binds, or None for `_`. The name of an op is refused."""
        if name in builtin_ops():
            raise self._error(node, f"a bare name stands for any tensor, so for the op write {name}(*_)")
        return None if name == _ANY else name

    def _op(self, call: ast.Call) -> Op:
        """Turn a call, such as `MatMul(x, w, transpose_a=true)`, into an `Op`."""
        ops = []
        for each in _alternatives(call.func):
            if not isinstance(each, ast.Name):
                raise self._error(each, "expected the name of an op")
            ops.append(each.id)
        match call.args:
            case [*fixed, ast.Starred(value=ast.Name(id="_"))]:
                takes_more = True
            case _:
                fixed, takes_more = call.args, False
        attrs = {}
        for keyword in call.keywords:
            if keyword.arg is None or keyword.arg in attrs:
                raise self._error(keyword, "each attribute is given once, as key=value")
            attrs[keyword.arg] = self._value(keyword.value)
        allowed_ops = () if _ANY in ops else tuple(ops)
        inputs = tuple(map(self.pattern, fixed))
        return Op(allowed_ops, inputs, takes_more, attrs)

    def _value(self, node: ast.expr) -> Any:
        """Turn an expression into an attribute's value. A bare word is text, as in `T=float` or `padding=SAME`."""
        match node:
            case ast.Name(id=word) if word != _ANY:
                return {"true": True, "false": False}.get(word, word)
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return list(map(self._value, items))
            case ast.Constant(value=value) if value is not Ellipsis:
                return value
            case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int(number) | float(number))):
                return -number
        raise self._error(node, "an attribute's value is a number, a word, quoted text, or a list of those")


def _is_port(number: int) -> bool:
    """Return whether an integer literal can be an output port."""
    return not isinstance(number, bool) and number <= limits.PORT


def _alternatives(node: ast.expr) -> list[ast.expr]:
    """Split `a | b | c` into its operands. Any other expression is its own only alternative."""
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitOr):
        return _alternatives(node.left) + _alternatives(node.right)
    return [node]
