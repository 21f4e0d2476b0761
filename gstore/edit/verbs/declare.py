"""Declaring a verb. The declaration gives it its JSON form, its entry in the log, and its checks on arguments."""

from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar

from gstore.core.system.collector import collector_paused
from gstore.edit.context import EditContext
from gstore.edit.editor import Editor
from gstore.edit.verbs.call import Call
from gstore.edit.verbs.parameters import UNLOGGED, Parameter

R = TypeVar("R")


class Verb(Generic[R]):
    """A declared edit. It is named after its function, which is the "do" of its JSON form."""

    is_staged = False

    def __init__(self, function: Callable[..., R], parameters: Mapping[str, Parameter]) -> None:
        self.name = function.__name__
        self.parameters = parameters
        self._function = function
        self._defaults = {key: each.default for key, each in parameters.items()}
        self._converters = [(key, each.take) for key, each in parameters.items() if each.take]

    def __call__(self, editor: Editor, context: EditContext, /, **arguments: Any) -> R:
        """Make the edit, with arguments as a user gives them."""
        return self.perform(Call(editor, context, self.name), arguments)

    def perform(self, call: Call, given: dict[str, Any]) -> R:
        """Apply what is staged, run the transformation atomically, and log it."""
        call.editor.apply(explicit=True)
        with collector_paused(), call.editor.workspace.atomic():
            taken = self._take_arguments(call, given)
            result = self._function(call.context, **taken)
        logged = {key: self.parameters[key].log(value) for key, value in taken.items()}
        fields = {key: value for key, value in logged.items() if value is not UNLOGGED}
        call.editor.log.add_applied(call.edit(fields))
        return result

    def _take_arguments(self, call: Call, given: dict[str, Any]) -> dict[str, Any]:
        """Convert a user's arguments to those of the verb's function. Raise MutationError for a bad one."""
        taken = self._defaults | given
        try:
            for key, take in self._converters:
                taken[key] = take(call, taken[key])
        except (ValueError, TypeError) as error:
            raise call.context.refusal(str(error)) from None
        return taken


class _Primitive(Verb[R]):
    """A verb that only stages a change."""

    is_staged = True

    def perform(self, call: Call, given: dict[str, Any]) -> R:
        """Convert the arguments and run the primitive."""
        call.editor.workspace.overlay.require_open()
        return self._function(call, **self._take_arguments(call, given))


def verb(**parameters: Parameter) -> Callable[[Callable[..., R]], Verb[R]]:
    """Return a decorator that declares a transformation, which happens whole or not at all.

    The decorated function takes an EditContext and these parameters.
    """
    return lambda transform: Verb(transform, parameters)


def primitive(**parameters: Parameter) -> Callable[[Callable[..., R]], Verb[R]]:
    """Return a decorator that declares a primitive, which only stages a change.

    The decorated function takes a Call and these parameters, and logs what it stages itself.
    """
    return lambda stage: _Primitive(stage, parameters)
