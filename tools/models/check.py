"""Checks the examples against transformers and timm: answers, tuning, speed, memory.

`first-token` compares with llama.cpp, and so needs llama-cpp-python.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import timm
import torch
import transformers as hf
import wide_gguf
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.torch import load_file
from torch import Tensor
from torch.nn.functional import cosine_similarity, cross_entropy, normalize

EXAMPLES = Path(os.environ.get("EXAMPLES", Path(__file__).parents[2] / "target/release/examples"))
TINY = Path(__file__).parents[2] / "crates/railgrad-models/tests/data"
REFERENCES = json.loads((Path(__file__).parent / "references.json").read_text())
GPT2, LLAMA = "distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
BERT, RESNET = "sentence-transformers/all-MiniLM-L6-v2", "timm/resnet18.a1_in1k"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
PROMPT, NEW_TOKENS, RUNS = "The night train left the station at", 48, 9
TEXT, PAIR = "The night train left at ten.", ["The train left.", "a night at the station"]

# A round gives the seconds of one token, or of one call.
Round = Callable[[], float]


def example(name: str, model: str, *arguments: object, through: tuple[str, ...] = ()) -> Any:
    command = [*through, str(EXAMPLES / name), "--json", "--model", model, *map(str, arguments)]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def generate(model: str, prompt: str, tokens: int, through: tuple[str, ...] = ()) -> Any:
    return example("generate", model, "--prompt", prompt, "--max-tokens", tokens, through=through)


def classified(name: str, image: Path, runs: int = 1) -> tuple[dict[str, Tensor], float]:
    saved = image.with_suffix(".safetensors")
    seconds = example("classify", name, image, "--save", saved, "--runs", runs)["seconds"]
    return load_file(saved), seconds


def of_timm(name: str) -> Any:
    return timm.create_model(f"hf_hub:{name}", pretrained=True).eval()


def require(holds: bool | Tensor, claim: str) -> None:
    print("ok:" if holds else "FAILED:", claim, flush=True)
    if not holds:
        sys.exit(1)


def check_answers(image: Path) -> None:
    for case in REFERENCES["generate"]:
        ours = generate(case["model"], case["prompt"], len(case["new_ids"]))
        same = all(ours[key] == case[key] for key in ["prompt_ids", "new_ids", "text"])
        require(same, f"{case['model']} continues {case['prompt']!r} with {ours['text']!r}")

    cases = REFERENCES["embed"]
    ours = example("embed", BERT, *(case["sentence"] for case in cases))["embeddings"]
    error = np.abs(np.array(ours) - [case["embedding"] for case in cases]).max()
    require(error <= 1e-5, f"{BERT} is off by {error:.1e}")

    check_quantized()
    check_timm(RESNET, image)

    command = [str(EXAMPLES / "embed"), "--model", RERANKER, PROMPT]
    refusal = subprocess.run(command, capture_output=True, text=True, check=False).stderr.strip()
    require("use `Reranker`" in refusal, f"embed says: {refusal}")


def check_timm(name: str, image: Path) -> None:
    (ours, _), model = classified(name, image), of_timm(name)
    error = (ours["logits"] - model(ours["input"])).abs().max()
    require(error <= 1e-3, f"{name} is off by {error:.1e}")
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    error = (ours["input"] - prepare(Image.open(image))).abs().max()
    require(error <= 1e-5, f"its prepared image is off by {error:.1e}")


def check_relatives(image: Path) -> None:
    """Other checkpoints of the same architectures, against what Python gives now."""
    texts = ["Übermorgen fährt der 夜行列車 🚂 um 22:10 ab.", "It's late, isn't it?  THE END\n"]
    for name in ["openai-community/gpt2", LLAMA]:
        ours = generate(name, texts[0], 40)
        model = hf.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        tokenizer = hf.AutoTokenizer.from_pretrained(name)
        prompt = tokenizer(texts[0], return_tensors="pt")
        ids = model.generate(**prompt, max_new_tokens=40, do_sample=False)[0].tolist()
        text = tokenizer.decode(ids, skip_special_tokens=True)
        same = (ours["prompt_ids"] + ours["new_ids"], texts[0] + ours["text"]) == (ids, text)
        require(same, f"{name} gives {ours['text']!r}")

    for name, normalizes in [
        ("google-bert/bert-base-uncased", True),
        ("intfloat/e5-small-v2", True),
        ("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", False),
    ]:
        ours = torch.tensor(example("embed", name, *texts)["embeddings"])
        tokenizer = hf.AutoTokenizer.from_pretrained(name)
        batch = tokenizer([text.strip() for text in texts], padding=True, return_tensors="pt")
        states = hf.AutoModel.from_pretrained(name)(**batch).last_hidden_state
        kept = batch["attention_mask"][..., None]
        means = (states * kept).sum(1) / kept.sum(1)
        error = (ours - (normalize(means) if normalizes else means)).abs().max()
        require(error <= 1e-5, f"{name} is off by {error:.1e}")

    check_timm("timm/resnet50.a1_in1k", image)
    name = "microsoft/resnet-50"
    ours, _ = classified(name, image)
    processor = hf.AutoImageProcessor.from_pretrained(name, backend="pil")
    model = hf.AutoModelForImageClassification.from_pretrained(name)
    logits = model(**processor(Image.open(image), return_tensors="pt")).logits
    error = (ours["logits"] - logits).abs().max()
    require(error <= 1e-3, f"{name} is off by {error:.1e}")


def loaded_whole(auto: Any, folder: Path) -> Any:
    """What transformers makes of a folder with no options, which must need nothing else."""
    model, report = auto.from_pretrained(folder, output_loading_info=True)
    if any(report.values()):
        require(False, f"{folder.name} loads with {report}")
    return model


def text_loss(folder: Path) -> Any:
    ids = hf.AutoTokenizer.from_pretrained(folder)(TEXT, return_tensors="pt")["input_ids"]
    return loaded_whole(hf.AutoModelForCausalLM, folder)(ids, labels=ids).loss


def pair_loss(folder: Path) -> Tensor:
    model = loaded_whole(
        getattr(hf, hf.AutoConfig.from_pretrained(folder).architectures[0]), folder
    )
    tokenizer = hf.AutoTokenizer.from_pretrained(folder)
    states = [model.base_model(**tokenizer(x, return_tensors="pt"))[0] for x in PAIR]
    return 1 - cosine_similarity(states[0].mean(1), states[1].mean(1))


def image_loss(folder: Path, image: Path) -> Tensor:
    is_timms = "architecture" in json.loads((folder / "config.json").read_text())
    if is_timms:
        model = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
        prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        x = prepare(Image.open(image))[None]
    else:
        model = loaded_whole(hf.AutoModelForImageClassification, folder)
        processor = hf.AutoImageProcessor.from_pretrained(folder, backend="pil")
        x = processor(Image.open(image), return_tensors="pt")["pixel_values"]
    output = model(torch.cat([x, x.flip(3)]))
    return cross_entropy(output if is_timms else output.logits, torch.tensor([1, 1]))


def check_saved(name: str, ours: float, theirs: Tensor) -> None:
    claim = f"{name} is saved with a loss of {ours:.6f}, and Python finds {theirs.item():.6f}"
    require(abs(ours - theirs.item()) <= 1e-4, claim)


def check_tuning(image: Path) -> None:
    """Fine-tuning needs no cast, and what is saved has the same loss in Python."""
    folder = image.with_name("tuned")
    ours = example("fine_tune", LLAMA, "--save", folder, "text", TEXT)
    cast = example("fine_tune", LLAMA, "--f32", "text", TEXT)
    losses = [*ours["losses"], ours["loss"]]
    same = np.allclose(losses, [*cast["losses"], cast["loss"]], rtol=0, atol=1e-5)
    claim = (
        f"{LLAMA} learns as it loads, {np.round(losses, 4)}, and ends at {cast['loss']:.4f} in f32"
    )
    require(same and losses[-1] < 0.9 * losses[0], claim)
    check_saved(LLAMA, ours["loss"], text_loss(folder))

    # Each goes over the one before, whose files must not win. With no step, halves stay halves.
    tasks: list[tuple[str, list[object], Callable[[Path], Tensor]]] = [
        ("gpt2 gpt2_old llama llama3", ["text", TEXT], text_loss),
        ("bert bert_old", ["pair", *PAIR], pair_loss),
        (
            "resnet resnet_deep resnet_transformers",
            ["image", image, "--class", 1, "--classes", 3],
            partial(image_loss, image=image),
        ),
    ]
    for names, task, loss_of in tasks:
        for name, steps in product(names.split(), [0, 2]):
            ours = example("fine_tune", str(TINY / name), "--steps", steps, "--save", folder, *task)
            check_saved(f"{name} after {steps} steps", ours["loss"], loss_of(folder))


def peak_bytes(model: str, *arguments: object) -> int:
    """The most memory that `generate` holds."""
    # A child starts from the peak of its parent, so a small process has to stand between.
    script = (
        "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], stdout=-3, check=True);"
        "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    )
    through = (sys.executable, "-c", script)
    peak = example("generate", model, "--prompt", PROMPT, *arguments, through=through)
    return int(peak) * (1 if sys.platform == "darwin" else 1024)


def check_memory() -> None:
    peak = peak_bytes(LLAMA, "--max-tokens", 256)
    ratio = peak / os.path.getsize(hf_hub_download(LLAMA, "model.safetensors"))
    require(ratio < 1.5, f"{LLAMA} peaks at {peak / 1e6:.0f} MB, {ratio:.2f} times its weights")


def check_gguf_memory(file: Path) -> None:
    shapes = {tensor.name: tensor.shape for tensor in gguf.GGUFReader(file).tensors}
    keys = sum(int(shape[1]) for name, shape in shapes.items() if name.endswith("attn_k.weight"))
    tokens = len(generate(str(file), PROMPT, 1)["prompt_ids"]) + NEW_TOKENS
    cache = 2 * keys * tokens * np.dtype(np.float32).itemsize
    peak = peak_bytes(str(file), "--max-tokens", NEW_TOKENS, "--ignore-end")
    ratio = (peak - cache) / file.stat().st_size
    claim = f"{file.name} peaks at {peak / 1e6:.0f} MB, {ratio:.3f} times the file plus the cache"
    require(ratio <= 1.15, claim)


def check_first_token(file: Path, threads: int, rounds: int) -> None:
    """From the start of the process, against llama.cpp from its first call."""

    def ours() -> float:
        command = [str(EXAMPLES / "generate"), "--model", str(file), "--prompt", PROMPT]
        command += ["--max-tokens", "1", "--json"]
        start = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            assert process.stdout and json.loads(process.stdout.readline())["new_ids"]
            return time.perf_counter() - start

    def theirs() -> float:
        peer = Path(__file__).with_name("first_token_peer.py")
        return float(subprocess.check_output([sys.executable, peer, file, PROMPT, str(threads)]))

    our, their = 1e3 * np.min([[ours(), theirs()] for _ in range(rounds)], axis=0)
    claim = f"{file.name} gives a token after {our:.0f} ms, and after {their:.0f} ms in llama.cpp"
    require(our <= their, claim)


def check_quantized() -> None:
    sentences = [case["sentence"] for case in REFERENCES["embed"]]
    exact = torch.tensor([case["embedding"] for case in REFERENCES["embed"]])
    ours = torch.tensor(example("embed", BERT, "--quantize", "q8_0", *sentences)["embeddings"])
    least = cosine_similarity(ours, exact).min()
    # Equal embeddings would mean that nothing was quantised.
    holds = least >= 0.995 and (ours - exact).abs().max() > 1e-4
    require(holds, f"{BERT} in q8_0 has a cosine of at least {least:.5f} to f32")


def median_seconds(call: Callable[[], object]) -> float:
    def once() -> float:
        start = time.perf_counter()
        call()
        return time.perf_counter() - start

    return statistics.median(once() for _ in range(RUNS))


def generation(name: str) -> tuple[Round, Round]:
    model = hf.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    prompt = hf.AutoTokenizer.from_pretrained(name)(PROMPT, return_tensors="pt")["input_ids"]

    def theirs() -> float:
        # A bare loop, which is quicker than `generate`.
        step = model(prompt, use_cache=True)
        start = time.perf_counter()
        for _ in range(NEW_TOKENS - 1):
            step = model(step.logits[:, -1:].argmax(-1), cache=step.cache)
        return (time.perf_counter() - start) / (NEW_TOKENS - 1)

    return theirs, lambda: 1 / generate(name, PROMPT, NEW_TOKENS)["tokens_per_second"]


def embedding() -> tuple[Round, Round]:
    model, tokenizer = hf.AutoModel.from_pretrained(BERT), hf.AutoTokenizer.from_pretrained(BERT)
    words = f"{PROMPT} ten and ran north through snow until dawn came".split()
    sentences = [
        " ".join(words[(first + i) % len(words)] for i in range(18)) for first in range(32)
    ]
    batch = tokenizer(sentences, return_tensors="pt")
    assert batch["input_ids"].shape == (32, 20)

    def theirs() -> Tensor:
        return normalize(model(**batch).last_hidden_state.mean(1))

    def ours() -> float:
        return float(example("embed", BERT, "--runs", RUNS, *sentences)["seconds"])

    return lambda: median_seconds(theirs), ours


def classification(image: Path) -> tuple[Round, Round]:
    x = classified(RESNET, image)[0]["input"].contiguous()
    plain, turned = of_timm(RESNET), of_timm(RESNET).to(memory_format=torch.channels_last)
    y = x.contiguous(memory_format=torch.channels_last)

    def theirs() -> float:
        return min(median_seconds(lambda: plain(x)), median_seconds(lambda: turned(y)))

    return theirs, lambda: classified(RESNET, image, RUNS)[1]


def workloads(image: Path) -> Iterator[tuple[str, float, Callable[[], tuple[Round, Round]]]]:
    """Each with the ratio that it should reach."""
    yield "distilgpt2, a token", 2.0, lambda: generation(GPT2)
    yield "SmolLM2-135M, a token", 4.0, lambda: generation(LLAMA)
    yield "MiniLM-L6, 32 sentences of 20 tokens", 1.2, embedding
    yield "ResNet-18, one image", 1.2, lambda: classification(image)


def compare_speed(image: Path, rounds: int, only: str) -> None:
    print("| workload | PyTorch, ms | railgrad, ms | ratio | goal |\n|---|--:|--:|--:|--:|")
    for title, goal, prepare in workloads(image):
        if any(title.lower().startswith(prefix) for prefix in only.lower().split(",")):
            sides = prepare()
            theirs, ours = 1e3 * np.min([[side() for side in sides] for _ in range(rounds)], axis=0)
            print(f"| {title} | {theirs:.1f} | {ours:.1f} | {theirs / ours:.2f} | {goal} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    checks = ["answers", "relatives", "tuning", "memory", "gguf-memory", "first-token", "speed"]
    parser.add_argument("checks", nargs="+", choices=checks)
    parser.add_argument("--gguf", type=Path, help="a model's file; by default, a random wide one")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3, help="of each side, whose best counts")
    parser.add_argument("--only", default="", help="the prefixes of the workloads to time")
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    os.environ["RAILGRAD_NUM_THREADS"] = str(arguments.threads)
    hf.logging.disable_progress_bar()

    with tempfile.TemporaryDirectory() as folder, torch.inference_mode():
        image = Path(folder) / "image.png"
        colours = np.random.default_rng(0).integers(0, 256, (24, 32, 3), dtype=np.uint8)
        Image.fromarray(colours).resize((501, 374)).save(image)
        if "answers" in arguments.checks:
            check_answers(image)
        if "relatives" in arguments.checks:
            check_relatives(image)
        if "tuning" in arguments.checks:
            check_tuning(image)
        if "memory" in arguments.checks:
            check_memory()
        if {"gguf-memory", "first-token"} & set(arguments.checks) and not arguments.gguf:
            arguments.gguf = Path(folder) / "wide.gguf"
            wide_gguf.write(arguments.gguf)
        if "gguf-memory" in arguments.checks:
            check_gguf_memory(arguments.gguf)
        if "first-token" in arguments.checks:
            check_first_token(arguments.gguf, arguments.threads, arguments.rounds)
        if "speed" in arguments.checks:
            compare_speed(image, arguments.rounds, arguments.only)


if __name__ == "__main__":
    main()
