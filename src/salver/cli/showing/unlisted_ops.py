"""Stand-ins for the definitions of ops that a SavedModel uses and does not list.

TensorFlow's exporter lists the ops of called functions, but not those in the bodies of loops and branches. The engines
ask TensorFlow's registry for them, and `show` runs without it.
"""

from collections import defaultdict

from salver.wire.messages import Message, message_class

_OpDef = message_class("tensorflow.OpDef")


def stand_ins(meta_graph: Message) -> dict[str, Message]:
    """By op. Each names the outputs that the graph reads, which tells what feeds what, but not by which port."""
    functions = meta_graph.graph_def.library.function
    outputs: defaultdict[str, set[str]] = defaultdict(set)
    for function in functions:
        ops = {node.name: node.op for node in function.node_def}
        for reference in (*function.ret.values(), *(each for node in function.node_def for each in node.input)):
            name, *output = reference.split(":")  # `node:output_name:index`
            if output and name in ops:
                outputs[ops[name]].add(output[0])
    listed = {op.name for op in meta_graph.meta_info_def.stripped_op_list.op}
    any_function = [{"type": "func"}]  # it may be a loop or a branch itself
    return {
        op: _OpDef(name=op, output_arg=[{"name": name} for name in sorted(outputs[op])], attr=any_function)
        for op in outputs.keys() - listed - {function.signature.name for function in functions}
    }
