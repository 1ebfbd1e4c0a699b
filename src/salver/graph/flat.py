"""The part of a graph that one signature runs, with its function calls inlined.

TF1 keeps a model's ops in the top-level graph, and TF2 hides them in nested functions. Flattened, both read alike.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from salver.errors import InvalidArgument, clip
from salver.savedmodel.signatures import Signature
from salver.savedmodel.specs import shape_of
from salver.wire.proto.messages import AttrValue, FunctionDef, MetaGraphDef, NodeDef, OpDef

FEED = "<feed>"  # the op of a node that stands for a signature's input
_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_NO_ATTR = AttrValue()
_IDLE_OPS = ("NoOp", "ReadVariableOp", "Const")
_MAX_CALL_DEPTH = 40


@dataclass(eq=False, slots=True)
class Node:
    name: str  # unique in its FlatGraph; a top-level node keeps its own
    op: str
    proto: NodeDef
    op_def: OpDef | None
    inputs: list["Tensor"] = field(default_factory=list, repr=False)
    after: list["Node"] = field(default_factory=list, repr=False)  # control inputs

    def attr(self, name: str) -> AttrValue:
        """The node's own, else the op's default, which exporters strip, else an empty one."""
        if name in self.proto.attr:
            return self.proto.attr[name]
        declared = self.op_def.attr if self.op_def else ()
        return next((attr.default_value for attr in declared if attr.name == name), _NO_ATTR)

    def named_inputs(self) -> Iterator[tuple[str, "Tensor"]]:
        """Each input, with the name of the op's argument that it is given for."""
        arguments = self.op_def.input_arg if self.op_def else ()
        names = (argument.name for argument in arguments for _ in _dtypes(self, argument))
        return zip(names, self.inputs, strict=False)

    @property
    def sources(self) -> list["Node"]:
        return [tensor.node for tensor in self.inputs] + self.after


class Tensor(NamedTuple):
    node: Node
    port: int

    @property
    def shape(self) -> tuple[int, ...] | None:
        """As the exporter inferred it, with -1 for an unknown size; None where it did not say.

        Nothing checks it when the graph runs, and `set_shape` can have claimed more than was inferred.
        """
        node = self.node
        if node.op == "Const":
            return shape_of(node.attr("value").tensor.tensor_shape)
        if node.proto.op in ("Placeholder", "PlaceholderWithDefault", "VariableV2") and "shape" in node.proto.attr:
            declared = shape_of(node.attr("shape").shape)
            if declared is not None:
                return declared
        shapes = node.attr("_output_shapes").list.shape
        return shape_of(shapes[self.port]) if self.port < len(shapes) else None

    @property
    def dtype(self) -> int:
        """Its number in the DataType enum, or 0 where that is not known."""
        node = self.node
        dtypes = [
            dtype for output in (node.op_def.output_arg if node.op_def else ()) for dtype in _dtypes(node, output)
        ]
        return dtypes[self.port] if self.port < len(dtypes) else 0


def _dtypes(node: Node, argument: OpDef.ArgDef) -> list[int]:
    """One named input or output of an op can be a list of tensors."""
    if argument.type_list_attr:
        return list(node.attr(argument.type_list_attr).list.type)
    count = node.attr(argument.number_attr).i if argument.number_attr else 1
    return [node.attr(argument.type_attr).type if argument.type_attr else argument.type] * count


class GraphIndex:
    """A MetaGraphDef's nodes, functions and op definitions, by name."""

    def __init__(self, meta_graph: MetaGraphDef, known_ops: Mapping[str, OpDef] | None = None) -> None:
        self.graph_def = meta_graph.graph_def
        self.nodes = {node.name: node for node in self.graph_def.node}
        self.functions = {function.signature.name: function for function in self.graph_def.library.function}
        self.ops = {op.name: op for op in meta_graph.meta_info_def.stripped_op_list.op} | dict(known_ops or {})

    def op_def(self, op: str) -> OpDef | None:
        """A function's name can stand as an op too."""
        return self.functions[op].signature if op in self.functions else self.ops.get(op)

    def needed_feeds(self, fetch: str, feeds: Iterable[str]) -> set[str]:
        """Which of `feeds` the tensor `fetch` depends on. TensorFlow prunes the top-level graph only, and so do we."""
        by_place = {split_name(feed): feed for feed in feeds}
        needed, seen, pending = set(), set(), [fetch]
        while pending:
            reference = pending.pop()
            name, port = split_name(reference.lstrip("^"))
            if (name, port) in by_place:
                needed.add(by_place[name, port])
            elif name not in seen and name in self.nodes:
                seen.add(name)
                pending += self.nodes[name].input
        return needed


def split_name(tensor_name: str) -> tuple[str, int]:
    """`"dense/MatMul:1"` to its node's name and its port."""
    name, colon, port = tensor_name.rpartition(":")
    return (name, int(port)) if colon and port.isascii() and port.isdigit() else (tensor_name, 0)


@dataclass(eq=False)
class _Scope:
    """The top-level graph, or one call of a function."""

    prefix: str
    protos: Mapping[str, NodeDef]
    function: FunctionDef | None = None
    caller: "_Scope | None" = None
    arguments: Mapping[str, str] = field(default_factory=dict)  # to references in the caller's scope
    depth: int = 0
    nodes: dict[str, Node] = field(default_factory=dict)
    calls: dict[str, "_Scope | None"] = field(default_factory=dict)


class FlatGraph:
    """Raises InvalidArgument for a signature that names tensors which its graph lacks."""

    def __init__(self, index: GraphIndex, signature: Signature) -> None:
        self.index = index
        self._top = _Scope("", index.nodes)
        self._unwired: list[tuple[Node, _Scope]] = []
        self._fed: dict[tuple[str, int], Tensor] = {}
        self._calls: list[Node] = []
        try:
            self.feeds = {alias: self._feed(spec.name) for alias, spec in signature.inputs.items()}
            self.fetches = {alias: self._tensor(spec.name, self._top) for alias, spec in signature.outputs.items()}
            self._wire()
        except LookupError as missing:
            raise InvalidArgument(f"The graph has no tensor {clip(str(missing))}") from None
        # What runs besides the outputs' own ancestors: assertions, assignments and the like inside called functions.
        self.effects = _without_idle_edges(self._calls, [tensor.node for tensor in self.fetches.values()])
        self.nodes = ancestors([*(tensor.node for tensor in self.fetches.values()), *self.effects])

    def with_nested(self) -> list[Node]:
        """The nodes, and those in the functions that they run: branches and loop bodies."""
        return self.nodes + self._nested

    @cached_property
    def _nested(self) -> list[Node]:
        nested: list[Node] = []
        pending, seen = list(self.nodes), set()
        while pending:
            for name in self._functions_of(pending.pop()):
                if name not in seen:
                    seen.add(name)
                    body = self._unconnected_body(self.index.functions[name])
                    nested += body
                    pending += body
        return nested

    def _functions_of(self, node: Node) -> Iterator[str]:
        names = [node.op]
        if node.op_def is None or any("func" in attr.type for attr in node.op_def.attr):
            for value in node.proto.attr.values():
                names += (value.func.name, *(function.name for function in value.list.func))
        return (name for name in names if name in self.index.functions)

    def _unconnected_body(self, function: FunctionDef) -> list[Node]:
        """A function's nodes, wired to each other but not to the caller: its arguments are feeds."""
        ops, scope = self.index.ops, _Scope("", {proto.name: proto for proto in function.node_def})
        body = {name: Node(name, proto.op, proto, ops.get(proto.op)) for name, proto in scope.protos.items()}
        for node in body.values():
            for reference in node.proto.input:
                if ":" in reference:
                    name, port = self._place_in_function(reference, scope)
                    node.inputs.append(Tensor(body[name], port))
                elif reference[0] != "^":
                    node.inputs.append(Tensor(Node(reference, FEED, node.proto, None), 0))
        return list(body.values())

    def _feed(self, tensor_name: str) -> Tensor:
        name, port = split_name(tensor_name)
        proto = self.index.nodes[name]
        feed = Node(f"{name}/fed_{port}", FEED, proto, self.index.ops.get(proto.op))
        return self._fed.setdefault((name, port), Tensor(feed, port))

    def _wire(self) -> None:
        while self._unwired:
            node, scope = self._unwired.pop()
            if callee := self._callee(node.proto.name, scope):  # its outputs are inlined; this stands for its effects
                assert callee.function is not None
                node.op = "NoOp"
                node.after = [self._node(name, callee) for name in self._always_run(callee.function)]
            for reference in node.proto.input:
                if reference[0] != "^":
                    if callee is None:
                        node.inputs.append(self._tensor(reference, scope))
                elif not self._is_given(reference[1:], scope):
                    node.after.append(self._node(reference[1:], scope))

    def _always_run(self, function: FunctionDef) -> list[str]:
        """The nodes that run though no output needs them. TF1's functions list none, and run every stateful one."""
        if function.control_ret:
            return list(function.control_ret.values())
        op_defs = {proto.name: self.index.op_def(proto.op) for proto in function.node_def}
        return [name for name, op_def in op_defs.items() if op_def is not None and op_def.is_stateful]

    def _is_given(self, name: str, scope: _Scope) -> bool:
        return (name, 0) in self._fed if scope is self._top else name in scope.arguments

    def _callee(self, name: str, scope: _Scope) -> _Scope | None:
        """The scope of the function that a node calls; None for any other node."""
        if name not in scope.calls:
            proto = scope.protos[name]
            function = self.index.functions.get(proto.attr["f"].func.name if proto.op in _CALLS else proto.op)
            scope.calls[name] = None
            if function is not None and scope.depth < _MAX_CALL_DEPTH:
                parameters = (parameter.name for parameter in function.signature.input_arg)
                arguments = dict(zip(parameters, proto.input, strict=False))
                body = {inner.name: inner for inner in function.node_def}
                scope.calls[name] = _Scope(f"{scope.prefix}{name}/", body, function, scope, arguments, scope.depth + 1)
                self._calls.append(self._node(name, scope))
        return scope.calls[name]

    def _node(self, name: str, scope: _Scope) -> Node:
        if name not in scope.nodes:
            proto = scope.protos[name]
            scope.nodes[name] = Node(scope.prefix + name, proto.op, proto, self.index.ops.get(proto.op))
            self._unwired.append((scope.nodes[name], scope))
        return scope.nodes[name]

    def _tensor(self, reference: str, scope: _Scope) -> Tensor:
        while True:
            if reference in scope.arguments:
                assert scope.caller is not None
                reference, scope = scope.arguments[reference], scope.caller
                continue
            name, port = split_name(reference) if scope is self._top else self._place_in_function(reference, scope)
            if scope is self._top and (name, port) in self._fed:
                return self._fed[name, port]
            callee = self._callee(name, scope)
            if callee is None:
                return Tensor(self._node(name, scope), port)
            assert callee.function is not None
            reference, scope = callee.function.ret[callee.function.signature.output_arg[port].name], callee

    def _place_in_function(self, reference: str, scope: _Scope) -> tuple[str, int]:
        """Inside a function, a reference is `node:output_name:index`, and one named output can be a list."""
        name, output_name, index = [*reference.split(":"), "0"][:3]
        proto = scope.protos[name]
        op_def, port = self.index.op_def(proto.op), int(index)
        if op_def is None:  # a SavedModel does not list the ops of its loops and branches, and `show` has no registry
            return name, port
        for output in op_def.output_arg:
            if output.name == output_name:
                return name, port
            port += len(_dtypes(Node(name, proto.op, proto, op_def), output))
        raise KeyError(reference)


def ancestors(roots: Iterable[Node]) -> list[Node]:
    """`roots` and all that they depend on, each node after its sources (but for the back edge of a TF1 loop)."""
    ordered, seen = [], set()
    pending = [(root, False) for root in reversed(list(roots))]
    while pending:
        node, expanded = pending.pop()
        if expanded:
            ordered.append(node)
        elif node not in seen:
            seen.add(node)
            pending.append((node, True))
            pending += ((source, False) for source in reversed(node.sources))
    return ordered


def _without_idle_edges(calls: list[Node], outputs: list[Node]) -> list[Node]:
    """Drop the control edges that only wait for a variable to be read. Returns the calls that still have effects."""
    nodes = ancestors([*outputs, *calls])
    used = {tensor.node for node in nodes for tensor in node.inputs}
    idle: set[Node] = set()
    for node in nodes:
        node.after = [source for source in node.after if source not in idle]
        # A gather can fail, so it must still run; one whose result is used runs anyway.
        if not node.after and (node.op in _IDLE_OPS or (node.op == "ResourceGather" and node in used)):
            idle.add(node)
    return [call for call in calls if call not in idle]
