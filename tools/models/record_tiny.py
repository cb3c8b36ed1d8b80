"""Saves tiny random models as transformers and timm do, with PyTorch's answers, for the tests."""

import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import torch.nn.functional as F
import transformers as hf
from PIL import Image, ImageOps
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

DATA = Path(__file__).parents[2] / "crates/railgrad-models/tests/data"

# The tests repeat these.
PROMPT = "the tram é"
SENTENCES = ["The train left.", "é", "a night train at the station, the last train"]
NEW_TOKENS, STEPS, RATE = 12, 3, 0.02

MERGES = [("t", "h"), ("th", "e"), ("t", "r"), ("tr", "a")]
WORDS = "[PAD] [UNK] [CLS] [SEP] [MASK] the The train left night at a e é station last ##s . ,"


def write_json(path: Path, value: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value, ensure_ascii=False) + "\n")


def save_tensors(path: Path, tensors: dict[str, Tensor]) -> None:
    save_file({name: x.detach().contiguous().clone() for name, x in tensors.items()}, path)


def randomized(model: Any, scale: float = 0.4) -> Any:
    """With values in every bias and statistic, which start as zeros and ones that hide faults."""
    for name, x in model.state_dict().items():
        if x.is_floating_point():
            is_factor = name.endswith("running_var") or x.ndim == 1 and name.endswith("weight")
            x.copy_(torch.rand_like(x) + 0.5 if is_factor else torch.randn_like(x) * scale)
    return model


def fine_tune(model: nn.Module, loss_of: Callable[[], Tensor]) -> dict[str, Tensor]:
    """The first gradients, and the loss before each step of plain SGD."""
    optimizer, losses = torch.optim.SGD(model.parameters(), lr=RATE), []
    answers = {}
    for step in range(STEPS):
        optimizer.zero_grad()
        losses.append(loss_of())
        losses[-1].backward()
        for name, x in model.named_parameters():
            if step == 0 and x.grad is not None:
                answers[f"grad.{name}"] = x.grad.clone()
        optimizer.step()
    return answers | {"losses": torch.stack(losses)}


def vocabulary(tokens: list[str]) -> dict[str, int]:
    return {token: id for id, token in enumerate(tokens + ["".join(pair) for pair in MERGES])}


def byte_vocabulary() -> dict[str, int]:
    kept = [*range(33, 127), *range(161, 173), *range(174, 256)]
    return vocabulary(["<|endoftext|>", *map(chr, kept + list(range(256, 512 - len(kept))))])


def language_model(name: str, prompt: str = PROMPT) -> None:
    folder = DATA / name
    model = hf.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    tokenizer = hf.AutoTokenizer.from_pretrained(folder)
    ids = torch.tensor([tokenizer.encode(prompt, add_special_tokens=False)])
    mask = torch.ones_like(ids)
    text = model.generate(ids, attention_mask=mask, do_sample=False, max_new_tokens=NEW_TOKENS)
    batch = torch.randint(0, model.config.vocab_size, (2, 9))
    batch[1, 3] = 0
    answers = {"prompt_ids": ids[0], "new_ids": text[0, ids.shape[1] :]}
    answers |= {"input": batch, "output": model(batch).logits}
    answers |= fine_tune(model, lambda: model(batch, labels=batch).loss)
    save_tensors(folder / "expected.safetensors", answers)


def language_models() -> None:
    bytes_ = byte_vocabulary()
    ends = {"bos_token_id": 0, "eos_token_id": 0}
    small = {"vocab_size": len(bytes_), "n_embd": 8, "n_head": 2, "n_layer": 2, **ends}
    randomized(hf.GPT2LMHeadModel(hf.GPT2Config(n_positions=32, **small))).save_pretrained(
        DATA / "gpt2"
    )
    for name in ["gpt2", "llama"]:
        hf.GPT2Tokenizer(vocab=bytes_, merges=MERGES).save_pretrained(DATA / name)

    # As the first releases were saved: pickled, without a prefix, with masks, in two lists.
    folder = DATA / "gpt2_old"
    options = {"n_inner": 12, "activation_function": "relu", "n_positions": 32}
    config = hf.GPT2Config(scale_attn_by_inverse_layer_idx=True, **options, **small)
    config.save_pretrained(folder)
    state = randomized(hf.GPT2Model(config)).state_dict()
    torch.save(state | {"h.0.attn.bias": torch.ones(1, 1, 4, 4)}, folder / "pytorch_model.bin")
    write_json(folder / "vocab.json", bytes_)
    lines = ["#version: 0.2", *map(" ".join, MERGES)]
    (folder / "merges.txt").write_text("\n".join(lines) + "\n")

    small = {"hidden_size": 16, "intermediate_size": 12, "num_hidden_layers": 2}
    small |= {"num_attention_heads": 4, "max_position_embeddings": 600}
    config = hf.LlamaConfig(
        vocab_size=len(bytes_),
        num_key_value_heads=2,
        tie_word_embeddings=True,
        pad_token_id=0,
        rope_parameters={"rope_type": "linear", "factor": 2.0, "rope_theta": 100.0},
        **small,
        **ends,
    )
    randomized(hf.LlamaForCausalLM(config)).bfloat16().save_pretrained(DATA / "llama")

    pieces = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *"▁thera"]
    rope = {"rope_type": "llama3", "factor": 8.0, "rope_theta": 500.0}
    rope |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
    config = hf.LlamaConfig(
        vocab_size=len(vocabulary(pieces)),
        num_key_value_heads=1,
        head_dim=12,
        attention_bias=True,
        mlp_bias=True,
        rope_parameters=rope | {"original_max_position_embeddings": 40},
        **small | {"hidden_size": 8},
    )
    model = randomized(hf.LlamaForCausalLM(config)).half()
    model.generation_config.repetition_penalty = 1.5
    model.save_pretrained(DATA / "llama3", max_shard_size="10KB")
    hf.LlamaTokenizer(vocab=vocabulary(pieces), merges=MERGES).save_pretrained(DATA / "llama3")

    for name in ["gpt2", "gpt2_old", "llama", "llama3"]:
        language_model(name)


def encoder(name: str) -> None:
    folder = DATA / name
    model = hf.AutoModel.from_pretrained(folder)
    batch = hf.AutoTokenizer.from_pretrained(folder)(SENTENCES, padding=True, return_tensors="pt")
    ids, mask = batch["input_ids"], batch["attention_mask"]
    types, kept = torch.randint_like(ids, 0, 2), mask[..., None]

    def sums() -> Tensor:
        states: Tensor = model(ids, mask).last_hidden_state * kept
        return states.sum(1)

    states, typed = model(ids, mask).last_hidden_state, model(ids, mask, types)
    short = hf.AutoTokenizer.from_pretrained(folder)(
        SENTENCES[2:], truncation=True, max_length=6, return_tensors="pt"
    )
    answers = {
        "input": ids,
        "mask": mask,
        "types": types,
        "output": typed.last_hidden_state,
        "pooled": typed.pooler_output,
        "cls": states[:, 0],
        "max": states.masked_fill(kept == 0, -torch.inf).amax(1),
        "mean": sums() / kept.sum(1),
        "mean_sqrt_len_tokens": sums() / kept.sum(1).sqrt(),
        "unit": F.normalize(sums()),
        "truncated": F.normalize(model(**short).last_hidden_state.mean(1)),
    }
    answers |= fine_tune(model, lambda: F.normalize(sums()).prod(0).sum())
    save_tensors(folder / "expected.safetensors", answers)


def encoders() -> None:
    words = WORDS.split()
    small = {"hidden_size": 8, "intermediate_size": 12, "num_hidden_layers": 2}
    config = hf.BertConfig(
        vocab_size=len(words), num_attention_heads=2, max_position_embeddings=24, **small
    )
    folder = DATA / "bert"
    randomized(hf.BertModel(config)).save_pretrained(folder)
    tokenizer = hf.BertTokenizer(vocab={word: id for id, word in enumerate(words)})
    # As in published files, whose users are meant to override them.
    tokenizer.backend_tokenizer.enable_padding(length=20)
    tokenizer.backend_tokenizer.enable_truncation(5)
    tokenizer.save_pretrained(folder)
    modules = {"Transformer": "", "Pooling": "1_Pooling", "Normalize": "2_Normalize"}
    write_json(
        folder / "modules.json",
        [{"type": f"sentence_transformers.models.{k}", "path": v} for k, v in modules.items()],
    )
    write_json(folder / "1_Pooling/config.json", {"pooling_mode_mean_tokens": True})
    write_json(folder / "sentence_bert_config.json", {"max_seq_length": 16})

    # As the first releases were saved: with heads, TensorFlow's names and a list of words.
    folder = DATA / "bert_old"
    randomized(hf.BertForPreTraining(config)).save_pretrained(folder)
    state = load_file(folder / "model.safetensors")
    for new, old in [("Norm.weight", "Norm.gamma"), ("Norm.bias", "Norm.beta")]:
        state = {name.replace(new, old): x for name, x in state.items()}
    save_file(state, folder / "model.safetensors", {"format": "pt"})
    (folder / "vocab.txt").write_text("\n".join(words) + "\n")
    write_json(folder / "tokenizer_config.json", {"do_lower_case": False})

    for name in ["bert", "bert_old"]:
        encoder(name)


def pictures() -> list[Path]:
    """Files of each kind that users have, with an image that is smooth but has no symmetry."""
    folder, random = DATA / "images", np.random.default_rng(0)
    folder.mkdir()
    coarse = Image.fromarray(random.integers(0, 256, (5, 6, 4), dtype=np.uint8))
    rgba = Image.merge(
        "RGBA", [x.resize((45, 26), Image.Resampling.BICUBIC) for x in coarse.split()]
    )
    rgb = rgba.convert("RGB")
    for mode in ["1", "L", "LA", "P", "RGB", "RGBA"]:
        (rgba if "A" in mode else rgb).convert(mode).save(folder / f"mode_{mode.lower()}.png")
    Image.fromarray(random.integers(0, 256, (7, 3, 3), dtype=np.uint8)).save(folder / "small.png")
    for orientation in range(2, 9):
        exif = Image.Exif()
        exif[0x112], exif.endian = orientation, "<>"[orientation % 2]
        rgb.crop((0, 0, 9, 6)).save(folder / f"orientation_{orientation}.png", exif=exif)
    rgb.save(folder / "turned.jpg", exif=exif)
    rgb.save(folder / "progressive.jpg", progressive=True)
    for mode in ["CMYK", "L", "RGB"]:
        rgb.convert(mode).save(folder / f"mode_{mode.lower()}.jpg")
    return sorted(folder.iterdir())


def classifier(
    name: str, model: Any, logits: Callable[[Tensor], Tensor], prepare: Any, files: list[Path]
) -> None:
    images = {path.name: ImageOps.exif_transpose(Image.open(path)) for path in files}
    answers = {f"image.{file}": prepare(x.convert("RGB")) for file, x in images.items()}
    batch, labels = torch.randn(3, 3, 33, 33).half(), torch.tensor([0, 4, 2])
    model.eval()
    answers |= {"input": batch, "labels": labels, "output": logits(batch.float())}
    answers["probabilities"] = logits(answers["image.mode_rgb.png"][None]).softmax(1)[0]
    # Batch norms over a dozen values magnify the rounding errors of each step.
    model.double().train()
    tuned = fine_tune(model, lambda: F.cross_entropy(logits(batch.double()), labels))
    model.eval()
    tuned["tuned"] = logits(batch.double())
    answers |= {key: x.float() for key, x in tuned.items()}
    save_tensors(DATA / name / "expected.safetensors", answers)


def of_timm(name: str, config: dict[str, Any], files: list[Path]) -> None:
    folder = DATA / name
    write_json(folder / "config.json", config | {"num_classes": 5})
    model = timm.create_model(config["architecture"], num_classes=5, **config["model_args"])
    save_tensors(folder / "model.safetensors", randomized(model, 0.2).state_dict())
    model = timm.create_model(f"local-dir:{folder}", pretrained=True)
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    classifier(name, model, model, prepare, files)


def classifiers() -> None:
    files = pictures()
    few = [path for path in files if path.name in ["mode_rgb.png", "small.png"]]
    args = {"layers": [2, 1, 1, 1], "channels": [4, 4, 6, 8], "stem_width": 4}
    prepared = {"input_size": [3, 12, 12], "crop_pct": 0.9, "interpolation": "bicubic"}
    config = {"architecture": "resnet26t", "model_args": args, "pretrained_cfg": prepared}
    args |= {"cardinality": 2, "base_width": 32}
    of_timm("resnet_deep", config | {"label_names": list("abcde")}, files)

    args = {"layers": [1, 2, 1, 1], "channels": [2, 4, 4, 8]}
    prepared = {"input_size": [3, 10, 14], "crop_mode": "squash", "interpolation": "lanczos"}
    of_timm(
        "resnet", {"architecture": "resnet18", "model_args": args, "pretrained_cfg": prepared}, few
    )

    folder = DATA / "resnet_transformers"
    labelled = {"id2label": dict(enumerate("abcde")), "downsample_in_bottleneck": True}
    sizes = {"embedding_size": 4, "hidden_sizes": [8, 16, 16], "depths": [2, 1, 1]}
    model = randomized(hf.ResNetForImageClassification(hf.ResNetConfig(**labelled, **sizes)), 0.2)
    model.save_pretrained(folder)
    processor = hf.ConvNextImageProcessorPil(size={"shortest_edge": 12}, resample=2)
    processor.save_pretrained(folder)

    def prepare(image: Image.Image) -> Any:
        return processor(image, return_tensors="pt")["pixel_values"][0]

    classifier(folder.name, model, lambda x: model(x).logits, prepare, few)


def main() -> None:
    # The other recorders have their folders beside these.
    for pattern in ["bert", "bert_old", "gpt2*", "images", "llama*", "resnet*"]:
        for folder in DATA.glob(pattern):
            shutil.rmtree(folder)
    for record in [language_models, encoders, classifiers]:
        torch.manual_seed(0)
        record()
    for path in DATA.rglob("*.json"):
        write_json(path, json.loads(path.read_text()))


if __name__ == "__main__":
    main()
