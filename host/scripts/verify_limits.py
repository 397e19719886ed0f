#!/usr/bin/env python3
"""Check that models over each limit are refused at once, and that vast ones within them are not.

    verify_limits.py TIGHTFIT

A refusal, or the plan of a small file with vast tensors, may take one second
of CPU time, and 512 MiB of address space.
"""

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper

from measured import measure
from verify_growth import Chain

MOST_SECONDS = 1.0
CAP_MIB = 512
UNSUPPORTED, BAD_FILE = 3, 1


def finished(chain: Chain, output: str) -> bytes:
    chain.graph.output.add(name=output)
    return chain.model.SerializeToString()


def counting(chain: Chain, *shape: int) -> str:
    ends = (chain.integers(end) for end in (0, int(np.prod(shape)), 1))
    floats = chain.node("Cast", chain.node("Range", *ends), to=TensorProto.FLOAT)
    return chain.node("Reshape", floats, chain.integers(list(shape)))


def negation(shape: list[int | str]) -> bytes:
    chain = Chain(shape)
    return finished(chain, chain.node("Neg", "x"))


def repeated(graph: onnx.GraphProto, times: int) -> bytes:
    """Protobuf merges messages that follow each other."""
    return negation([1]) + onnx.ModelProto(graph=graph).SerializeToString() * times


def functions(depth: int, calls: int) -> bytes:
    chain = Chain([1])
    for level in range(depth):
        inner = f"f{level + 1}" if level + 1 < depth else "Neg"
        body = [helper.make_node(inner, [f"v{call}"], [f"v{call + 1}"]) for call in range(calls)]
        chain.model.functions.add(name=f"f{level}", input=["v0"], output=[f"v{calls}"], node=body)
    return finished(chain, chain.node("f0", "x"))


def subgraphs(depth: int) -> bytes:
    """Written field by field, since protobuf's own writer has a limit too."""

    def field(tag: int, contents: bytes) -> bytes:
        length = [len(contents) >> shift & 0x7F | 0x80 for shift in (0, 7, 14, 21)]
        return bytes([tag << 3 | 2, *length, 0]) + contents

    graph = b""
    for _ in range(depth):
        graph = field(1, field(5, field(6, graph)))
    return negation([1]) + field(7, graph)


def vast_constant() -> bytes:
    chain = Chain([1])
    return finished(chain, chain.node("Add", "x", counting(chain, 1 << 16, 1 << 16)))


def vast_product() -> bytes:
    chain = Chain([1])
    square = counting(chain, 4096, 4096)
    return finished(chain, chain.node("Add", "x", chain.node("MatMul", square, square)))


def unrolled() -> bytes:
    chain = Chain([1, 1, 65535, 1, 1])
    windows = [chain.node("Conv", "x", "x") for _ in range(100)]
    return finished(chain, chain.node("Sum", *windows))


def many_axes() -> bytes:
    chain = Chain([1])
    return finished(chain, chain.node("Unsqueeze", "x", axes=range(300_000)))


def poolings() -> bytes:
    """They run in bands of rows, through rolling buffers."""
    chain, value = Chain([65536, 1, 64, 2]), "x"
    for _ in range(16):
        value = chain.node("MaxPool", value, kernel_shape=[3, 1], pads=[1, 0, 1, 0])
    return finished(chain, value)


FOUND = Path(__file__).parent.parent / "tests/faults/found"
PLANS: dict[str, Callable[[], bytes]] = {
    "pooling a vast batch": poolings,
    "scaling a vast batch": (FOUND / "onnx-slow-with-vast-batch").read_bytes,
    "very many rows": (FOUND / "onnx-slow-with-many-rows").read_bytes,
}
ATTRIBUTES = onnx.GraphProto(node=[onnx.NodeProto(attribute=[onnx.AttributeProto()] * 1000)])
REFUSALS: dict[str, tuple[Callable[[], bytes], int]] = {
    "rank": (lambda: negation([1] * 9), UNSUPPORTED),
    "added axes": (many_axes, UNSUPPORTED),
    "tensor size": (lambda: negation([1 << 20, 1 << 20]), UNSUPPORTED),
    "nodes": (
        lambda: repeated(onnx.GraphProto(node=[onnx.NodeProto()] * 1000), 20_000),
        UNSUPPORTED,
    ),
    "attributes": (lambda: repeated(ATTRIBUTES, 20_000), UNSUPPORTED),
    "nested functions": (lambda: functions(65, 1), BAD_FILE),
    "multiplying functions": (lambda: functions(40, 2), UNSUPPORTED),
    "nested subgraphs": (lambda: subgraphs(5000), UNSUPPORTED),
    "unrolling": (unrolled, UNSUPPORTED),
    "folded bytes": (vast_constant, UNSUPPORTED),
    "folded arithmetic": (vast_product, UNSUPPORTED),
}


def is_refused(tightfit: str, name: str, folder: Path) -> bool:
    build, status = REFUSALS[name]
    (folder / "model.onnx").write_bytes(build())
    outcome = measure([tightfit, "plan", "model.onnx"], folder, CAP_MIB)
    print(f"{name:22} {outcome.seconds:.2f} s, {outcome.peak_mib:3.0f} MiB", flush=True)
    if outcome.status == status and "limit" in outcome.errors and outcome.seconds <= MOST_SECONDS:
        return True
    print(f"NOT REFUSED IN TIME: status {outcome.status}\n{outcome.errors}")
    return False


def is_planned(tightfit: str, name: str, folder: Path) -> bool:
    (folder / "model.onnx").write_bytes(PLANS[name]())
    outcome = measure([tightfit, "plan", "model.onnx"], folder, CAP_MIB)
    print(f"{name:22} {outcome.seconds:.2f} s, {outcome.peak_mib:3.0f} MiB", flush=True)
    if outcome.status == 0 and outcome.seconds <= MOST_SECONDS:
        return True
    print(f"NOT PLANNED IN TIME: status {outcome.status}\n{outcome.errors}")
    return False


def large_model_runs(tightfit: str, folder: Path) -> bool:
    """Looks up the first and last rows of a table of 2.25 GiB, compiled into an image."""
    rows, width = 9 << 16, 1024
    ends = np.random.default_rng(0).random((2, width), np.float32)
    with (folder / "table").open("wb") as file:
        file.write(ends[0].tobytes())
        file.seek((rows - 1) * ends[0].nbytes)
        file.write(ends[1].tobytes())
    chain = Chain([2])
    table = chain.graph.initializer.add(name="table", dims=[rows, width])
    table.data_type, table.data_location = TensorProto.FLOAT, TensorProto.EXTERNAL
    table.external_data.add(key="location", value="table")
    picks = chain.node("Cast", "x", to=TensorProto.INT64)
    (folder / "model.onnx").write_bytes(finished(chain, chain.node("Gather", "table", picks)))
    np.save(folder / "x.npy", np.array([0, rows - 1], np.float32))
    for arguments in "compile model.onnx -o model.fit", "run model.fit -i x.npy --output-dir .":
        outcome = measure([tightfit, *arguments.split()], folder, cap_mib=16384)
        if outcome.status != 0:
            print(f"tightfit {arguments}: status {outcome.status}\n{outcome.errors}")
            return False
    is_right = np.array_equal(np.load(folder / "output_0.npy"), ends)
    print("2.25 GiB of weights   ", "right" if is_right else "WRONG")
    return is_right


def main() -> int:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    tightfit = str(Path(sys.argv[1]).resolve())
    with tempfile.TemporaryDirectory() as folder:
        passes = [is_refused(tightfit, name, Path(folder)) for name in REFUSALS]
        passes += [is_planned(tightfit, name, Path(folder)) for name in PLANS]
        passes.append(large_model_runs(tightfit, Path(folder)))
    return 0 if all(passes) else 1


if __name__ == "__main__":
    sys.exit(main())
