"""Checks that NumPy and safetensors read what railgrad writes: `python check_in_python.py`.

Arrays of every dtype and layout go through the `convert` example, and must come back the same.
"""

import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
from safetensors.numpy import load_file, save_file

ROOT = Path(__file__).parents[2]
CONVERT = ROOT / "target/debug/examples/convert"
CODES = ["?", "u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f2", "f4", "f8"]


def convert(source: Path, target: Path, *flags: str) -> Path:
    subprocess.run([CONVERT, source, target, *flags], check=True, stdout=subprocess.DEVNULL)
    return target


def assert_same(got: Any, expected: dict[str, Any]) -> None:
    assert sorted(got) == sorted(expected), sorted(got)
    for name, array in expected.items():
        np.testing.assert_array_equal(got[name], array, err_msg=name, strict=True)


def check(folder: Path) -> None:
    cube = np.arange(105).reshape(3, 5, 7)
    arrays: dict[str, Any] = {code: np.asfortranarray(cube.astype(code)) for code in CODES}
    arrays |= {"0-d": np.array(1.5), "empty": np.ones((0, 2)), 'größe/"层"': np.arange(3)}
    np.savez(folder / "in.npz", **arrays)
    assert_same(np.load(convert(folder / "in.npz", folder / "out.npz")), arrays)
    assert_same(load_file(convert(folder / "in.npz", folder / "out.safetensors")), arrays)
    np.save(folder / "in.npy", arrays["f4"])
    mapped = np.load(convert(folder / "in.npy", folder / "out.npy"), mmap_mode="r")
    assert_same({"x": mapped}, {"x": arrays["f4"]})

    # NumPy has no bf16, so these are compared as bytes.
    source = ROOT / "crates/railgrad/tests/files/fixtures/dtypes.safetensors"
    copy = convert(source, folder / "copy.safetensors")
    deserialize: Callable[[bytes], list[tuple[str, Any]]] = safetensors.deserialize
    assert dict(deserialize(copy.read_bytes())) == dict(deserialize(source.read_bytes()))
    with safetensors.safe_open(copy, "numpy") as opened:
        assert opened.metadata() == {"format": "pt"}

    metadata = {"format": "np", "license": "MIT"}
    grouped = {name: cube for name in ["a.x", "a.y", "ab.x"]}
    save_file(grouped, folder / "noted.safetensors", metadata)
    convert(folder / "noted.safetensors", copy, "--only", "a", "--skip", "a.y")
    assert_same(load_file(copy), {"a.x": cube})
    with safetensors.safe_open(copy, "numpy") as opened:
        assert opened.metadata() == metadata


if __name__ == "__main__":
    # The workspace's features are those of the tests, whose build then serves here too.
    build = ["cargo", "build", "--quiet", "--workspace", "--example", "convert"]
    subprocess.run(build, cwd=ROOT, check=True)
    with tempfile.TemporaryDirectory() as scratch:
        check(Path(scratch))
    print("NumPy and safetensors read every file")
