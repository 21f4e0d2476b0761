"""One use of a verb, and how the nodes that a user gives it are looked up."""

from collections.abc import Iterable
from typing import Any

from gstore.core import inputs, limits
from gstore.core.errors import Advice, NotFoundError
from gstore.core.inputs import ARGUMENT_PREFIX
from gstore.core.rows import NodeRow
from gstore.edit.context import EditContext
from gstore.edit.edit_log import Edit
from gstore.edit.editor import Editor
from gstore.edit.handles import Handle, NodeLike
from gstore.edit.staging import Draft
from gstore.tf.node_refs import NodeBase, ref_of
from gstore.tf.state import State


class Call:
    """One use of a verb, which resolves the nodes that the user gave and logs the edit.

    A primitive gets one as its first argument, and so does each parameter's `take`.
    """

    __slots__ = ("_verb", "context", "editor")

    def __init__(self, editor: Editor, context: EditContext, verb: str) -> None:
        self.editor = editor
        self.context = context
        self._verb = verb

    def edit(self, fields: dict[str, Any]) -> Edit:
        """Return the JSON form of this call, with the given fields."""
        edit = {"do": self._verb, **fields}
        if self.context.is_function:
            edit["function"] = self.context.name
        return edit

    def log_staged(self, fields: dict[str, Any]) -> None:
        """Log this call, with the given fields, as a staged edit."""
        self.editor.log.staged.append(self.edit(fields))

    def draft(self, node: NodeLike) -> Draft:
        """Return the draft of a node, and begin one if it has none."""
        staging = self.editor.staging
        body = self.context.name
        if isinstance(node, str):
            row = self.context.body.node(node) or self.rows([node])[0]  # `rows` raises the error for a missing node
            draft = staging.draft(body, row)
        else:
            number = self._id_of(node)
            draft = staging.get(body, number) or staging.draft(body, self._applied_row(number, node))
        self.editor.handles.track_draft(draft)
        return draft

    def logged(self, draft: Draft) -> str | int:
        """Return how the log refers to a node: by its name as of the last apply, or else by its handle's number."""
        return draft.old.name if draft.old else self.editor.handles.number(draft)

    def rows(self, nodes: Iterable[NodeLike]) -> list[NodeRow]:
        """Return the applied rows of some nodes, each once. Raise if one is missing."""
        nodes = list(nodes)
        named = self.context.require([node for node in nodes if isinstance(node, str)])
        others = [self._applied_row(self._id_of(node), node) for node in nodes if not isinstance(node, str)]
        return list(dict.fromkeys(named + others))

    def control(self, given: object) -> str:
        """Return the name of a node to wait for, without a leading "^"."""
        if isinstance(given, str):
            return self.tensor(given).removeprefix("^")
        return self._row_for_input(given).name

    def tensor(self, given: object) -> str:
        """Return the text of an input. A node or a handle stands for its output 0."""
        if isinstance(given, str):
            return limits.checked_text(given, "input", most=2 * limits.NAME_BYTES)
        row = self._row_for_input(given)
        shares_name_with_argument = self.context.is_function and self.context.body.node(ARGUMENT_PREFIX + row.name)
        if shares_name_with_argument:
            return inputs.spell(*self.context.ports.reading(row, 0), in_function=True)
        return row.name

    def _row_for_input(self, given: object) -> NodeRow:
        """Return a node's row as it is staged. Raise if its name would mean something else as an input."""
        number = self._id_of(given)
        draft = self.editor.staging.get(self.context.name, number)
        row = draft.row if draft else self._applied_row(number, given)
        if not inputs.is_plain(row.name, self.context.is_function):
            problem = f"as an input, the name {row.name!r} would mean something else"
            advice = None if row.stand_in else Advice("give the node another name")
            raise self.context.refusal(problem, row.name, advice=advice)
        return row

    def _applied_row(self, number: int, given: object) -> NodeRow:
        """Return the applied node with the id `number`, or raise if it is gone. `given` names it in the error."""
        row = self.context.body.row(number)
        if row is None:
            self.editor.workspace.check_base(self.context.name, [number])
            raise NotFoundError.of("no_node", f"the node of {given!r} is not in the graph any more")
        return row

    def _id_of(self, given: object) -> int:
        """Return the id of a node that is given as a Node, as a Handle, or as a handle's number."""
        if isinstance(given, NodeBase):
            state, body, row = ref_of(given)
            if body == self.context.name and (state is self.context.state or self._shares_ids(state)):
                return row.id
        elif isinstance(given, Handle | int) and not isinstance(given, bool):
            added = self.editor.handles.find(given)
            if added and added.body == self.context.name:
                return added.row.id
            if isinstance(given, int) and not added:
                raise NotFoundError.of("no_node", "that number is not one of an added node; they count from 0")
        raise self.context.refusal(f"{given!r:.80} is not a name, nor a node or handle of this graph and body")

    def _shares_ids(self, theirs: State) -> bool:
        """Return whether a view's node ids are this graph's. Those of a revision that a failover has lost are not."""
        ours = self.context.state.identity
        if theirs.identity == ours or theirs.identity in self.editor.trusted_views:
            return True
        if theirs.identity.graph != ours.graph or theirs.identity.revision is None:
            return False
        head = self.editor.workspace.overlay.head
        revision = theirs.identity.revision
        if revision > head.revision or head.at(revision).revision_ref.digest != theirs.identity.token:
            return False
        self.editor.trusted_views.add(theirs.identity)
        return True
