"""Saves tiny random Whispers and vision transformers with PyTorch's answers, and small recordings.

Run it after record_tiny.py, whose images it reads. It needs the programs `flac` and `lame`.
"""

import itertools
import json
import shutil
import subprocess
import tempfile
import wave
from collections.abc import Callable
from typing import Any

import numpy as np
import timm
import torch
import torch.nn.functional as F
import transformers as hf
from PIL import Image
from record_tiny import (
    DATA,
    MERGES,
    byte_vocabulary,
    fine_tune,
    randomized,
    save_tensors,
    write_json,
)
from torch import Tensor

VISION = ["vit", "vit_pooled", "dinov2", "dinov2_registers", "vit_timm", "dinov2_timm"]
FOLDERS = ["sounds", "whisper", *VISION]

SPECIAL = "startoftranscript en es translate transcribe nospeech notimestamps"

# transformers 5 renames these parts in memory, and saves them under the names on the right.
SAVED_NAMES = [
    ("vit.layers.", "vit.encoder.layer."),
    ("grad.layers.", "grad.encoder.layer."),
    ("attention.q_proj", "attention.attention.query"),
    ("attention.k_proj", "attention.attention.key"),
    ("attention.v_proj", "attention.attention.value"),
    ("attention.o_proj", "attention.output.dense"),
    ("mlp.down_proj", "mlp.weights_out"),
]
SAVED_NAMES_OF_VIT = [("mlp.fc1", "intermediate.dense"), ("mlp.fc2", "output.dense")]


def sounds() -> None:
    """A second of 440 Hz on the left and 1000 Hz on the right, at half of full scale."""
    folder = DATA / "sounds"
    folder.mkdir()
    times = np.arange(8000)[:, None] / 8000
    samples = np.round(16384 * np.sin(2 * np.pi * times * [440, 1000])).astype("<i2")
    with tempfile.TemporaryDirectory() as scratch:
        source = f"{scratch}/tones.wav"
        with wave.open(source, "wb") as file:
            file.setparams((2, 2, 8000, 0, "NONE", ""))
            file.writeframes(samples.tobytes())
        flac = ["flac", "-s", "--no-padding", "-b", "1024", source, "-o", f"{folder}/tones.flac"]
        tags = ["--add-id3v2", "--tt", "Tones"]
        lame = ["lame", "--quiet", "--resample", "8", "-V", "2", *tags, source]
        for command in [flac, [*lame, f"{folder}/tones.mp3"]]:
            subprocess.run(command, check=True)


def whisper() -> None:
    folder = DATA / "whisper"
    tokenizer = hf.WhisperTokenizer(vocab=byte_vocabulary(), merges=MERGES, language=None)
    names = [f"<|{name}|>" for name in SPECIAL.split()]
    tokenizer.add_special_tokens({"extra_special_tokens": names})
    tokenizer.set_prefix_tokens()
    ids = dict(zip(SPECIAL.split(), tokenizer.convert_tokens_to_ids(names)))
    extractor = hf.WhisperFeatureExtractor(feature_size=12, chunk_length=1, hop_length=320)
    hf.WhisperProcessor(extractor, tokenizer).save_pretrained(folder)

    tokens = {"bos_token_id": 0, "eos_token_id": 0, "pad_token_id": 0}
    tokens["decoder_start_token_id"] = ids["startoftranscript"]
    sizes = {"d_model": 8, "num_mel_bins": 12, "vocab_size": len(tokenizer)}
    sizes |= {"max_source_positions": 25, "max_target_positions": 24}
    sizes |= {"encoder_layers": 1, "encoder_attention_heads": 2, "encoder_ffn_dim": 12}
    sizes |= {"decoder_layers": 2, "decoder_attention_heads": 4, "decoder_ffn_dim": 6}
    config = hf.WhisperConfig(begin_suppress_tokens=None, **sizes, **tokens)
    letters = tokenizer.convert_tokens_to_ids(list("abcdefgh"))
    generation = hf.GenerationConfig(
        suppress_tokens=[id for id in range(1, len(tokenizer)) if id not in letters],
        begin_suppress_tokens=[0, letters[0]],
        forced_decoder_ids=[[1, None], [2, ids["transcribe"]]],
        is_multilingual=True,
        lang_to_id={f"<|{code}|>": ids[code] for code in ["en", "es"]},
        task_to_id={task: ids[task] for task in ["transcribe", "translate"]},
        no_timestamps_token_id=ids["notimestamps"],
        max_length=24,
        **tokens,
    )
    times = torch.arange(9000) / 16000
    clip = (torch.sin(9000 * times**2) * times + torch.randn(9000) * 0.01).half()
    heard = extractor(clip.float(), sampling_rate=16000, return_tensors="pt").input_features

    # Most random models repeat one token for ever. This takes the first whose texts tell more.
    for seed in itertools.count():
        torch.manual_seed(seed)
        model = randomized(hf.WhisperForConditionalGeneration(config), 0.7).half().float().eval()
        model.generation_config = generation
        english = model.generate(heard, language="en")[0]
        if not 3 < len(english) < 16 or len(english.unique()) < 3:
            continue
        detected = model.generate(heard)[0]
        if len(detected) < 16 and not detected.equal(english):
            break
    model.save_pretrained(folder)

    batch, texts = torch.randn(2, 12, 50), torch.randint(1, len(tokenizer), (2, 7))

    def logits() -> Any:
        return model(batch, decoder_input_ids=texts[:, :-1]).logits

    answers = {"clip": clip, "spectrogram": heard[0], "english": english, "detected": detected}
    answers |= {"input": batch, "ids": texts, "output": logits()}
    answers["encoded_text"] = torch.tensor(hf.AutoTokenizer.from_pretrained(folder).encode("the é"))
    answers |= fine_tune(model, lambda: F.cross_entropy(logits().transpose(1, 2), texts[:, 1:]))
    save_tensors(folder / "expected.safetensors", answers)


def as_saved(answers: dict[str, Tensor], is_vit: bool) -> dict[str, Tensor]:
    for old, new in SAVED_NAMES + SAVED_NAMES_OF_VIT * is_vit:
        answers = {name.replace(old, new): x for name, x in answers.items()}
    for name in [name for name in answers if "gate_proj" in name]:
        halves = [answers.pop(name), answers.pop(name.replace("gate_proj", "up_proj"))]
        answers[name.replace("gate_proj", "weights_in")] = torch.cat(halves)
    return answers


def vision_answers(
    model: Any, output: Callable[[Tensor], Tensor], pooled: Callable[[Tensor], Tensor], prepare: Any
) -> dict[str, Tensor]:
    """The batch has another grid of patches than the model, so its positions are interpolated."""
    model.eval()
    image = prepare(Image.open(DATA / "images/mode_rgb.png"))
    batch, labels = torch.randn(2, 3, 8, 20), torch.tensor([4, 1])
    answers = {"image": image, "embedding": pooled(image[None]), "logits": output(image[None])}
    answers |= {"input": batch, "labels": labels, "output": output(batch)}
    return answers | fine_tune(model, lambda: F.cross_entropy(output(batch), labels))


def of_transformers(name: str, model: Any, processor: Any) -> None:
    folder = DATA / name
    randomized(model).save_pretrained(folder)
    processor.save_pretrained(folder)
    is_vit = model.config.model_type == "vit"
    options = {"interpolate_pos_encoding": True} if is_vit else {}

    def output(images: Tensor) -> Any:
        result = model(images, **options)
        return result.logits if "logits" in result else result.last_hidden_state[:, 0]

    def pooled(images: Tensor) -> Any:
        result = model.base_model(images, **options)
        return result.get("pooler_output", result.last_hidden_state[:, 0])

    def prepare(image: Image.Image) -> Any:
        return processor(image, return_tensors="pt")["pixel_values"][0]

    answers = vision_answers(model, output, pooled, prepare)
    save_tensors(folder / "expected.safetensors", as_saved(answers, is_vit))


def of_timm(name: str, architecture: str, classes: int, labels: dict[str, Any]) -> None:
    folder = DATA / name
    args = {"embed_dim": 8, "depth": 2, "num_heads": 2, "patch_size": 4, "mlp_ratio": 1.5}
    args |= {"img_size": 12, "dynamic_img_size": True}
    prepared = {"input_size": [3, 12, 12], "fixed_input_size": True, "crop_pct": 0.9}
    config = {"architecture": architecture, "num_classes": classes, "model_args": args}
    write_json(folder / "config.json", config | labels | {"pretrained_cfg": prepared})
    model = timm.create_model(architecture, num_classes=classes, **args)
    save_tensors(folder / "model.safetensors", randomized(model).state_dict())
    model = timm.create_model(f"local-dir:{folder}", pretrained=True)
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))

    def pooled(images: Tensor) -> Any:
        return model.forward_head(model.forward_features(images), pre_logits=True)

    save_tensors(folder / "expected.safetensors", vision_answers(model, model, pooled, prepare))


def vision() -> None:
    small = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}
    small |= {"image_size": 12, "patch_size": 4}
    labels = {"id2label": dict(enumerate("abcde"))}
    square = {"height": 12, "width": 12}
    config = hf.ViTConfig(intermediate_size=6, **small, **labels)
    of_transformers("vit", hf.ViTForImageClassification(config), hf.ViTImageProcessorPil(size=12))
    config = hf.ViTConfig(intermediate_size=6, qkv_bias=False, pooler_output_size=5, **small)
    cropping = hf.DeiTImageProcessorPil(size={"height": 15, "width": 17}, crop_size=square)
    of_transformers("vit_pooled", hf.ViTModel(config), cropping)
    cropping = hf.BitImageProcessorPil(size={"shortest_edge": 19}, crop_size=16)
    of_transformers("dinov2", hf.Dinov2Model(hf.Dinov2Config(mlp_ratio=2, **small)), cropping)
    options = {"use_swiglu_ffn": True, "num_register_tokens": 2, "mlp_ratio": 2}
    config = hf.Dinov2WithRegistersConfig(**options, **small, **labels)
    model = hf.Dinov2WithRegistersForImageClassification(config)
    of_transformers("dinov2_registers", model, cropping)

    codes = [f"n{number}" for number in range(5)]
    described = {"label_names": codes, "label_descriptions": dict(zip(codes, "abcde"))}
    of_timm("vit_timm", "vit_tiny_patch16_224", 5, described)
    of_timm("dinov2_timm", "vit_small_patch14_reg4_dinov2", 0, {})


def main() -> None:
    for name in FOLDERS:
        shutil.rmtree(DATA / name, ignore_errors=True)
    for record in [sounds, whisper, vision]:
        torch.manual_seed(0)
        record()
    for name in FOLDERS:
        for path in (DATA / name).rglob("*.json"):
            write_json(path, json.loads(path.read_text()))


if __name__ == "__main__":
    main()
