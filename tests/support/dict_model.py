"""The rules of a mutation on a plain dict, and random edits to try them with."""

import copy

from graphs import graph_def, node

NAMES = "abcdefgh"


def random_graph(chance):
    """Return a GraphDef of two to six nodes with random inputs, which may form cycles."""
    names = chance.sample(NAMES, chance.randint(2, 6))
    return graph_def(
        *(node(" ".join([name, random_op(chance), *random_inputs(chance, set(names) - {name})])) for name in names)
    )


def random_op(chance):
    """Return the name of a random op."""
    return chance.choice(["Neg", "Mul", "Custom", "Merge", "NextIteration", "Exit"])


def random_inputs(chance, names):
    """Return up to two regular and two control inputs from the named nodes."""
    names = sorted(names)
    regular = [chance.choice(names) + chance.choice(["", ":1"]) for _ in range(chance.randint(0, 2))]
    return regular + [f"^{name}" for name in chance.sample(names, min(len(names), chance.randint(0, 2)))]


def random_edits(chance, names):
    """Return one to three random primitive edits in their JSON form. They may well be invalid."""
    edits = []
    for _ in range(chance.randint(1, 3)):
        name, other = chance.choice(NAMES), chance.choice([*names, chance.choice(NAMES)])
        options = [
            {"do": "add_node", "name": name, "op": "Neg", "inputs": random_inputs(chance, {*names, "z"} - {name})}
        ]
        for fields in (
            {"do": "remove_node"},
            {"do": "set_name", "name": name},
            {"do": "set_op", "op": random_op(chance)},
            {"do": "set_device", "device": chance.choice(["", "/cpu:0"])},
            {"do": "set_fanin", "index": chance.randrange(3), "input": other + chance.choice(["", ":1"])},
            {"do": "remove_fanin", "index": chance.randrange(2)},
            {"do": "add_control", "input": other},
            {"do": "remove_control", "input": other},
            {"do": "set_attr", "key": chance.choice("kl"), "value": chance.choice([1, 2, "x" * 600])},
            {"do": "remove_attr", "key": chance.choice("kl")},
        ):
            options += [fields | {"node": chance.choice(names)}] if names else []
        edits.append(chance.choice(options))
    return edits


def entry(name, op, inputs, device="", attrs=()):
    """Return the dict that models one node."""
    regular = [text for text in inputs if text[0] != "^"]
    controls = {text[1:] for text in inputs if text[0] == "^"}
    return {
        "name": name,
        "op": op,
        "device": device,
        "slots": dict(enumerate(regular)),
        "controls": controls,
        "attrs": dict(attrs),
    }


def state_of(view):
    """Return the dict that models a view, with an entry for each node's name."""
    return {name: entry(name, each.op, each.inputs, each.device, each.attrs) for name, each in view.items()}


def applied(state, edits, overwrite):
    """Return the state after the edits, or the kind of error that applying them must raise."""
    drafts, removed = copy.deepcopy(state), set()
    for edit in edits:
        draft = drafts.get(edit.get("node"))
        match edit["do"].split("_"):
            case ["add", "node"]:
                drafts[len(drafts)] = entry(edit["name"], edit["op"], edit["inputs"])
            case ["remove", "node"]:
                removed.add(edit["node"])
            case ["set", "fanin"]:
                draft["slots"][edit["index"]] = edit["input"]
            case ["remove", "fanin"]:
                draft["slots"].pop(edit["index"], None)
            case ["add", "control"]:
                draft["controls"].add(edit["input"])
            case ["remove", "control"]:
                draft["controls"].discard(edit["input"])
            case ["set", "attr"]:
                value = edit["value"]
                draft["attrs"][edit["key"]] = value.encode() if isinstance(value, str) else value
            case ["remove", "attr"]:
                draft["attrs"].pop(edit["key"], None)
            case ["set", field]:
                draft[field] = edit[field]
    drafts = {key: draft for key, draft in drafts.items() if key not in removed}
    claimed = {draft["name"] for key, draft in drafts.items() if draft != state.get(key)}
    overwritten = {key for key in claimed if overwrite and key in drafts and drafts[key] == state.get(key)}
    drafts = {key: draft for key, draft in drafts.items() if key not in overwritten}
    result = {draft["name"]: draft for draft in drafts.values()}
    if len(result) < len(drafts):
        return "name_conflict"

    def reads(draft):
        """Return a node's inputs as (slot, text) pairs, in which a control input has the slot None."""
        return {*draft["slots"].items(), *((None, name) for name in draft["controls"])}

    inherited = (read for key, draft in drafts.items() if key in state for read in reads(draft) & reads(state[key]))
    if any(text[0] not in result for _, text in inherited):
        return "dangling_fanout"
    for name, draft in result.items():
        has_gap = sorted(draft["slots"]) != list(range(len(draft["slots"])))
        if has_gap or any(text[0] == name or text[0] not in result for _, text in reads(draft)):
            return "ill_formed"
    return result
