"""Write the source models of the released images, with inputs and other runtimes' outputs.

    main.py DIR

DIR gains each model, and for each a folder of consecutive runs. The example `write_released` calls
this, with host/scripts on PYTHONPATH.
"""

import sys
from pathlib import Path

import onnx_models
import tflite_model
from generating import write_set


def main() -> None:
    folder = Path(sys.argv[1])
    for name, (model, runs) in {
        "host.onnx": onnx_models.for_host(),
        "cuda.onnx": onnx_models.for_cuda(),
        "shrinking.onnx": onnx_models.shrinking(),
        "int8.tflite": tflite_model.quantised(),
    }.items():
        (folder / name).write_bytes(model)
        data = (folder / name).with_suffix("")
        data.mkdir()
        for number, (inputs, outputs) in enumerate(runs):
            write_set(data / f"run_{number}", inputs, outputs)


if __name__ == "__main__":
    main()
