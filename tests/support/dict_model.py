"""The rules of a mutation on a plain dict, and random edits to try them with."""

import copy

from graphs import graph_def, node

NAMES = "abcdefgh"


def random_graph(chance):
    names = chance.sample(NAMES, chance.randint(2, 6))
    return graph_def(
        *(node(" ".join([name, random_op(chance), *random_inputs(chance, set(names) - {name})])) for name in names)
    )


def random_op(chance):
    return chance.choice(["Neg", "Mul", "Custom", "Merge", "NextIteration", "Exit"])


def random_inputs(chance, names):
    names = sorted(names)
    regular = [chance.choice(names) + chance.choice(["", ":1"]) for _ in range(chance.randint(0, 2))]
    return regular + [f"^{name}" for name in chance.sample(names, min(len(names), chance.randint(0, 2)))]


def random_edits(chance, names):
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
    return {name: entry(name, each.op, each.inputs, each.device, each.attrs) for name, each in view.items()}


def applied(state, edits, overwrite):
    """The next state, or the kind of the error."""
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
            case [verb, "control"]:
                (draft["controls"].add if verb == "add" else draft["controls"].discard)(edit["input"])
            case ["set", "attr"]:
                draft["attrs"][edit["key"]] = (
                    edit["value"].encode() if isinstance(edit["value"], str) else edit["value"]
                )
            case ["remove", "attr"]:
                draft["attrs"].pop(edit["key"], None)
            case ["set", field]:
                draft[field] = edit[field]
    drafts = {key: draft for key, draft in drafts.items() if key not in removed}
    claimed = {draft["name"] for key, draft in drafts.items() if draft != state.get(key)}
    drafts = {key: d for key, d in drafts.items() if not (overwrite and d == state.get(key) and key in claimed)}
    result = {draft["name"]: draft for draft in drafts.values()}
    if len(result) < len(drafts):
        return "name_conflict"

    def reads(draft):
        return {*draft["slots"].items(), *((None, name) for name in draft["controls"])}

    inherited = (read for key, draft in drafts.items() if key in state for read in reads(draft) & reads(state[key]))
    if any(text[0] not in result for _, text in inherited):
        return "dangling_fanout"
    for name, draft in result.items():
        has_gap = sorted(draft["slots"]) != list(range(len(draft["slots"])))
        if has_gap or any(text[0] == name or text[0] not in result for _, text in reads(draft)):
            return "ill_formed"
    return result
