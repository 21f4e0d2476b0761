"""Small models whose nodes call functions."""

from bodies import function_def, typed
from graphs import floats, graph_def, node

from gstore import proto


def call(spec, function, results=1, **bindings):
    """Return a node that calls a function on floats. `spec` is "name input ..."."""
    name, *reads = spec.split()
    count = sum(not each.startswith("^") for each in reads)
    types = {"Tin": {"list": {"type": [1] * count}}, "Tout": {"list": {"type": [1] * results}}}
    callee = {"func": {"name": function, "attr": bindings}}
    return node(f"{name} StatefulPartitionedCall {' '.join(reads)}", f=callee, **types)


def function(name, *nodes, runs=(), **results):
    """Return a FunctionDef of the nodes. `runs` names its control results, and `results` its regular ones."""
    made = function_def(name, [typed(each) if isinstance(each, str) else each for each in nodes], results)
    for each in runs:
        made.signature.control_output.append(each)
        made.control_ret[each] = each
    return made


def model(nodes, *functions, **signatures):
    """Return a meta graph of the nodes and functions. Each signature has the input x, and is given as its output."""
    graph = graph_def(*floats("x Placeholder"), *nodes)
    graph.library.function.extend(functions)
    definitions = {
        key: {"inputs": {"x": {"name": "x:0"}}, "outputs": {"y": {"name": output}}}
        for key, output in signatures.items()
    }
    return proto.MetaGraphDef(graph_def=graph, signature_def=definitions)


RELU = function("relu_7", "a Placeholder", "act Relu a", "Identity Identity act", y="Identity")


def chain(length, calls_each):
    """Return a model of `length` functions, each of which calls the one before it `calls_each` times."""
    functions = [function("f0", "a Placeholder", "n Neg a", y="n")]
    for level in range(1, length):
        sources = ["a", *(f"c{each}" for each in range(calls_each))]
        calls = [call(f"c{each} {sources[each]}", f"f{level - 1}") for each in range(calls_each)]
        functions.append(function(f"f{level}", "a Placeholder", *calls, y=sources[-1]))
    return model([call("c x", f"f{length - 1}")], *functions, serve="c:0")
