#!/usr/bin/env python3
"""Build the benchmark models, each with inputs and ONNX Runtime's outputs for them.

    make_zoo.py OUT_DIR [NAME...]

Writes OUT_DIR/NAME/model.onnx and OUT_DIR/NAME/test_data_set_0/{input,output}_K.pb,
the layout that onnxruntime_perf_test reads. A model that is already there is skipped.
minilm and minilm_int8 need requirements.txt; the others also need requirements-zoo.txt.
"""

from __future__ import annotations

import json
import os
import shutil
import sys
from collections.abc import Callable, Iterable, Mapping
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download

if TYPE_CHECKING:
    from torch import nn

Feeds = dict[str, np.ndarray]
# Writes a model to the path, and returns inputs for it.
Builder = Callable[[Path], Feeds]

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


def noise(*shape: int) -> np.ndarray:
    return np.random.default_rng(7).standard_normal(shape, dtype=np.float32)


def tokens(length: int, vocabulary: int = 30000) -> np.ndarray:
    return np.random.default_rng(7).integers(1000, vocabulary, (1, length), dtype=np.int64)


def export(
    module: nn.Module, path: Path, feeds: Feeds, outputs: list[str], **options: Any
) -> Feeds:
    import torch

    args = tuple(torch.from_numpy(value) for value in feeds.values())
    options.setdefault("dynamo", False)
    options.setdefault("opset_version", 18)
    with torch.no_grad():
        torch.onnx.export(
            module.eval(), args, str(path), input_names=list(feeds), output_names=outputs, **options
        )
    return feeds


def minilm(file: str) -> Builder:
    def build(path: Path) -> Feeds:
        shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}"), path)
        ids = tokens(128)
        return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}

    return build


def classifier(name: str, pretrained: bool = True, **options: Any) -> Builder:
    def build(path: Path) -> Feeds:
        import timm
        import torch

        torch.manual_seed(7)
        model = timm.create_model(name, pretrained=pretrained)
        if not pretrained:  # settle the batch-norm statistics, or the signal fades to nothing
            torch.optim.swa_utils.update_bn([torch.from_numpy(noise(8, 3, 224, 224))], model)
        return export(model, path, {"image": noise(1, 3, 224, 224)}, ["logits"], **options)

    return build


def resnet50_int8(path: Path) -> Feeds:
    from onnxruntime import quantization

    class Calibration(quantization.CalibrationDataReader):
        def __init__(self) -> None:
            self.batches = iter({"image": image[None]} for image in noise(4, 3, 224, 224))

        def get_next(self) -> Feeds | None:
            return next(self.batches, None)

    source = path.with_name("float.onnx")
    feeds = classifier("resnet50.a1_in1k")(source)
    quantization.quantize_static(
        source,
        path,
        Calibration(),
        per_channel=True,
        reduce_range=True,
        activation_type=quantization.QuantType.QUInt8,
    )
    source.unlink()
    return feeds


def unet(path: Path) -> Feeds:
    """Four levels with transposed convolutions on the way up; seeded, untrained weights."""
    import torch
    from torch import nn

    def block(a: int, b: int) -> nn.Module:
        return nn.Sequential(
            nn.Conv2d(a, b, 3, padding=1), nn.ReLU(), nn.Conv2d(b, b, 3, padding=1), nn.ReLU()
        )

    class UNet(nn.Module):
        def __init__(self, widths: tuple[int, ...] = (16, 32, 64, 128)) -> None:
            super().__init__()
            rising = list(pairwise(reversed(widths)))
            self.down = nn.ModuleList(block(a, b) for a, b in pairwise((3, *widths)))
            self.up = nn.ModuleList(nn.ConvTranspose2d(a, b, 4, 2, 1) for a, b in rising)
            self.merge = nn.ModuleList(block(2 * b, b) for _, b in rising)
            self.head = nn.Conv2d(widths[0], 2, 1)

        def forward(self, x: torch.Tensor) -> torch.Tensor:
            skips = []
            for level, down in enumerate(self.down):
                x = down(nn.functional.max_pool2d(x, 2) if level else x)
                skips.append(x)
            for up, merge, skip in zip(self.up, self.merge, skips[-2::-1], strict=True):
                x = merge(torch.cat([up(x), skip], 1))
            return self.head(x)

    torch.manual_seed(7)
    model = UNet()
    for weight in model.parameters():
        if weight.dim() > 1:
            nn.init.kaiming_normal_(weight)
    return export(model, path, {"image": noise(1, 3, 512, 512)}, ["mask"])


def whisper_encoder(path: Path) -> Feeds:
    from transformers import WhisperModel

    model = WhisperModel.from_pretrained("openai/whisper-tiny", attn_implementation="eager")
    return export(model.encoder, path, {"mel": 0.5 * noise(1, 80, 3000)}, ["hidden"])


def smollm2(path: Path, past: int = 2048) -> Feeds:
    """One decoding step; the key/value cache is the large input. Weights are external data."""
    import torch
    from torch import nn
    from transformers import AutoModelForCausalLM, DynamicCache

    model = AutoModelForCausalLM.from_pretrained(
        SMOLLM2, dtype=torch.float32, attn_implementation="eager"
    )
    slots = [
        f"{i}.{kind}" for i in range(model.config.num_hidden_layers) for kind in ("key", "value")
    ]

    def flatten(cache: Any) -> list[torch.Tensor]:
        return [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]

    class Step(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(
            self,
            input_ids: torch.Tensor,
            attention_mask: torch.Tensor,
            position_ids: torch.Tensor,
            *flat: torch.Tensor,
        ) -> tuple[torch.Tensor, ...]:
            cache = DynamicCache()
            for layer, (key, value) in enumerate(zip(flat[::2], flat[1::2], strict=True)):
                cache.update(key, value, layer)
            out = self.model(
                input_ids,
                attention_mask=attention_mask,
                position_ids=position_ids,
                past_key_values=cache,
                use_cache=True,
            )
            return out.logits, *flatten(out.past_key_values)

    def feeds_after(length: int, step: int) -> Feeds:
        with torch.no_grad():
            cache = model(torch.from_numpy(tokens(length)), use_cache=True).past_key_values
        return {
            "input_ids": tokens(step),
            "attention_mask": np.ones((1, length + step), np.int64),
            "position_ids": np.arange(length, length + step, dtype=np.int64)[None],
            **{
                f"past_key_values.{s}": t.contiguous().numpy()
                for s, t in zip(slots, flatten(cache), strict=True)
            },
        }

    shapes = (
        {1: "sequence"},
        {1: "total_sequence"},
        {1: "sequence"},
        tuple({2: "past_sequence"} for _ in slots),
    )
    export(
        Step(),
        path,
        feeds_after(5, 3),
        ["logits", *(f"present.{s}" for s in slots)],
        dynamo=True,
        dynamic_shapes=shapes,
        external_data=True,
    )
    write_continuation(path)
    return feeds_after(past, 1)


def write_continuation(path: Path, count: int = 64) -> None:
    """Save a prompt, and the tokens that ONNX Runtime generates greedily after it."""
    from transformers import AutoTokenizer

    text = "<|im_start|>user\nWhy is the sky blue?<|im_end|>\n<|im_start|>assistant\n"
    prompt: list[int] = AutoTokenizer.from_pretrained(SMOLLM2)(text)["input_ids"]
    session = onnxruntime.InferenceSession(str(path))
    cache = {
        past.name: np.zeros((1, past.shape[1], 0, past.shape[3]), np.float32)
        for past in session.get_inputs()[3:]
    }
    known, start = list(prompt), 0
    for _ in range(count):
        feeds = {
            "input_ids": np.array([known[start:]], np.int64),
            "attention_mask": np.ones((1, len(known)), np.int64),
            "position_ids": np.arange(start, len(known), dtype=np.int64)[None],
        }
        logits, *present = session.run(None, feeds | cache)
        cache, start = dict(zip(cache, present, strict=True)), len(known)
        known.append(int(logits[0, -1].argmax()))
    np.save(path.with_name("prompt.npy"), np.array(prompt, np.int64))
    np.save(path.with_name("continuation.npy"), np.array(known[len(prompt) :], np.int64))


MODELS: dict[str, Builder] = {
    "minilm": minilm("model.onnx"),
    "minilm_int8": minilm("model_quantized.onnx"),
    "mobilenetv2": classifier("mobilenetv2_100", pretrained=False),
    "resnet50": classifier("resnet50.a1_in1k", dynamo=True, external_data=True),
    "resnet50_int8": resnet50_int8,
    "unet": unet,
    "whisper_encoder": whisper_encoder,
    "smollm2": smollm2,
}

# Rounding to 8 bits amplifies last-digit differences: perturbing minilm_int8's norm weights
# by 2e-7 moves ONNX Runtime's own output by up to 0.098.
TOLERANCE = {"minilm_int8": 0.15, "resnet50_int8": 0.03}


def write_case(folder: Path, feeds: Feeds, number: int) -> None:
    options = onnxruntime.SessionOptions()
    # By default it rounds the data that meets dequantised 4-bit weights to 8 bits.
    options.add_session_config_entry("session.qdq_matmulnbits_accuracy_level", "1")
    session = onnxruntime.InferenceSession(str(folder / "model.onnx"), options)
    names = [output.name for output in session.get_outputs()]
    results = dict(zip(names, session.run(None, feeds), strict=True))
    inputs = {i.name: feeds[i.name] for i in session.get_inputs()}
    # Renamed when it is whole, so that an interrupted build is not taken for a finished one.
    case = folder / "unfinished"
    case.mkdir(exist_ok=True)
    for prefix, tensors in (("input", inputs), ("output", results)):
        for index, (name, value) in enumerate(tensors.items()):
            onnx.save_tensor(
                onnx.numpy_helper.from_array(value, name), case / f"{prefix}_{index}.pb"
            )
    case.rename(folder / f"test_data_set_{number}")


def make_all(
    models: Mapping[str, Callable[[Path], Iterable[Feeds]]],
    tolerances: dict[str, float],
    usage: str | None,
) -> None:
    """Builds the models that the command line names. Each gives the feeds of its data sets."""
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= set(models) or sys.argv[1].startswith("-"):
        sys.exit(f"{usage}\nThe names: {', '.join(models)}")
    for name in sys.argv[2:] or models:
        folder = Path(sys.argv[1], name)
        if not (folder / "test_data_set_0").exists():
            folder.mkdir(parents=True, exist_ok=True)
            for number, feeds in enumerate(models[name](folder / "model.onnx")):
                write_case(folder, feeds, number)
        (folder / "tolerance.json").write_text(json.dumps({"l2": tolerances.get(name, 1e-4)}))
        print(folder, flush=True)


def with_one_set(build: Builder) -> Callable[[Path], list[Feeds]]:
    return lambda path: [build(path)]


if __name__ == "__main__":
    make_all({name: with_one_set(build) for name, build in MODELS.items()}, TOLERANCE, __doc__)
