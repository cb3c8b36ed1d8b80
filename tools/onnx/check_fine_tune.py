"""Fine-tunes an exported classifier of digits here, and runs the saved file in ONNX Runtime."""

import argparse
import subprocess
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from safetensors.numpy import load_file, save_file
from torch import nn

DIGITS = Path(__file__).parents[2] / "crates/railgrad/examples/data/digits.csv"
LEAST_ACCURACY = 0.95


def export(path: Path) -> None:
    """An untrained network, whose batch norm stays a node of its own."""
    torch.manual_seed(0)
    features = [nn.Conv2d(1, 16, 3, padding=1), nn.ReLU(), nn.BatchNorm2d(16), nn.MaxPool2d(2)]
    network = nn.Sequential(*features, nn.Flatten(), nn.LayerNorm(256), nn.Linear(256, 10)).eval()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network,
            (torch.zeros(2, 1, 8, 8),),
            path,
            dynamo=False,
            input_names=["image"],
            output_names=["logits"],
            dynamic_axes={"image": {0: "batch"}, "logits": {0: "batch"}},
        )


def without_weights(path: Path) -> onnx.ModelProto:
    model = onnx.load(path)
    for tensor in model.graph.initializer:
        tensor.ClearField("raw_data")
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--examples", type=Path, default=Path("target/release/examples"))
    examples = parser.parse_args().examples
    table = np.loadtxt(DIGITS, np.int64, delimiter=",")
    images = (table[:, :64] / 16).astype(np.float32).reshape(-1, 1, 8, 8)
    labels = table[:, 64]
    is_test = np.arange(len(table)) % 5 == 0
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        exported, tuned = folder / "exported.onnx", folder / "tuned.onnx"
        train, test, ours = (folder / f"{name}.safetensors" for name in ("train", "test", "ours"))
        export(exported)
        save_file({"image": images[~is_test], "labels": labels[~is_test]}, train)
        save_file({"image": images[is_test]}, test)
        flags = ["--epochs", "12", "--lr", "0.003"]
        subprocess.run([examples / "fine_tune_onnx", exported, train, tuned, *flags], check=True)
        files = ["--inputs", str(test), "--outputs", str(ours)]
        subprocess.run([examples / "run_onnx", tuned, *files], check=True)

        onnx.checker.check_model(tuned, full_check=True)
        assert without_weights(tuned) == without_weights(exported), "more than weights has changed"
        (logits,) = onnxruntime.InferenceSession(tuned).run(None, {"image": images[is_test]})
        np.testing.assert_allclose(load_file(ours)["logits"], logits, atol=1e-3)
    accuracy = (logits.argmax(1) == labels[is_test]).mean()
    print(f"In ONNX Runtime, the tuned model reads {accuracy:.1%} of the held-out digits.")
    assert accuracy >= LEAST_ACCURACY


if __name__ == "__main__":
    main()
