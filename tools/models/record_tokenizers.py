"""Records transformers' ids for the tiny models' tokenizers, with their files changed in many ways."""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import transformers as hf

TESTS = Path(__file__).parents[2] / "crates/railgrad-models/tests"
TEXT = "The train<x> é  <Y> a<s>the [MASK] left , the 's<|endoftext|>tra  1"
CONFIG, SETTINGS, SAVED = "config.json", "tokenizer_config.json", "tokenizer.json"
MAP, ADDED = "special_tokens_map.json", "added_tokens.json"
EXTRA, ADDITIONAL = "extra_special_tokens", "additional_special_tokens"

STRIPPING = {"content": "<x>", "lstrip": True, "rstrip": True}
DIGITS = {"type": "Sequence", "pretokenizers": [{"type": "Digits", "individual_digits": True}]}
PIECES = ["<s>", "<pad>", "</s>", "<unk>", "▁", "▁the", "tra", "in", "a", "e", "<mask>"]
UNIGRAM = {"type": "Unigram", "unk_id": 3, "vocab": [[piece, -1.0] for piece in PIECES]}

# For each file: an object is merged into it, a string replaces it, and None removes it.
CASES: list[tuple[str, dict[str, Any]]] = [
    *((name, {}) for name in ["bert", "bert_old", "gpt2", "gpt2_old", "llama3"]),
    ("bert", {ADDED: {"<x>": 19, "<Y>": 20}}),
    ("bert", {ADDED: {"<x>": 19}, SETTINGS: {"added_tokens_decoder": {}}}),
    ("bert", {ADDED: {"<x>": 19}, SETTINGS: {"tokenizer_class": "PreTrainedTokenizerFast"}}),
    ("bert", {SETTINGS: {"added_tokens_decoder": {"19": STRIPPING}}}),
    ("bert", {SETTINGS: {EXTRA: ["<Y>", "<x>"]}}),
    ("bert", {SETTINGS: {EXTRA: {"image_token": "<Y>"}, ADDITIONAL: ["<x>"]}}),
    ("bert", {SETTINGS: {EXTRA: ["<Y>"], ADDITIONAL: ["<x>"]}}),
    ("bert", {SETTINGS: {EXTRA: [], ADDITIONAL: ["<x>"], "image_token": "<Y>"}}),
    ("bert", {SETTINGS: {"do_lower_case": False, "strip_accents": True}}),
    ("bert", {SETTINGS: {"do_lower_case": False, "tokenizer_class": "TokenizersBackend"}}),
    ("bert", {SETTINGS: {"split_special_tokens": True}}),
    ("bert", {SETTINGS: {"cls_token": "<s>", "auto_map": {"AutoTokenizer": ["own.Own", None]}}}),
    ("bert", {SETTINGS: None, SAVED: {"normalizer": {"lowercase": False}}}),
    ("bert_old", {MAP: {"cls_token": "<s>", "sep_token": STRIPPING}}),
    ("bert_old", {MAP: {"cls_token": "<s>"}, SETTINGS: {"added_tokens_decoder": {}}}),
    ("bert_old", {MAP: {ADDITIONAL: ["<x>"]}}),
    ("bert_old", {MAP: {ADDITIONAL: ["<x>"]}, SETTINGS: {ADDITIONAL: ["<Y>"]}}),
    ("bert_old", {MAP: {ADDITIONAL: ["<x>"]}, ADDED: {"<x>": 19}}),
    ("bert_old", {MAP: {EXTRA: [STRIPPING]}, SETTINGS: {EXTRA: ["<Y>"]}}),
    ("bert_old", {SETTINGS: {ADDITIONAL: ["<x>"]}, ADDED: {"<x>": 19, "<Y>": 20}}),
    ("bert_old", {SETTINGS: {"clean_up_tokenization_spaces": True}, ADDED: {"'": 19, "s": 20}}),
    ("bert_old", {"merges.txt": "", CONFIG: {"tokenizer_class": "DistilBertTokenizerFast"}}),
    ("gpt2", {SETTINGS: {"add_prefix_space": True, "add_bos_token": True}}),
    ("gpt2", {SETTINGS: {"pad_token": STRIPPING | {"__type": "AddedToken"}}}),
    ("gpt2", {SAVED: {"pre_tokenizer": DIGITS, "normalizer": {"type": "Lowercase"}}}),
    ("gpt2", {SETTINGS: {"tokenizer_class": "LlamaTokenizerFast", "add_prefix_space": True}}),
    (
        "gpt2",
        {SETTINGS: {"tokenizer_class": None}, CONFIG: {"tokenizer_class": "RobertaTokenizer"}},
    ),
    ("gpt2_old", {SETTINGS: {"add_bos_token": True, "add_eos_token": True, "bos_token": "<s>"}}),
    ("gpt2_old", {SETTINGS: {"bos_token": None, "eos_token": None, "unk_token": None}}),
    ("gpt2_old", {CONFIG: {"tokenizer_class": "RobertaTokenizer"}, "vocab.txt": "stale\n"}),
    ("llama3", {SETTINGS: {"legacy": True}}),
    ("llama3", {SETTINGS: {"add_prefix_space": False, "add_bos_token": True}}),
    ("llama3", {SETTINGS: None}),
    ("llama3", {SETTINGS: {"legacy": True}, CONFIG: {"model_type": "mistral"}}),
    ("llama", {SETTINGS: {"tokenizer_class": "Qwen2Tokenizer", "add_prefix_space": True}}),
    (
        "bert",
        {
            SETTINGS: json.dumps({"tokenizer_class": "XLMRobertaTokenizer"}),
            SAVED: json.dumps({"added_tokens": [], "model": UNIGRAM}),
        },
    ),
]


def merged(old: Any, new: Any) -> Any:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return old | {key: merged(old.get(key), value) for key, value in new.items()}


def record(model: str, changes: dict[str, Any]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(TESTS / "data" / model, folder, dirs_exist_ok=True)
        for name, change in changes.items():
            path = Path(folder) / name
            if change is None:
                path.unlink()
            elif isinstance(change, str):
                path.write_text(change)
            else:
                old = json.loads(path.read_text()) if path.exists() else {}
                path.write_text(json.dumps(merged(old, change)))
        tokenizer = hf.AutoTokenizer.from_pretrained(folder)
    ids = tokenizer(TEXT)["input_ids"]
    decoded = tokenizer.decode(ids, skip_special_tokens=True)
    return {"model": model, "changes": changes, "ids": ids, "decoded": decoded}


def main() -> None:
    lines = ",\n".join(json.dumps(record(*case), ensure_ascii=False) for case in CASES)
    text = json.dumps(TEXT, ensure_ascii=False)
    (TESTS / "tokenizers.json").write_text(f'{{"text": {text}, "cases": [\n{lines}\n]}}\n')


if __name__ == "__main__":
    main()
