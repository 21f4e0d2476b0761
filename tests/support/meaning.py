"""What an exported model computes, worked out from its messages alone."""

from bodies import SPELLINGS

from gstore import proto

PASS_THROUGH = {"Identity", "IdentityN"}


def results_of(exported):
    """Return an expression for each output of the signature, with calls inlined and no node's name in it."""
    model = proto.MetaGraphDef.FromString(exported)
    functions = {each.signature.name: each for each in model.graph_def.library.function}

    def flat_port(op, suffix):
        """Return the port that an input's suffix means for an op."""
        output, _, index = suffix.rpartition(":")
        if output and op in functions:
            return [each.name for each in functions[op].signature.output_arg].index(output)
        if output and op in SPELLINGS:
            return SPELLINGS[op].index(suffix)
        return int(index or 0)

    def expression(text, nodes, arguments):
        """Return the expression that computes an input, given those of the enclosing function's arguments."""
        name, _, suffix = text.partition(":")
        if name in arguments:
            return arguments[name]
        [node] = [each for each in nodes if each.name == name]
        port = flat_port(node.op, suffix)
        inputs = [each for each in node.input if each[0] != "^"]
        if node.op in PASS_THROUGH:
            return expression(inputs[port], nodes, arguments)
        operands = [expression(each, nodes, arguments) for each in inputs]
        callee = functions.get(node.attr["f"].func.name if node.op == "PartitionedCall" else node.op)
        if callee is None:
            return f"{node.op}({', '.join(operands)}):{port}"
        returned = callee.ret[callee.signature.output_arg[port].name]
        names = [each.name for each in callee.signature.input_arg]
        return expression(returned, callee.node_def, dict(zip(names, operands, strict=True)))

    outputs = model.signature_def["serve"].outputs
    return {key: expression(info.name, model.graph_def.node, {}) for key, info in outputs.items()}
