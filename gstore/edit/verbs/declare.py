"""Declaring a verb. The declaration gives it its JSON form, its entry in the log, and its checks on arguments."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from gstore.core.system.collector import collector_paused
from gstore.edit.context import EditContext
from gstore.edit.editor import Editor
from gstore.edit.verbs.call import Call
from gstore.edit.verbs.parameters import UNLOGGED, Parameter

R = TypeVar("R")


@dataclass(frozen=True)
class Verb(Generic[R]):
    """A declared edit. It is named after its function, which is the "do" of its JSON form."""

    name: str
    parameters: Mapping[str, Parameter]
    perform: Callable[[Call, Mapping[str, Any]], R]
    is_staged: bool = False  # True for a primitive

    def __call__(self, editor: Editor, context: EditContext, /, **arguments: Any) -> R:
        """Make the edit, with arguments as a user gives them."""
        editor.workspace.overlay.require_open()
        return self.perform(Call(editor, context, self.name), arguments)


def verb(**parameters: Parameter) -> Callable[[Callable[..., R]], Verb[R]]:
    """Return a decorator that declares a transformation, which happens whole or not at all.

    The decorated function takes an EditContext and these parameters.
    """

    def declare(transform: Callable[..., R]) -> Verb[R]:
        """Wrap a transformation's function as a Verb."""

        def perform(call: Call, given: Mapping[str, Any]) -> R:
            """Apply what is staged, run the transformation atomically, and log it."""
            call.editor.apply(explicit=True)
            with collector_paused(), call.editor.workspace.atomic():
                taken = _take_arguments(call, parameters, given)
                result = transform(call.context, **taken)
            logged = {key: parameters[key].log(value) for key, value in taken.items()}
            fields = {key: value for key, value in logged.items() if value is not UNLOGGED}
            call.editor.log.add_applied(call.edit(**fields))
            return result

        return Verb(transform.__name__, parameters, perform)

    return declare


def primitive(**parameters: Parameter) -> Callable[[Callable[..., R]], Verb[R]]:
    """Return a decorator that declares a primitive, which only stages a change.

    The decorated function takes a Call and these parameters, and logs what it stages itself.
    """

    def declare(stage: Callable[..., R]) -> Verb[R]:
        """Wrap a primitive's function as a Verb."""

        def perform(call: Call, given: Mapping[str, Any]) -> R:
            """Convert the arguments and run the primitive."""
            return stage(call, **_take_arguments(call, parameters, given))

        return Verb(stage.__name__, parameters, perform, is_staged=True)

    return declare


def _take_arguments(call: Call, parameters: Mapping[str, Parameter], given: Mapping[str, Any]) -> dict[str, Any]:
    """Convert a user's arguments to those of the verb's function. Raise MutationError for a bad one."""
    try:
        return {key: each.take(call, given.get(key, each.default)) for key, each in parameters.items()}
    except (ValueError, TypeError) as error:
        raise call.context.refusal(str(error)) from None
