#!/usr/bin/env python3
"""Measure what ten times the batch, or ten times the image area, costs in time and memory.

    measure_scaling.py TIGHTFIT ZOO_DIR [NAME:batch|NAME:area ...] [--threads N] [--rounds N]

Each model is compiled with the input shapes of its test data, and again with larger ones. The two
take turns, and the median ratio counts. Memory is the bill's `ram_bytes`.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
from pathlib import Path

import onnx
from compare import number_after

CASES = [
    "minilm:batch",
    "minilm_int8:batch",
    "mobilenetv2:batch",
    "mobilenetv2:area",
    "resnet50:batch",
    "resnet50:area",
    "resnet50_int8:batch",
    "resnet50_int8:area",
    "smollm2:batch",
    "unet:batch",
    "unet:area",
    "whisper_encoder:batch",
]
# The factor for each axis of an input.
GROWTH = {"none": {}, "batch": {0: 10}, "area": {2: 2, 3: 5}}


def call(*command: object) -> str:
    words = [str(word) for word in command]
    return subprocess.run(words, stdout=subprocess.PIPE, text=True, check=True).stdout


def grow_reshapes(graph: onnx.GraphProto, batch: int) -> None:
    """An export with a fixed batch has written its 1 at the start of each constant shape."""
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant":
            constants[node.output[0]] = node.attribute[0].t
        elif node.op_type == "Reshape" and node.input[1] in constants:
            shape = onnx.numpy_helper.to_array(constants[node.input[1]]).copy()
            if len(shape) > 1 and shape[0] == 1:
                shape[0] = batch
                node.input[1] = f"{node.output[0]}.grown"
                graph.initializer.append(onnx.numpy_helper.from_array(shape, node.input[1]))


def write_grown(folder: Path, growth: dict[int, int], path: Path) -> None:
    model = onnx.load(folder / "model.onnx")
    del model.graph.value_info[:]
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
    tensors = map(onnx.load_tensor, folder.glob("test_data_set_0/input_*.pb"))
    shapes = {tensor.name: tensor.dims for tensor in tensors}
    for port in model.graph.input:
        for axis, dim in enumerate(port.type.tensor_type.shape.dim):
            dim.dim_value = shapes[port.name][axis] * growth.get(axis, 1)
    grow_reshapes(model.graph, growth.get(0, 1))
    onnx.save(model, path)


def measure(case: str, work: Path, args: argparse.Namespace) -> str:
    name, kind = case.split(":")
    threads = f"--threads={args.threads}"
    images = [work / "none.fit", work / f"{kind}.fit"]
    for image in images:
        write_grown(args.zoo / name, GROWTH[image.stem], work / "model.onnx")
        call(args.tightfit, "compile", threads, work / "model.onnx", "-o", image)

    def seconds(image: Path, runs: int) -> float:
        report = call(args.tightfit, "bench", "-I", threads, "-r", runs, image)
        return number_after("P50 Latency", "s", report)

    times = [seconds(images[1], 3) / seconds(images[0], 15) for _ in range(args.rounds)]
    small, large = (json.loads(call(args.tightfit, "plan", "--json", image)) for image in images)
    memory = large["ram_bytes"] / small["ram_bytes"]
    return f"{name:18}{kind:8}{statistics.median(times):8.1f}{memory:8.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("tightfit")
    parser.add_argument("zoo", type=Path)
    parser.add_argument("cases", nargs="*", default=CASES)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_intermixed_args()
    print(f"{'model':18}{'tenfold':8}{'time':>8}{'memory':>8}")
    with tempfile.TemporaryDirectory() as work:
        for case in args.cases:
            print(measure(case, Path(work), args), flush=True)


if __name__ == "__main__":
    main()
