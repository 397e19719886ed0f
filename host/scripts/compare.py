#!/usr/bin/env python3
"""Measure tightfit beside its peers on zoo models: latency, start-up, loading and memory.

    compare.py ZOO_DIR [NAME...] [--tightfit PATH] [--peers ort,ort-lean,openvino]
               [--threads 2,1] [--seconds 2] [--rounds 3] [--json FILE] [--compile-flags='...']

All engines get the first data set. Every measurement is a fresh process;
engines take turns and the median round counts.
Memory is the peak resident set (mapped files included), inputs and outputs counted.
A peer's figure leaves out the Python interpreter and the import of its library;
tightfit's is its whole process. Private memory is the part that no file backs.
`ort-lean` is ONNX Runtime with its arena and memory pattern off.
tightfit runs the image that `tightfit compile` writes, once its outputs have been verified.
Start-up is opening that image, or a peer's loading, plus the first inference.
Load is from the ONNX file for all engines; tightfit's is that of `tightfit bench -n`.
OpenVINO is held to float32. Any engine's failure makes the exit status 1.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx

import verify

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
MIB = 2**20

Feeds = dict[str, np.ndarray]
Run = Callable[[], object]
Load = Callable[[str, Feeds, int], Run]
Figures = dict[str, float]
FiguresByEngine = dict[str, Figures]


def number_after(label: str, unit: str, text: str) -> float:
    found = re.search(rf"{label}:\s+(\S+) {unit}", text)
    if not found:
        sys.exit(f"expected a line `{label}: N {unit}` in:\n{text}")
    return float(found[1])


def status(field: str) -> float:
    """One of this process's memory figures, in bytes."""
    return 1024 * number_after(field, "kB", Path("/proc/self/status").read_text())


def onnxruntime_engine(lean: bool) -> Load:
    import onnxruntime as ort

    def load(model: str, feeds: Feeds, threads: int) -> Run:
        options = ort.SessionOptions()
        options.intra_op_num_threads = threads
        if lean:
            options.enable_cpu_mem_arena = options.enable_mem_pattern = False
        session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        return lambda: session.run(None, feeds)

    return load


def openvino_engine() -> Load:
    import openvino

    def load(model: str, feeds: Feeds, threads: int) -> Run:
        core = openvino.Core()
        graph = core.read_model(model)
        graph.reshape({name: list(value.shape) for name, value in feeds.items()})
        config = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
        request = core.compile_model(graph, "CPU", config).create_infer_request()
        return lambda: request.infer(feeds, share_inputs=True, share_outputs=True)

    return load


PEERS: dict[str, Callable[[], Load]] = {
    "ort": lambda: onnxruntime_engine(lean=False),
    "ort-lean": lambda: onnxruntime_engine(lean=True),
    "openvino": openvino_engine,
}


def measure_in_this_process(peer: str, folder: Path, threads: int, seconds: float) -> Figures:
    load = PEERS[peer]()
    before, private_before = status("VmRSS"), status("RssAnon")
    feeds = {}
    for index in range(len(list(folder.glob("test_data_set_0/input_*.pb")))):
        tensor = onnx.load_tensor(folder / f"test_data_set_0/input_{index}.pb")
        feeds[tensor.name] = onnx.numpy_helper.to_array(tensor).copy()
    del tensor
    started = time.perf_counter()
    run = load(str(folder / "model.onnx"), feeds, threads)
    loaded = time.perf_counter()
    run()
    answered = time.perf_counter()
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < deadline:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return {
        "p50_ms": 1e3 * statistics.median(times),
        "start_ms": 1e3 * (answered - started),
        "load_ms": 1e3 * (loaded - started),
        "peak_mib": (status("VmHWM") - before) / MIB,
        "private_mib": (status("RssAnon") - private_before) / MIB,
    }


def measure_peer(peer: str, folder: Path, threads: int, args: argparse.Namespace) -> Figures:
    command = [sys.executable, __file__, "--child", peer, folder, threads, args.seconds]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def measure_load(folder: Path, threads: int, args: argparse.Namespace) -> float:
    command = [args.tightfit, "bench", "-n", "-x", threads, folder / "model.onnx"]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True)
    return 1e3 * number_after("Session creation time cost", "s", done.stdout)


def measure_tightfit(folder: Path, image: Path, threads: int, args: argparse.Namespace) -> Figures:
    """Run `tightfit bench`; memory is read from the kernel, never from what it prints."""
    command = [args.tightfit, "bench", "-s", "-x", threads, "-t", args.seconds, image]
    peak = private = 0
    with tempfile.TemporaryFile("w+") as log:
        child = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log)
        while child.poll() is None:
            report = Path(f"/proc/{child.pid}/status").read_text()
            fields = dict(re.findall(r"(\w+):\s+(\d+) kB", report))
            peak = max(peak, int(fields.get("VmHWM", 0)))
            private = max(private, int(fields.get("RssAnon", 0)) + int(fields.get("RssShmem", 0)))
            time.sleep(0.1)
        log.seek(0)
        text = log.read()
    if child.returncode:
        raise subprocess.CalledProcessError(child.returncode, child.args, stderr=text)
    return {
        "p50_ms": 1e3 * number_after("P50 Latency", "s", text),
        "start_ms": 1e3 * number_after("Session creation time cost", "s", text)
        + number_after("First inference time cost", "ms", text),
        "load_ms": measure_load(folder, threads, args),
        "peak_mib": peak / 1024,
        "private_mib": private / 1024,
    }


def compile_and_verify(folder: Path, image: Path, threads: int, args: argparse.Namespace) -> bool:
    try:
        verify.call(
            args.tightfit,
            "compile",
            folder / "model.onnx",
            "-o",
            image,
            "-x",
            str(threads),
            *args.compile_flags.split(),
        )
        verify.check(args.tightfit, image, folder / "test_data_set_0", [])
    except verify.Verdict as verdict:
        print(f"{folder.name}: tightfit: {verdict}")
        return False
    return True


def print_ratios(table: dict[str, FiguresByEngine], title: str, key: str, peers: list[str]) -> None:
    ratios = {}
    for name, engines in table.items():
        theirs = [engines[peer][key] for peer in peers if peer in engines]
        if theirs and "tightfit" in engines:
            ratios[name] = engines["tightfit"][key] / min(theirs)
    if ratios:
        listed = ", ".join(f"{name} {ratio:.2f}" for name, ratio in ratios.items())
        mean = statistics.geometric_mean(ratios.values())
        print(f"{title}: {listed}")
        print(f"  geometric mean of {len(ratios)} of {len(table)} models: {mean:.2f}")


def compare(folder: Path, threads: int, args: argparse.Namespace) -> FiguresByEngine:
    # `bench` takes turns with every data set beside the image, and the peers get only the first.
    with tempfile.TemporaryDirectory(dir=folder) as alone:
        Path(alone, "test_data_set_0").symlink_to(folder.resolve() / "test_data_set_0")
        return take_turns(folder, Path(alone, "model.fit"), threads, args)


def take_turns(
    folder: Path, image: Path, threads: int, args: argparse.Namespace
) -> FiguresByEngine:
    engines = list(args.peers)
    if args.tightfit and compile_and_verify(folder, image, threads, args):
        engines.insert(0, "tightfit")
    rounds: dict[str, list[Figures]] = {engine: [] for engine in engines}
    for _ in range(args.rounds):
        for engine in list(rounds):
            try:
                if engine == "tightfit":
                    rounds[engine].append(measure_tightfit(folder, image, threads, args))
                else:
                    rounds[engine].append(measure_peer(engine, folder, threads, args))
            except subprocess.CalledProcessError as failure:
                print(f"{folder.name}: {engine} failed: {failure.stderr.strip()[-200:]!r}")
                del rounds[engine]
    return {
        engine: {key: statistics.median(r[key] for r in results) for key in results[0]}
        for engine, results in rounds.items()
    }


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("zoo", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--tightfit")
    parser.add_argument(
        "--peers", default="ort,ort-lean,openvino", type=lambda text: text.replace(",", " ").split()
    )
    parser.add_argument(
        "--threads", default="2,1", type=lambda text: [int(n) for n in text.split(",")]
    )
    parser.add_argument("--seconds", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--json", type=Path)
    parser.add_argument("--compile-flags", default="")
    return parser.parse_intermixed_args()


def compare_all(threads: int, args: argparse.Namespace) -> dict[str, FiguresByEngine]:
    table = {}
    print(f"\nthreads: {threads}")
    print(
        f"{'model':18}{'engine':10}{'p50 ms':>10}{'start ms':>10}{'load ms':>10}"
        f"{'peak MiB':>10}{'private MiB':>13}"
    )
    for name in args.names or sorted(p.parent.name for p in args.zoo.glob("*/model.onnx")):
        table[name] = compare(args.zoo / name, threads, args)
        for engine, r in table[name].items():
            print(
                f"{name:18}{engine:10}{r['p50_ms']:10.2f}{r['start_ms']:10.1f}{r['load_ms']:10.1f}"
                f"{r['peak_mib']:10.1f}{r['private_mib']:13.1f}",
                flush=True,
            )
    print_ratios(table, "latency / fastest peer", "p50_ms", args.peers)
    print_ratios(table, "start-up / fastest peer", "start_ms", args.peers)
    print_ratios(table, "load / ONNX Runtime", "load_ms", ["ort"])
    return table


def main() -> None:
    args = parse_arguments()
    tables = {threads: compare_all(threads, args) for threads in args.threads}
    if args.json:
        args.json.write_text(json.dumps(tables, indent=1))
    expected = len(args.peers) + bool(args.tightfit)
    counts = [len(engines) for table in tables.values() for engines in table.values()]
    sys.exit(not counts or min(counts) < expected)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        peer, folder, threads, seconds = sys.argv[2:]
        print(json.dumps(measure_in_this_process(peer, Path(folder), int(threads), float(seconds))))
    else:
        main()
