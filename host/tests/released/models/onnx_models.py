"""The ONNX models. With the int8 one, they use every primitive."""

import numpy as np
from onnx import TensorProto, helper

from onnx_graph import Case, Graph

WORDS, WIDTH = 20, 16
PADS = [1, 1, 1, 1]


def convolutions(graph: Graph, channels: int, side: int) -> str:
    node, weights = graph.node, graph.weights
    x = graph.input("image", [1, 2, side, side])
    x = node("Relu", node("Conv", x, weights(channels, 2, 3, 3), weights(channels), pads=PADS))
    x = node("Add", node("Conv", x, weights(channels, channels, 3, 3), pads=PADS), x)
    x = node("Conv", x, weights(channels, 1, 3, 3), group=channels, strides=[2, 2], pads=PADS)
    x = node("AveragePool", node("Tanh", x), kernel_shape=[2, 2], strides=[2, 2])
    spread = node("ConvTranspose", x, weights(channels, 3, 2, 2), strides=[2, 2])
    resized = node("Resize", spread, "", "", graph.integers(1, 3, 5, 7), mode="linear")
    graph.output("convolutions", x, resized, node("GlobalAveragePool", x))
    return spread


def decoder(graph: Graph) -> tuple[str, str]:
    """One layer with grouped heads, a cache and a tied embedding. Gives its tokens and results."""
    node, weights = graph.node, graph.weights
    ids, table = graph.input("ids", [1, "tokens"], WORDS), weights(WORDS, WIDTH)
    x = node("LayerNormalization", node("Gather", table, ids), weights(WIDTH), weights(WIDTH))
    queries, keys, values = (node("MatMul", x, weights(WIDTH, n)) for n in (WIDTH, 8, 8))
    caches = [graph.cache(name, 1, 8) for name in ("key", "value")]
    names = ["attended", "present.key", "present.value"]
    heads = {"q_num_heads": 2, "kv_num_heads": 1, "is_causal": 1}
    graph.results(names, "Attention", queries, keys, values, "", *caches, **heads)
    graph.outputs += names[1:]
    x = node("Gelu", node("MatMul", "attended", weights(WIDTH, WIDTH)))
    scores = node("Softmax", node("MatMul", x, node("Transpose", table)))
    pairs = node("MatMul", x, node("Transpose", x, perm=[0, 2, 1]))
    graph.output("decoder", x, scores, pairs, node("ReduceMax", x, graph.integers(1)))
    return ids, x


def indexing(graph: Graph, ids: str, x: str) -> str:
    node = graph.node
    points = graph.input("points", [6, 4])
    picked = node("Gather", graph.weights(WORDS, 3), ids)
    placed = node("ScatterND", points, graph.constant([[4], [1]], np.int64), graph.weights(2, 4))
    graph.output("indexing", picked, placed, node("CumSum", x, graph.constant(1, np.int64)))
    _, best = graph.results(2, "TopK", points, graph.integers(2))
    graph.output("positions", best, node("ArgMax", points), node("Shape", ids))
    return points


def sequences(graph: Graph, x: str) -> None:
    node, weights = graph.node, graph.weights
    steps = node("Transpose", x, perm=[1, 0, 2])
    states = node("LSTM", steps, weights(1, 16, WIDTH), weights(1, 16, 4), hidden_size=4)
    heads = {"q_num_heads": 2, "kv_num_heads": 2, "update_rule": "linear"}
    graph.output("sequences", states, graph.results(2, "LinearAttention", x, x, x, **heads)[0])


def sampling(graph: Graph, image: str, points: str) -> None:
    sampled = graph.node("GridSample", image, graph.reshape(points, 1, 3, 4, 2))
    box, bins = graph.constant([[0.5, 1, 6, 5.5]]), {"output_height": 2, "output_width": 3}
    graph.output("sampling", sampled, graph.node("RoiAlign", image, box, graph.integers(0), **bins))


def narrow_numbers(graph: Graph, x: str, points: str) -> None:
    node, constant = graph.node, graph.constant
    int4 = helper.tensor_dtype_to_np_dtype(TensorProto.INT4)
    nibbles = constant(graph.noise.integers(-8, 8, (WIDTH, 5)), int4)
    scales = constant(graph.noise.uniform(0.02, 0.1, (2, 5)))
    widened = node("DequantizeLinear", nibbles, scales, axis=0, block_size=WIDTH // 2)
    graph.output("narrow", node("MatMul", x, widened))

    data, _, zero = graph.results(3, "DynamicQuantizeLinear", points)
    squares = node("MatMulInteger", data, node("Transpose", data), zero, zero)
    grid = [constant(1 / 64), constant(3, np.int8)]
    kernel = constant(graph.noise.integers(-60, 60, (5, 2, 3, 3)), np.int8)
    # With a round scale, results would lie halfway between two integers.
    filters = [kernel, constant(0.00373), constant(0, np.int8)]
    image = node("QuantizeLinear", "image", *grid)
    layer = node("QLinearConv", image, *grid, *filters, *grid, strides=[3, 3])
    graph.output("integers", squares, node("Cast", layer, to=TensorProto.INT32))


def control_flow(graph: Graph, ids: str, points: str) -> None:
    node, constant = graph.node, graph.constant
    tokens = node("Size", ids)
    body = Graph("body")
    body.declare("trip", np.int64, [])
    body.declare("goes_on", np.bool_, [])
    value = body.declare("value", np.float32, [6, 4])
    following = body.node("Sin", body.node("Add", value, points))
    trips = body.proto(body.node("Identity", "goes_on"), following)
    looped = node("Loop", tokens, constant(True, np.bool_), points, body=trips)

    then, otherwise = Graph("then"), Graph("else")
    branches = {
        "then_branch": then.proto(then.node("Exp", looped)),
        "else_branch": otherwise.proto(otherwise.node("Neg", looped)),
    }
    graph.output("flow", node("If", node("Greater", tokens, constant(3, np.int64)), **branches))

    found = node("NonZero", node("Greater", points, constant(0)))
    boxes, scores = graph.reshape(points, 1, 6, 4), constant([[[3, 1, 4, 6, 5, 2]]])
    kept = node("NonMaxSuppression", boxes, scores, graph.integers(6), constant([0.1]))
    graph.output("chosen", found, node("Unique", ids), kept)


def for_cuda() -> Case:
    graph = Graph("cuda")
    convolutions(graph, channels=4, side=8)
    indexing(graph, *decoder(graph))
    return graph.case()


def for_host() -> Case:
    graph = Graph("host")
    # The least work for which the compiler takes Winograd's method.
    image = convolutions(graph, channels=16, side=16)
    ids, x = decoder(graph)
    points = indexing(graph, ids, x)
    sequences(graph, x)
    sampling(graph, image, points)
    narrow_numbers(graph, x, points)
    control_flow(graph, ids, points)
    return graph.case()


def shrinking() -> Case:
    """Its output is largest where `tokens` is least."""
    graph = Graph("shrinking")
    x, start = graph.input("x", [8, 16]), graph.node("Shape", graph.input("prompt", ["tokens"]))
    graph.output("rest", graph.node("Neg", graph.node("Slice", x, start, graph.integers(8))))
    return graph.case()
