"""Checks that peft loads our LoRA adapters and gives our logits, and the reverse."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import peft
import torch
import transformers as hf
from safetensors.torch import load_file

ROOT = Path(__file__).parents[2]
EXAMPLES = Path(os.environ.get("EXAMPLES", ROOT / "target/release/examples"))
TINY = ROOT / "crates/railgrad-models/tests/data"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT = "The night train left the station at ten, and reached the coast before the sun rose."

# The most that a logit may be off, and the least that an adapter must move one, over the largest.
TOLERANCE = 1e-4
EFFECT = 100 * TOLERANCE


def require(holds: bool, claim: str) -> None:
    print("ok:" if holds else "FAILED:", claim, flush=True)
    if not holds:
        sys.exit(1)


def lora(folder: Path, model: str, *arguments: object) -> subprocess.CompletedProcess[str]:
    """Runs the example, which leaves its logits in the folder."""
    (folder / "text.txt").write_text(TEXT)
    command = [EXAMPLES / "lora", folder / "text.txt", "--model", model, "--json", "--batch", 1]
    command += ["--window", 16, "--logits", folder / "logits.safetensors", *arguments]
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)


def losses(run: subprocess.CompletedProcess[str]) -> Any:
    if run.returncode:
        sys.exit(run.stderr)
    return json.loads(run.stdout)["losses"]


def base(model: str | Path) -> Any:
    return hf.AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32).eval()


def distance(folder: Path, model: Any) -> float:
    """How far a model's logits are from those that the example left."""
    ours = load_file(folder / "logits.safetensors")
    return float(
        (model(ours["ids"]).logits - ours["logits"]).abs().max() / ours["logits"].abs().max()
    )


def require_same(folder: Path, model: Any, what: str) -> None:
    error = distance(folder, model.eval())
    require(error <= TOLERANCE, f"{what} is off by {error:.1e}")


def check_ours(folder: Path, model: str, targets: str, rate: float, merges: bool) -> None:
    name = f"{Path(model).name} with our adapter on {targets}"
    options = ["--targets", targets, "--rank", 4, "--alpha", 6, "--rate", rate, "--steps", 4]
    options += ["--save", folder / "ours", *(["--merge", folder / "merged"] if merges else [])]
    losses(lora(folder, model, *options))
    plain = base(model)
    require(distance(folder, plain) >= EFFECT, f"{name} has learned")
    require_same(
        folder, peft.PeftModel.from_pretrained(plain, folder / "ours"), f"{name}, in peft,"
    )
    if merges:
        require_same(folder, base(folder / "merged"), f"{name}, merged,")


def adapted(folder: Path, model: str, **settings: Any) -> Any:
    """A model with an adapter of peft's, in which all that can be learned has moved."""
    tuned = peft.get_peft_model(base(model), peft.LoraConfig(task_type="CAUSAL_LM", **settings))
    for param in tuned.parameters():
        if param.requires_grad:
            param.add_(torch.randn_like(param), alpha=0.05)
    tuned.save_pretrained(folder / "theirs")
    return tuned


def check_theirs(folder: Path, model: str, **settings: Any) -> None:
    name = f"{Path(model).name} with peft's adapter of {settings}"
    tuned = adapted(folder, model, **settings)
    options = ["--adapter", folder / "theirs", "--steps", 0, "--save", folder / "again"]
    losses(lora(folder, model, *options))
    require_same(folder, tuned, name)
    require_same(
        folder,
        peft.AutoPeftModelForCausalLM.from_pretrained(folder / "again", dtype=torch.float32),
        "saved again, it",
    )


def check_tiny(folder: Path) -> None:
    gpt2 = str(TINY / "gpt2")
    llama = str(TINY / "llama")
    check_ours(folder, gpt2, "c_attn", 0.03, merges=True)
    check_ours(folder, llama, "all-linear", 0.03, merges=True)
    check_theirs(folder, gpt2, target_modules=["c_attn", "c_proj"], bias="all", fan_in_fan_out=True)
    check_theirs(folder, gpt2, target_modules=["lm_head"], use_rslora=True, lora_dropout=0.1)
    check_theirs(
        folder,
        llama,
        target_modules=r".*\.(q|v|down)_proj",
        rank_pattern={"v_proj": 2},
        alpha_pattern={"layers.0.mlp.down_proj": 32},
        modules_to_save=["input_layernorm"],
    )
    adapted(folder, llama, use_dora=True)
    refusal = lora(folder, llama, "--adapter", folder / "theirs").stderr.strip()
    require("`use_dora`" in refusal, f"DoRA is refused: {refusal}")


def check_published(folder: Path) -> None:
    check_ours(folder, SMOL, "q_proj,v_proj", 0.003, merges=False)


def main() -> None:
    checks = {"tiny": check_tiny, "published": check_published}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", help=f"of {', '.join(checks)}; by default, all")
    torch.manual_seed(0)
    hf.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        for name in parser.parse_args().checks or checks:
            checks[name](Path(folder))


if __name__ == "__main__":
    main()
