#!/usr/bin/env python3
"""Check that compiling takes time and memory in proportion to a model's nodes.

    verify_growth.py TIGHTFIT [SHAPE...] [--nodes N] [-- FURTHER TIGHTFIT FLAGS]

Each shape of graph is compiled at N nodes and at a tenth of that. Time is CPU time, so that a
busy machine does not change it much.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx

from measured import measure

# Ten times the nodes may cost this many times as much. Caches alone add a half; a quadratic
# step would approach 100.
MOST_GROWTH = 25
# Below this, starting the process is too much of the time for a ratio to mean anything.
LEAST_SECONDS = 0.05


class Chain:
    """A graph under construction, with one input `x`."""

    def __init__(self, shape: list[int | str], prefix: str = "n") -> None:
        self.prefix = prefix
        self.model = onnx.helper.make_model(onnx.GraphProto(name="growth"))
        self.model.opset_import[0].version = 18
        self.graph = self.model.graph
        self.graph.input.append(
            onnx.helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)
        )
        self.random = np.random.default_rng(0)

    def node(self, operator: str, *inputs: str, **attributes: object) -> str:
        name = f"{self.prefix}{len(self.graph.node)}"
        node = self.graph.node.add(op_type=operator, input=inputs, output=[name])
        node.attribute.extend(onnx.helper.make_attribute(*each) for each in attributes.items())
        return name

    def weights(self, *shape: int) -> str:
        name = f"w{len(self.graph.initializer)}"
        elements = self.random.random(shape, np.float32).tobytes()
        self.graph.initializer.add(
            name=name, dims=shape, data_type=onnx.TensorProto.FLOAT, raw_data=elements
        )
        return name

    def integers(self, values: int | list[int]) -> str:
        return self.node("Constant", value=onnx.numpy_helper.from_array(np.array(values, np.int64)))

    def subgraph(self, inputs: list[str], outputs: list[str]) -> onnx.GraphProto:
        """Its nodes, as a graph that takes `x` from around it."""
        ports = ([onnx.ValueInfoProto(name=name) for name in names] for names in (inputs, outputs))
        taken, given = ports
        return onnx.GraphProto(node=self.graph.node, input=taken, output=given)


def elementwise(chain: Chain, nodes: int) -> str:
    value = "x"
    for _ in range(nodes // 2):
        value = chain.node("Tanh", chain.node("Add", value, "x"))
    return value


def layers(chain: Chain, nodes: int) -> str:
    value = "x"
    for _ in range(nodes // 4):
        product = chain.node("MatMul", value, chain.weights(8, 8))
        value = chain.node("Softmax", chain.node("Add", chain.node("Relu", product), value))
    return value


def convolutions(chain: Chain, nodes: int) -> str:
    value = "x"
    for _ in range(nodes // 3):
        filtered = chain.node("Conv", value, chain.weights(4, 4, 3, 3), pads=[1] * 4)
        value = chain.node("Relu", chain.node("Add", filtered, value))
    return value


def branches(chain: Chain, nodes: int) -> str:
    """One concatenation of them all."""
    parts = [
        chain.node("Softmax", chain.node("Add", "x", chain.weights(8))) for _ in range(nodes // 2)
    ]
    return chain.node("Softmax", chain.node("Concat", *parts, axis=-1))


def skips(chain: Chain, nodes: int) -> str:
    """Half of all results are alive at once."""
    values = ["x"]
    for _ in range(nodes // 3):
        values.append(chain.node("Softmax", values[-1]))
    value = values.pop()
    while values:
        value = chain.node("Softmax", chain.node("Add", value, values.pop()))
    return value


def views(chain: Chain, nodes: int) -> str:
    value = "x"
    for _ in range(nodes // 2):
        value = chain.node("Neg", chain.node("Transpose", value, perm=[0, 1, 3, 2]))
    return value


def constants(chain: Chain, nodes: int) -> str:
    """Each is made from the last, and each is used."""
    value, constant = "x", chain.weights(8)
    for _ in range(nodes // 2):
        constant = chain.node("Tanh", constant)
        value = chain.node("Add", value, constant)
    return value


def wide_function(chain: Chain, nodes: int) -> str:
    """One function with as many inputs and attributes as nodes."""
    names = [f"a{number}" for number in range(nodes)]
    body, value = Chain([]), names[0]
    for name in names:
        value = body.node("Add", value, name)
        body.graph.node[-1].attribute.add(name="broadcast", ref_attr_name=name)
    chain.model.functions.add(name="Wide", input=names, output=[value], node=body.graph.node)
    return chain.node("Wide", *["x"] * nodes, **dict.fromkeys(names, 1))


def captures(chain: Chain, nodes: int) -> str:
    """One branch that reads as many values from around it."""
    branch = Chain([], "inner")
    values = [chain.node("Identity", "x") for _ in range(nodes)]
    graph = branch.subgraph([], [branch.node("Sum", *values)])
    holds = chain.node("Cast", chain.integers(1), to=onnx.TensorProto.BOOL)
    return chain.node("If", holds, then_branch=graph, else_branch=graph)


def measures(chain: Chain, nodes: int) -> str:
    """Many sizes that come from the end of one long chain."""
    total = chain.node("ReduceMax", elementwise(chain, nodes // 2), keepdims=0)
    size = chain.node("Cast", total, to=onnx.TensorProto.INT64)
    size, value = chain.node("Reshape", size, chain.integers([1])), "x"
    one = chain.integers([1])
    for _ in range(nodes // 6):
        value = chain.node("Add", value, chain.node("Expand", "x", chain.node("Add", size, one)))
    return value


def lists(chain: Chain, nodes: int) -> str:
    """One loop that appends to many lists."""
    body, before = Chain([], "inner"), [f"before{number}" for number in range(nodes // 2)]
    after = [body.node("SequenceInsert", name, "x") for name in before]
    graph = body.subgraph(["trip", "goes_on", *before], ["goes_on", *after])
    empty = [chain.node("SequenceEmpty")] * len(before)
    chain.node("Loop", chain.integers(2), "", *empty, body=graph)
    full = [f"full{number}" for number in range(len(before))]
    chain.graph.node[-1].output[:] = full
    return chain.node(
        "Sum", *(chain.node("ConcatFromSequence", name, axis=0, new_axis=1) for name in full)
    )


def slices(chain: Chain, nodes: int) -> str:
    """Each is a view of the last."""
    value, ends = "x", [chain.integers([1]), chain.integers([1 << 30])]
    for _ in range(nodes):
        value = chain.node("Slice", value, *ends)
    return value


def terms(chain: Chain, nodes: int) -> str:
    return chain.node("Einsum", *["x"] * nodes, equation=",".join(["...a"] * nodes) + "->...a")


def alternating(chain: Chain, nodes: int) -> str:
    """Every other part of a concatenation is computed in its place, and the rest are copied."""
    parts = [part for _ in range(nodes // 2) for part in (chain.node("Softmax", "x"), "x")]
    return chain.node("Softmax", chain.node("Concat", *parts, axis=-1))


def scattered(chain: Chain, nodes: int) -> str:
    """The parts of a concatenation are computed in a random order, which leaves it full of gaps."""
    parts = ["x"]
    for _ in range(nodes):
        parts.append(chain.node("Softmax", parts[-1]))
    chain.random.shuffle(parts)
    return chain.node("Softmax", chain.node("Concat", *parts, axis=-1))


def ports(chain: Chain, nodes: int) -> str:
    """An input and an output for every seven nodes."""
    value = "x"
    for number in range(nodes // 7):
        chain.graph.output.add(name=value)
        port = chain.graph.input.add(name=f"x{number}", type=chain.graph.input[0].type)
        value = chain.node("Add", value, port.name)
        for _ in range(6):
            value = chain.node("Softmax", value)
    return value


def tables(chain: Chain, nodes: int) -> str:
    """Many embeddings and many products, any two of which might share their weights."""
    value, rows = "x", chain.node("ArgMax", "x", axis=-1, keepdims=0)
    for _ in range(nodes // 4):
        value = chain.node("Add", value, chain.node("Gather", chain.weights(8, 8), rows))
        value = chain.node("Softmax", chain.node("MatMul", value, chain.weights(8, 8)))
    return value


FIXED: list[int | str] = [1, 4, 8, 8]
SHAPES: dict[str, tuple[Callable[[Chain, int], str], list[int | str]]] = {
    "elementwise": (elementwise, FIXED),
    "layers": (layers, FIXED),
    "symbolic": (layers, ["batch", "length", 8]),
    "convolutions": (convolutions, FIXED),
    "branches": (branches, FIXED),
    "skips": (skips, FIXED),
    "views": (views, FIXED),
    "constants": (constants, FIXED),
    "arguments": (wide_function, FIXED),
    "captures": (captures, FIXED),
    "measures": (measures, FIXED),
    "lists": (lists, FIXED),
    "slices": (slices, [1 << 24]),
    "terms": (terms, FIXED),
    "regions": (skips, [1, 8]),
    "alternating": (alternating, FIXED),
    "scattered": (scattered, ["batch", "length", 8]),
    "ports": (ports, FIXED),
    "tables": (tables, FIXED),
}
FLAGS = {"regions": ["--target", "cortex-m4", "--regions", "16K,1G"]}


def cost(command: list[str], name: str, nodes: int, folder: Path) -> tuple[float, float]:
    build, shape = SHAPES[name]
    chain = Chain(shape)
    chain.graph.output.add(name=build(chain, nodes))
    (folder / "model.onnx").write_bytes(chain.model.SerializeToString())
    outcome = measure([*command, *FLAGS.get(name, []), "model.onnx", "-o", "model.fit"], folder)
    if outcome.status != 0:
        sys.exit(f"{name}, {nodes} nodes: status {outcome.status}\n{outcome.errors}")
    return outcome.seconds, outcome.peak_mib


def main() -> int:
    words = sys.argv[1:]
    split = words.index("--") if "--" in words else len(words)
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("tightfit", type=Path)
    parser.add_argument("shapes", nargs="*", default=list(SHAPES))
    parser.add_argument("--nodes", type=int, default=100_000)
    arguments = parser.parse_args(words[:split])
    command = [str(arguments.tightfit.resolve()), "compile", *words[split + 1 :]]
    failures = 0
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.shapes:
            counts = arguments.nodes // 10, arguments.nodes
            few, many = (cost(command, name, nodes, Path(folder)) for nodes in counts)
            growth = max(many[0] / max(few[0], LEAST_SECONDS), many[1] / few[1])
            failures += growth > MOST_GROWTH
            costs = " -> ".join(f"{seconds:5.2f} s, {mib:4.0f} MiB" for seconds, mib in (few, many))
            print(f"{name:13} {costs}", "GROWS TOO FAST" * (growth > MOST_GROWTH), flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
