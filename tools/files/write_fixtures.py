"""Writes the files that the tests of `railgrad::io` read: `python write_fixtures.py`."""

import argparse
import collections
import io
import sys
import zipfile
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from safetensors.torch import save_file
from write_objects import write_objects

FIXTURES = Path(__file__).parents[2] / "crates/railgrad/tests/files/fixtures"
DTYPES = {
    "bool": torch.bool,
    "u8": torch.uint8,
    "u16": torch.uint16,
    "u32": torch.uint32,
    "u64": torch.uint64,
    "i8": torch.int8,
    "i16": torch.int16,
    "i32": torch.int32,
    "i64": torch.int64,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
    "f64": torch.float64,
}


class Printing:
    """Calls `print` when Python unpickles it."""

    def __reduce__(self) -> tuple[Any, ...]:
        return print, ("executed",)


class Tagged(torch.Tensor):
    """A subclass, which is pickled through a wrapper."""


def grid(dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return torch.arange(6).reshape(2, 3).to(dtype)


def write_dtypes() -> None:
    """Each file holds a grid in each dtype of its format, under the dtype's name."""
    tensors = {name: grid(dtype) for name, dtype in DTYPES.items()}
    save_file(tensors, FIXTURES / "dtypes.safetensors", {"format": "pt"})
    torch.save(tensors, FIXTURES / "dtypes.pt")
    arrays: dict[str, Any] = {name: x.numpy() for name, x in tensors.items() if name != "bf16"}
    np.savez(FIXTURES / "dtypes.npz", **arrays)
    turned: dict[str, Any] = {
        name: np.asfortranarray(x.astype(x.dtype.newbyteorder(">"))) for name, x in arrays.items()
    }
    np.savez_compressed(FIXTURES / "big_endian_fortran.npz", **turned)


def write_complex() -> None:
    z = grid(torch.complex64) * (1 + 2j) + 1
    tensors = {"c64": z, "c128": z.to(torch.complex128)}
    save_file({"c64": z}, FIXTURES / "complex.safetensors")
    lazy = {
        "conjugated": z.t().conj(),
        "negated": z.clone().conj().imag,
        "both": torch._neg_view(z.conj()),
    }
    torch.save(tensors | lazy, FIXTURES / "complex.pt")
    arrays: dict[str, Any] = {name: x.numpy() for name, x in tensors.items()}
    arrays |= {f"big_{name}": x.astype(x.dtype.newbyteorder(">")) for name, x in arrays.items()}
    np.savez(FIXTURES / "complex.npz", **arrays)


def write_checkpoints() -> None:
    """One training run, saved in each way that `torch.save` has."""
    base = torch.arange(20.0).reshape(4, 5)
    cycle: list[Any] = [grid()]
    cycle.append(cycle)
    run = {
        "model": collections.OrderedDict(weight=torch.nn.Parameter(grid()), empty=torch.ones(0, 3)),
        "state": {7: {"step": torch.tensor(3)}},
        "views": (base[1:], base.t(), base[1::2, 3], base[3].expand(2, 5)),
        "tail": torch.arange(100)[97:],
        "tagged": grid().as_subclass(Tagged),
        "groups": collections.defaultdict(list, first=cycle),
        "skipped": [None, 0.5, 2**70, "text", b"\xff", {1}, np.float32(2), Printing()],
        "settings": argparse.Namespace(hidden=torch.ones(3, dtype=torch.float64)),
    }
    torch.save(run, FIXTURES / "run.ckpt")
    torch.save(run, FIXTURES / "run_protocol_5.pth", pickle_protocol=5)
    torch.save(run, FIXTURES / "run_legacy.bin", _use_new_zipfile_serialization=False)
    torch.serialization.set_crc32_options(False)
    torch.save(run, FIXTURES / "run_unchecked.pt")
    torch.serialization.set_crc32_options(True)
    with mock.patch.object(sys, "byteorder", "big"):
        torch.save(torch.from_numpy(grid().numpy().byteswap()), FIXTURES / "big_endian.pt")


def write_refused() -> None:
    torch.save(torch.nn.Linear(1, 1), FIXTURES / "module.pt")
    torch.save(Printing(), FIXTURES / "call.pt")
    torch.save({"x": grid().to_sparse()}, FIXTURES / "sparse.pt")
    torch.save({"x": grid(torch.float8_e5m2)}, FIXTURES / "float8.pt")
    torch.save({"a.b": grid(), "a": {"b": grid()}}, FIXTURES / "clash.pt")
    np.savez(FIXTURES / "objects.npz", x=np.array([{}]))
    np.save(FIXTURES / "records.npy", np.zeros(1, dtype=[("shape", "f4")]))
    zeros = io.BytesIO()
    np.save(zeros, np.zeros(1 << 20, dtype=np.float32))
    for name, kept in [("zeros.npz", None), ("lying.npz", 1000)]:
        with zipfile.ZipFile(FIXTURES / name, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(
                zipfile.ZipInfo("x.npy"), zeros.getvalue()[:kept], zipfile.ZIP_DEFLATED
            )
            archive.getinfo("x.npy").file_size = zeros.tell()


if __name__ == "__main__":
    FIXTURES.mkdir(exist_ok=True)
    write_dtypes()
    write_complex()
    write_checkpoints()
    write_refused()
    write_objects(FIXTURES)
