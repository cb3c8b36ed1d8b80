"""Writes the GGUF files that the tests read, with llama.cpp's `gguf` package."""

from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from gguf import GGUFValueType as ValueType
from safetensors.numpy import save_file

FIXTURES = Path(__file__).parents[2] / "crates/railgrad/tests/files/fixtures"
FORMATS = "Q8_0 Q4_0 Q4_1 Q5_0 Q5_1 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS"


def finish(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_blocks() -> None:
    """Two random blocks of each format, and weights as llama.cpp quantises them."""
    random = np.random.default_rng(0)
    writer = gguf.GGUFWriter(FIXTURES / "blocks.gguf", "blocks")
    expected = {}
    for name in FORMATS.split():
        kind = Type[name]
        while True:
            blocks = random.integers(0, 256, (2, gguf.GGML_QUANT_SIZES[kind][1]), dtype=np.uint8)
            with np.errstate(invalid="ignore"):
                expected[name] = gguf.quants.dequantize(blocks, kind)
            if np.isfinite(expected[name]).all():
                break
        writer.add_tensor(name, blocks, raw_dtype=kind)
    weights = random.standard_normal((4, 64)).astype(np.float32)
    weights[1, :32] = 0
    weights[2, :32] = np.arange(32) - 15.5
    weights[2, 32:] = np.append(np.arange(31) - 15.5, 127)
    weights[3] *= 1e-4
    writer.add_tensor("weights", weights)
    expected["weights"] = weights
    for kind in [Type.Q8_0, Type.Q4_0]:
        blocks = gguf.quants.quantize(weights, kind)
        writer.add_tensor(f"weights.{kind.name}", blocks, raw_dtype=kind)
        expected[f"weights.{kind.name}"] = gguf.quants.dequantize(blocks, kind)
    finish(writer)
    save_file(expected, FIXTURES / "blocks.safetensors")


def write_plain() -> None:
    """Each type of value, and a tensor of each dtype, with an alignment of its own."""
    writer = gguf.GGUFWriter(FIXTURES / "plain.gguf", "plain")
    writer.add_custom_alignment(64)
    for bits in [8, 16, 32, 64]:
        writer.add_key_value(f"u{bits}", 2**bits - 1, ValueType[f"UINT{bits}"])
        writer.add_key_value(f"i{bits}", -(2 ** (bits - 1)), ValueType[f"INT{bits}"])
    writer.add_float32("f32", 1e-5)
    writer.add_float64("f64", 0.1)
    writer.add_bool("bool", True)
    writer.add_array("strings", ["a", "", "\u2581\u00e9"])
    writer.add_array("numbers", [1, -2, 3])
    writer.add_array("nested", [[0.5], [1.5, 2.5]])
    grid = np.arange(6, dtype=np.float32).reshape(2, 3)
    for dtype in map(np.dtype, ["i1", "i2", "i4", "i8", "f2", "f4", "f8"]):
        writer.add_tensor(f"{dtype.kind}{8 * dtype.itemsize}", grid.astype(dtype))
    writer.add_tensor("bf16", gguf.quants.quantize(grid, Type.BF16), raw_dtype=Type.BF16)
    finish(writer)


def write_split() -> None:
    writer = gguf.GGUFWriter(FIXTURES / "split.gguf", "split", split_max_tensors=1)
    for index, name in enumerate("ab"):
        writer.add_tensor(name, np.full(2, index, dtype=np.float32))
    finish(writer)


if __name__ == "__main__":
    write_blocks()
    write_plain()
    write_split()
