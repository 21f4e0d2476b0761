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

    def __call__(self, editor: Editor, context: EditContext, /, **arguments: Any) -> R:
        """Make the edit, with arguments as a user gives them."""
        editor.workspace.overlay.require_open()
        return self.perform(Call(editor, context, self.name), arguments)


def verb(**parameters: Parameter) -> Callable[[Callable[..., R]], Verb[R]]:
    """Declare a transformation: a function of a Site and these parameters, which happens whole or not at all."""

    def declare(transform: Callable[..., R]) -> Verb[R]:
        def perform(call: Call, given: Mapping[str, Any]) -> R:
            call.editor.apply(explicit=True)
            with collector_paused(), call.editor.workspace.atomic():
                taken = _take(call, parameters, given)
                result = transform(call.context, **taken)
            logged = {key: parameters[key].log(value) for key, value in taken.items()}
            fields = {key: value for key, value in logged.items() if value is not UNLOGGED}
            call.editor.log.add_whole(call.edit(**fields))
            return result

        return Verb(transform.__name__, parameters, perform)

    return declare


def primitive(**parameters: Parameter) -> Callable[[Callable[..., R]], Verb[R]]:
    """Declare an edit that only stages: a function of a Call and these parameters, which logs what it staged."""

    def declare(stage: Callable[..., R]) -> Verb[R]:
        def perform(call: Call, given: Mapping[str, Any]) -> R:
            return stage(call, **_take(call, parameters, given))

        return Verb(stage.__name__, parameters, perform)

    return declare


def _take(call: Call, parameters: Mapping[str, Parameter], given: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments as the verb's function gets them."""
    try:
        return {key: each.take(call, given.get(key, each.default)) for key, each in parameters.items()}
    except (ValueError, TypeError) as error:
        raise call.context.refusal(str(error)) from None
