"""Saves tiny decoders of Llama's family, with transformers' answers and chat prompts, for the tests."""

import json
import shutil
from typing import Any

import torch
import transformers as hf
from record_tiny import (
    DATA,
    MERGES,
    byte_vocabulary,
    language_model,
    randomized,
    vocabulary,
    write_json,
)

REASONING = """\
{%- if tools is iterable %}{{ tools | tojson }}{{ tools | tojson(indent=2, sort_keys=true) }}{% endif %}
{%- for message in messages %}
    {%- set text = message.content %}
    {%- if message.role == 'assistant' and '</think>' in text %}
        {%- set text = text.split('</think>')[-1].lstrip('\\n') %}
    {%- endif %}
    {{- '<|im_start|>' + message.role + '\\n' + text + '<|im_end|>\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- '<|im_start|>assistant\\n' }}
    {%- if enable_thinking is false %}{{ '<think>\\n\\n</think>\\n\\n' }}{% endif %}
{%- endif %}
"""

BRACKETS = """\
{{ bos_token }}{% for message in messages %}
  {% if message.role == 'system' %}{% continue %}{% endif %}
  {% if message.role == 'user' %}
[INST] {{ message.content | trim }} [/INST]
  {%- else %}
    {% generation %}{{ message.content + eos_token }}{% endgeneration %}
  {% endif %}
{% endfor %}
"""

PARAGRAPHS = """\
{{ bos_token }}{% for message in messages -%}
<start_of_turn>{{ message.role | capitalize }}
{{ message.content | tojson(ensure_ascii=loop.first) }} {{ message.content.strip() }}<end_of_turn>
{% endfor %}<start_of_turn>Model
"""

TOOLS = [{"name": "é<&>", "parameters": {"a": [], "b": [1, 2.5, None, True]}}]
CONVERSATIONS: list[tuple[list[tuple[str, str]], dict[str, Any]]] = [
    ([("user", "the tram é")], {}),
    ([("system", " Be brief.\n"), ("user", 'Is a[0] < "b" > 🚂?\n\n<table> <|')], {}),
    ([("user", "end"), ("assistant", " the\ttrain "), ("user", "")], {"enable_thinking": False}),
    ([("user", "a"), ("assistant", "<think>\nb\n</think>\n\nc"), ("user", "d")], {"tools": TOOLS}),
]


def byte_tokenizer() -> Any:
    tokenizer = hf.Qwen2Tokenizer(vocab=byte_vocabulary(), merges=MERGES)
    tokenizer.add_tokens(["<|im_start|>", "<|im_end|>"], special_tokens=True)
    tokenizer.add_tokens(["<think>", "</think>", "<tool_call>"])
    tokenizer.chat_template = REASONING
    return tokenizer


def pieces(*special: str) -> dict[str, int]:
    return vocabulary([*special, *(f"<0x{byte:02X}>" for byte in range(256)), *"▁thera"])


def mistral_tokenizer() -> Any:
    tokenizer = hf.LlamaTokenizer(vocab=pieces("<unk>", "<s>", "</s>"), merges=MERGES)
    tokenizer.add_tokens(["[INST]", "[/INST]"], special_tokens=True)
    tokenizer.chat_template = BRACKETS
    return tokenizer


def gemma_tokenizer() -> Any:
    tokens = pieces("<pad>", "<eos>", "<bos>", "<unk>", "<mask>", "\n\n", "<table>")
    tokenizer = hf.GemmaTokenizer(vocab=tokens, merges=MERGES)
    tokenizer.add_tokens(["<start_of_turn>", "<end_of_turn>"], special_tokens=True)
    tokenizer.add_tokens(["\n\n", "<table>"])
    tokenizer.chat_template = PARAGRAPHS
    return tokenizer


def record(name: str, kind: str, tokenizer: Any, **settings: Any) -> None:
    folder = DATA / name
    shutil.rmtree(folder, ignore_errors=True)
    torch.manual_seed(0)
    config = hf.AutoConfig.for_model(
        kind,
        vocab_size=len(tokenizer),
        hidden_size=8,
        intermediate_size=12,
        num_hidden_layers=2,
        num_attention_heads=2,
        num_key_value_heads=1,
        max_position_embeddings=600,
        tie_word_embeddings=True,
        **settings,
    )
    randomized(hf.AutoModelForCausalLM.from_config(config)).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    language_model(name)
    tokenizer = hf.AutoTokenizer.from_pretrained(folder)
    chats = []
    for turns, variables in CONVERSATIONS:
        messages = [{"role": role, "content": content} for role, content in turns]
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, **variables)
        chats.append({"messages": turns, "variables": variables, "ids": prompt["input_ids"]})
    write_json(folder / "expected_chats.json", chats)
    for path in folder.glob("*.json"):
        write_json(path, json.loads(path.read_text()))


def main() -> None:
    record("mistral", "mistral", mistral_tokenizer(), sliding_window=4)
    later = {"use_sliding_window": True, "sliding_window": 3, "max_window_layers": 1}
    record("qwen2", "qwen2", byte_tokenizer(), **later)
    record("qwen3", "qwen3", byte_tokenizer(), head_dim=6, attention_bias=True)
    ropes = {
        "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 500.0},
        "sliding_attention": {"rope_type": "default", "rope_theta": 20.0},
    }
    record(
        "gemma3",
        "gemma3_text",
        gemma_tokenizer(),
        head_dim=6,
        query_pre_attn_scalar=3,
        final_logit_softcapping=4.0,
        sliding_window=4,
        layer_types=["sliding_attention", "full_attention"],
        rope_parameters=ropes,
    )


if __name__ == "__main__":
    main()
