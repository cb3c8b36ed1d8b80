"""Checks Kokoro-82M's speech against ONNX Runtime's, in f32 and in int8.

The vocoder takes the phase of bins that hold only rounding errors, so two right runs give different
samples. The check compares log-magnitude spectrograms instead, and tests its own bound each time:
ONNX Runtime must be within it of itself when the style moves by a rounding error, and beyond it when
one kind of operator is changed. It also gives the program ONNX Runtime's phases, with which the
samples themselves must agree.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file

REPOSITORY = "onnx-community/Kokoro-82M-v1.0-ONNX"
THREADS = 2
# The phonemes of a short sentence, between two paddings.
IDS = [0, 50, 83, 54, 156, 57, 135, 16, 65, 156, 87, 158, 54, 46, 4, 0]
FRAME = 1024
HOP = 256
# Bins that are so far below the loudest are inaudible, and count as equal.
RANGE_DB = 60
# The mean difference of two spectrograms: ONNX Runtime is 3 dB from itself, and 6 from a small fault.
BOUND_DB = 5.0
# The norm of the samples' error, as a share of theirs, when the phases are given.
BOUND_WITH_PHASES = 0.01
# Integer products amplify a rounding error, so int8 is compared with f32, and only roughly.
INT8_LENGTH_SHARE = 0.1
INT8_BOUND_DB = 3.0
# The operator, its attribute and a wrong value. None of these changes the length.
FAULTS: list[tuple[str, str, Any]] = [
    ("LeakyRelu", "alpha", 0.15),
    ("Resize", "mode", "nearest"),
    ("LayerNormalization", "epsilon", 0.01),
]

Inputs = dict[str, NDArray[Any]]
Samples = NDArray[np.float32]


@dataclass
class Speech:
    samples: Samples
    seconds: float


def fixed_inputs() -> Inputs:
    # Most random styles are no voice, and give samples far beyond 1. This one speaks.
    style = np.random.RandomState(2).normal(0, 0.1, (1, 256)).astype(np.float32)
    return {"input_ids": np.array([IDS], np.int64), "style": style, "speed": np.ones(1, np.float32)}


def by_program(program: Path, model: str, inputs: Inputs) -> Speech:
    with tempfile.TemporaryDirectory() as folder:
        given = f"{folder}/inputs.safetensors"
        taken = f"{folder}/outputs.safetensors"
        save_file(inputs, given)
        arguments = [model, "--inputs", given, "--outputs", taken, "--runs", "1", "--json"]
        environment = {**os.environ, "RAILGRAD_NUM_THREADS": str(THREADS)}
        report = subprocess.check_output([program, *arguments], env=environment)
        return Speech(load_file(taken)["waveform"][0], json.loads(report)["seconds"])


def session_of(model: str | bytes) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    return onnxruntime.InferenceSession(model, options)


def by_runtime(model: str | bytes, *runs: Inputs) -> list[Speech]:
    session = session_of(model)
    results = []
    for inputs in runs:
        start = time.perf_counter()
        samples = session.run(["waveform"], inputs)[0][0]
        results.append(Speech(samples, time.perf_counter() - start))
    return results


def with_fault(path: str, operator: str, name: str, value: Any) -> bytes:
    model = onnx.load(path)
    for node in model.graph.node:
        for attribute in node.attribute:
            if (node.op_type, attribute.name) == (operator, name):
                attribute.CopyFrom(onnx.helper.make_attribute(name, value))
    return bytes(model.SerializeToString())


def powers(speech: Speech) -> NDArray[Any]:
    """[frames, bins]"""
    frames = np.lib.stride_tricks.sliding_window_view(speech.samples, FRAME)[::HOP]
    return np.abs(np.fft.rfft(frames * np.hanning(FRAME))) ** 2


def distance(actual: NDArray[Any], expected: NDArray[Any]) -> float:
    """The mean difference in dB over the bins that are audible in either. NaN exceeds any bound."""
    if actual.shape != expected.shape or not np.isfinite(actual).all():
        return float("inf")
    floor = expected.max() * 10 ** (-RANGE_DB / 10)
    ratios = np.maximum(actual, floor) / np.maximum(expected, floor)
    return float(np.abs(10 * np.log10(ratios[np.maximum(actual, expected) > floor])).mean())


def verdict(subject: str, holds: bool) -> bool:
    print(f"{'ok  ' if holds else 'FAIL'} {subject}", flush=True)
    return holds


def check_with_phases(program: Path, path: str, inputs: Inputs) -> bool:
    model = onnx.load(path)
    graph = model.graph
    (angle,) = (node.output[0] for node in graph.node if node.op_type == "Atan")
    (last,) = (node for node in graph.node if node.op_type == "Where" and node.input[2] == angle)
    port = onnx.helper.make_tensor_value_info(last.output[0], onnx.TensorProto.FLOAT, None)
    graph.output.append(port)
    expected, phases = session_of(model.SerializeToString()).run(None, inputs)
    graph.output.pop()
    graph.node.remove(last)
    graph.input.append(port)
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, f"{folder}/model.onnx")
        actual = by_program(program, f"{folder}/model.onnx", {**inputs, port.name: phases})
    off = float(np.linalg.norm(actual.samples - expected) / np.linalg.norm(expected))
    subject = f"the samples, given the phases: {off:.2%}, within {BOUND_WITH_PHASES:.0%}"
    return verdict(subject, off <= BOUND_WITH_PHASES)


def check_f32(program: Path, inputs: Inputs) -> tuple[list[bool], Speech]:
    model = hf_hub_download(REPOSITORY, "onnx/model.onnx")
    nudged = {**inputs, "style": inputs["style"] * np.float32(1 + 1e-6)}
    twin, expected = by_runtime(model, nudged, inputs)
    actual = by_program(program, model, inputs)
    print(f"f32: {actual.seconds:.2f} s, and ONNX Runtime {expected.seconds:.2f} s")
    lengths = [len(speech.samples) for speech in (actual, expected)]
    verdicts = [verdict(f"{lengths[0]} samples of {lengths[1]}", lengths[0] == lengths[1])]
    for name, speech in [("the program", actual), ("ONNX Runtime, nudged", twin)]:
        off = distance(powers(speech), powers(expected))
        verdicts.append(verdict(f"{name}: {off:.2f} dB, within {BOUND_DB}", off <= BOUND_DB))
    for operator, name, value in FAULTS:
        (faulty,) = by_runtime(with_fault(model, operator, name, value), inputs)
        off = distance(powers(faulty), powers(expected))
        subject = f"{operator} with {name} {value}: {off:.2f} dB, beyond {BOUND_DB}"
        verdicts.append(verdict(subject, off > BOUND_DB))
    return [*verdicts, check_with_phases(program, model, inputs)], expected


def check_int8(program: Path, inputs: Inputs, exact: Speech) -> list[bool]:
    model = hf_hub_download(REPOSITORY, "onnx/model_quantized.onnx")
    (expected,) = by_runtime(model, inputs)
    actual = by_program(program, model, inputs)
    print(f"int8: {actual.seconds:.2f} s, and ONNX Runtime {expected.seconds:.2f} s")
    verdicts = []
    for name, speech in [("the program", actual), ("ONNX Runtime", expected)]:
        share = abs(len(speech.samples) / len(exact.samples) - 1)
        off = distance(powers(speech).mean(0), powers(exact).mean(0))
        subject = f"{name}: the length is {share:.1%} and the mean spectrum {off:.2f} dB from f32's"
        verdicts.append(verdict(subject, share <= INT8_LENGTH_SHARE and off <= INT8_BOUND_DB))
    return verdicts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=Path("target/release/examples/run_onnx"))
    program = parser.parse_args().program.absolute()
    inputs = fixed_inputs()
    verdicts, exact = check_f32(program, inputs)
    return int(not all(verdicts + check_int8(program, inputs, exact)))


if __name__ == "__main__":
    sys.exit(main())
