"""Writes a random Llama of 552 million weights as a GGUF file of 338 MB, without llama.cpp."""

import sys
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Kind

LAYERS, WIDTH, INNER, HEADS, SHARED_HEADS, VOCABULARY = 10, 2048, 5632, 16, 4, 49152


def blocks(rows: int, columns: int, kind: Kind, rng: np.random.Generator) -> np.ndarray:
    """Random blocks of Q4_0 or Q6_K, whose weights are a few hundredths."""
    length, size = gguf.GGML_QUANT_SIZES[kind]
    data = rng.integers(0, 256, (rows, columns // length, size), dtype=np.uint8)
    place, scale = (slice(0, 2), 4e-3) if kind == Kind.Q4_0 else (slice(-2, None), 2e-5)
    data[..., place] = np.array([scale], np.float16).view(np.uint8)
    return data.reshape(rows, -1)


def add_tokenizer(writer: gguf.GGUFWriter) -> None:
    """The 256 bytes, and as many pairs of them as fill the vocabulary."""
    shown = [*range(33, 127), *range(161, 173), *range(174, 256)]
    singles = [chr(code) for code in [*shown, *range(256, 512 - len(shown))]]
    pairs = [(a, b) for a in singles for b in singles][: VOCABULARY - len(singles)]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(singles + [a + b for a, b in pairs])
    writer.add_token_merges([f"{a} {b}" for a, b in pairs])


def write(path: Path) -> None:
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(LAYERS)
    writer.add_context_length(8192)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(INNER)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(SHARED_HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    add_tokenizer(writer)

    rng = np.random.default_rng(0)
    keys = WIDTH // HEADS * SHARED_HEADS
    rows = {"attn_q": WIDTH, "attn_k": keys, "attn_v": keys, "attn_output": WIDTH}
    rows |= {"ffn_gate": INNER, "ffn_up": INNER, "ffn_down": WIDTH}
    table = blocks(VOCABULARY, WIDTH, Kind.Q6_K, rng)
    writer.add_tensor("token_embd.weight", table, raw_dtype=Kind.Q6_K)
    writer.add_tensor("output_norm.weight", np.ones(WIDTH, np.float32))
    for layer in range(LAYERS):
        for name in ["attn_norm", "ffn_norm"]:
            writer.add_tensor(f"blk.{layer}.{name}.weight", np.ones(WIDTH, np.float32))
        for name, count in rows.items():
            matrix = blocks(count, INNER if name == "ffn_down" else WIDTH, Kind.Q4_0, rng)
            writer.add_tensor(f"blk.{layer}.{name}.weight", matrix, raw_dtype=Kind.Q4_0)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    write(Path(sys.argv[1]))
