"""Checks that PyTorch takes what railgrad saves: `python check_in_pytorch.py`.

Each layer's weights must load into its twin with `strict=True` and give the same output there, and a
checkpoint must read as docs/training.md says.
"""

import os
import subprocess
import tempfile
import zlib
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import load_file
from twins import DATA, LAYERS, ROOT


def check_layer(name: str, folder: Path) -> None:
    build, _, call = LAYERS[name]
    layer, ours = build(), load_file(folder / f"{name}.call.safetensors")
    weights = load_file(folder / f"{name}.safetensors")
    for key, value in layer.state_dict().items():
        assert weights[key].dtype == value.dtype, f"{name}: {key} is {weights[key].dtype}"
    layer.load_state_dict(weights, strict=True)
    torch.testing.assert_close(call(layer.eval(), ours["input"]), ours["output"])


def check_checksum(path: Path) -> None:
    def counted(text: str) -> bytes:
        return f"{len(text.encode())}:{text}".encode()

    with safe_open(path, "pt") as file:
        metadata = file.metadata()
        stored = metadata.pop("railgrad.checksum")
        contents = [counted(text) for entry in sorted(metadata.items()) for text in entry]
        for key in sorted(file.keys()):
            entry = file.get_slice(key)
            form = f"{entry.get_dtype()}{entry.get_shape()}".encode()
            data = file.get_tensor(key).flatten().view(torch.uint8).numpy().tobytes()
            contents += [counted(key), form, data]
    assert f"{zlib.crc32(b''.join(contents)):08x}" == stored


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        test = ["cargo", "test", "--quiet", "--workspace", "--test", "behaviour", "saved_layer"]
        subprocess.run(test, cwd=ROOT, env=os.environ | {"SAVED_LAYERS": folder}, check=True)
        for name in LAYERS:
            check_layer(name, Path(folder))
    check_checksum(DATA / "checkpoint_v1.safetensors")
    check_checksum(DATA / "checkpoint_v2.safetensors")
    print(f"{len(LAYERS)} layers load into PyTorch and agree; the checkpoints' checksums hold")


if __name__ == "__main__":
    main()
