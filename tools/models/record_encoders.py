"""Saves a tiny random model of each member of BERT's family, with transformers' answers."""

import json
import shutil
import string
from typing import Any

import torch
import transformers as hf
from record_tiny import DATA, SENTENCES, fine_tune, randomized, save_tensors, write_json
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from torch import Tensor, nn

ENCODERS = DATA.parent / "encoders"

# The tests repeat these.
QUESTION = "Who left?"
AWKWARD = "Zoë left 東京 🚂 at\r\nthe cafe\u0301 ,  last night"
PLAIN = "Zoë left the last train at night, and the café closed."
TRUNCATED = [9, 14, 21]

TAGS = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]
LETTERS = string.ascii_lowercase + "ZWTëé東"
SPECIALS = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]


def word_pieces(specials: list[str]) -> dict[str, int]:
    pieces = [*specials, *LETTERS, *(f"##{letter}" for letter in LETTERS), *",.?", "the", "left"]
    return {piece: id for id, piece in enumerate(pieces)}


def unigrams(specials: list[str]) -> list[tuple[str, float]]:
    pieces = [*specials, "▁", *LETTERS, *(f"▁{letter}" for letter in LETTERS), *",.?", "▁the"]
    return [(piece, -1.0) for piece in pieces]


def byte_pairs() -> Any:
    kept = [*range(33, 127), *range(161, 173), *range(174, 256)]
    merges = [("Ġ", letter) for letter in string.ascii_lowercase]
    pieces = [*SPECIALS, *map(chr, kept + list(range(256, 512 - len(kept)))), *map("".join, merges)]
    return hf.RobertaTokenizer(vocab={piece: id for id, piece in enumerate(pieces)}, merges=merges)


def tokenizers() -> dict[str, Any]:
    of_bert = word_pieces(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"])
    of_camembert = ["<s>NOTUSED", "<pad>", "</s>NOTUSED", "<unk>NOTUSED", "<unk>", "<s>", "</s>"]
    return {
        "bert": hf.BertTokenizer(vocab=of_bert),
        "camembert": hf.CamembertTokenizer(vocab=unigrams([*of_camembert, "<mask>"])),
        "distilbert": hf.DistilBertTokenizer(vocab=of_bert, do_lower_case=False),
        "mpnet": hf.MPNetTokenizer(vocab=word_pieces([*SPECIALS, "[UNK]"])),
        "roberta": byte_pairs(),
        "xlm-roberta": hf.XLMRobertaTokenizer(vocab=unigrams(SPECIALS)),
    }


def config_of(family: str, vocabulary: int, labels: list[str]) -> Any:
    sizes = {"hidden_size": 8, "num_attention_heads": 2, "num_hidden_layers": 2}
    sizes["hidden_dim" if family == "distilbert" else "intermediate_size"] = 12
    return hf.AutoConfig.for_model(
        family,
        vocab_size=vocabulary,
        max_position_embeddings=112,
        id2label=dict(enumerate(labels)),
        **sizes,
    )


def in_bytes(text: str, span: tuple[int, int]) -> list[int]:
    return [len(text[:end].encode()) for end in span]


def encodings(tokenizer: Any) -> dict[str, Any]:
    pair = tokenizer(QUESTION, AWKWARD, return_offsets_mapping=True)
    spans = zip(pair.sequence_ids(), pair["offset_mapping"])
    cut = [tokenizer(QUESTION, AWKWARD, truncation=True, max_length=most) for most in TRUNCATED]
    return {
        "ids": pair["input_ids"],
        "types": pair.get("token_type_ids", [0] * len(pair["input_ids"])),
        "offsets": [in_bytes(AWKWARD if text else QUESTION, span) for text, span in spans],
        "texts": pair.sequence_ids(),
        "words": pair.word_ids(),
        "truncated": [encoding["input_ids"] for encoding in cut],
    }


def entities(model: Any, tokenizer: Any) -> list[Any]:
    tag = hf.pipeline("token-classification", model, tokenizer=tokenizer, device="cpu")
    return [
        [it["entity_group"], in_bytes(PLAIN, (it["start"], it["end"])), float(it["score"])]
        for it in tag(PLAIN, aggregation_strategy="first")
    ]


def best_span(model: Any, tokenizer: Any) -> list[int]:
    pair = tokenizer(QUESTION, PLAIN, return_offsets_mapping=True, return_tensors="pt")
    offsets = pair.pop("offset_mapping")[0].tolist()
    output = model(**pair)
    sums = output.start_logits[0, :, None] + output.end_logits[0]
    context = [token for token, text in enumerate(pair.sequence_ids()) if text == 1]
    _, start, end = max((sums[i, j].item(), i, j) for i in context for j in context if i <= j)
    return in_bytes(PLAIN, (offsets[start][0], offsets[end][1]))


def member(family: str, tokenizer: Any) -> dict[str, Any]:
    """Saves it with a head for sequences. The other heads' weights go among its answers."""
    folder = ENCODERS / family
    tokenizer.save_pretrained(folder)
    tokenizer = hf.AutoTokenizer.from_pretrained(folder)
    config = config_of(family, len(tokenizer), list("abc"))
    model = randomized(hf.AutoModelForSequenceClassification.from_config(config)).eval()
    model.save_pretrained(folder)

    # The long text reaches all of MPNet's buckets.
    texts = [QUESTION, PLAIN], [AWKWARD, PLAIN + PLAIN]
    batch = tokenizer(*texts, padding=True, truncation=True, max_length=100, return_tensors="pt")
    answers: dict[str, Tensor] = dict(batch)
    answers["states"] = model.base_model(**batch).last_hidden_state
    answers["sequences"] = model(**batch).logits
    answers["pair"] = model(**tokenizer(QUESTION, AWKWARD, return_tensors="pt")).logits
    answers["texts"] = model(**tokenizer(SENTENCES, padding=True, return_tensors="pt")).logits

    def with_head(name: str, kind: Any, labels: list[str]) -> Any:
        other = randomized(kind.from_config(config_of(family, len(tokenizer), labels))).eval()
        other.base_model.load_state_dict(model.base_model.state_dict(), strict=False)
        for key, x in other.state_dict().items():
            if not key.startswith(other.base_model_prefix):
                answers[f"{name}.{key}"] = x
        return other

    tagger = with_head("tokens", hf.AutoModelForTokenClassification, TAGS)
    # Centred on the states, it gives the tokens many different labels.
    tagger.classifier.bias.data = -tagger.classifier.weight.data @ answers["states"][1].mean(0)
    answers["tokens.classifier.bias"] = tagger.classifier.bias
    answers["tokens"] = tagger(**batch).logits
    reader = with_head("spans", hf.AutoModelForQuestionAnswering, ["start", "end"])
    spans = reader(**batch)
    answers["spans"] = torch.stack([spans.start_logits, spans.end_logits], 2)
    recorded = {"entities": entities(tagger, tokenizer), "answer": best_span(reader, tokenizer)}
    answers |= fine_tune(model, lambda: model(**batch, labels=torch.tensor([2, 0])).loss)
    save_tensors(folder / "expected.safetensors", answers)
    return recorded | encodings(tokenizer)


def sentence_encoder() -> None:
    """With each of sentence-transformers' settings that bear on an embedding."""
    folder = ENCODERS / "sentences"
    modes = ("lasttoken", "cls", "weightedmean", "mean")
    steps = [
        modules.Transformer(str(ENCODERS / "mpnet")),
        modules.Pooling(8, modes, include_prompt=False),
        modules.Dense(32, 6),
        modules.Normalize(),
        modules.Dense(6, 5, bias=False, activation_function=nn.Identity()),
    ]
    prompts = {"query": "the question ", "document": "a "}
    model = SentenceTransformer(
        modules=steps, prompts=prompts, default_prompt_name="document", truncate_dim=4, device="cpu"
    )
    model.save(str(folder), create_model_card=False)
    model = SentenceTransformer(str(folder), device="cpu")
    answers = {
        name: model.encode(SENTENCES, prompt_name=name, convert_to_tensor=True) for name in prompts
    }
    save_tensors(folder / "expected.safetensors", answers)


def main() -> None:
    shutil.rmtree(ENCODERS, ignore_errors=True)
    torch.manual_seed(0)
    recorded = {family: member(family, tokenizer) for family, tokenizer in tokenizers().items()}
    write_json(ENCODERS / "expected.json", recorded)
    sentence_encoder()
    for path in ENCODERS.rglob("*.json"):
        write_json(path, json.loads(path.read_text()))


if __name__ == "__main__":
    main()
