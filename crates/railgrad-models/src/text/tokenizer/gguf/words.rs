//! How each family of byte-level vocabularies splits a text into words, by `tokenizer.ggml.pre`.

use crate::pretrained::config::Config;
use crate::text::tokenizer::parts::QWEN2_WORDS;
use railgrad::Result;

#[derive(Clone, Copy)]
pub(super) struct Words {
    /// Each splits further what those before it leave.
    pub patterns: &'static [&'static str],
    /// Whether a word that is a token is not merged from its bytes.
    pub are_looked_up: bool,
    /// Whether a text gets a BOS where the file is silent on that.
    pub adds_bos: bool,
}

const GPT2: &str = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";

const LLAMA3: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";

const TEKKEN: &str = r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+";

const GPT4O: &str = r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+";

const DIGIT: &str = r"\p{N}";

/// Chinese, Korean and the scripts between U+0800 and those.
const EAST_ASIAN: &str = r"[\x{4E00}-\x{9FA5}\x{800}-\x{4E00}\x{AC00}-\x{D7FF}]+";

const fn merged(patterns: &'static [&'static str]) -> Words {
    Words { patterns, are_looked_up: false, adds_bos: false }
}

const fn looked_up(patterns: &'static [&'static str]) -> Words {
    Words { patterns, are_looked_up: true, adds_bos: true }
}

/// The names of each are apart by spaces.
const FAMILIES: [(&str, Words); 9] = [
    ("llama-bpe llama3 llama-v3 falcon3", looked_up(&[LLAMA3])),
    ("qwen2 deepseek-r1-qwen stablelm2 megrez", merged(&[QWEN2_WORDS])),
    ("smollm starcoder refact command-r exaone minerva-7b", merged(&[DIGIT, GPT2])),
    ("tekken pixtral", looked_up(&[TEKKEN])),
    ("gpt-2 mpt olmo", merged(&[GPT2])),
    ("gpt-4o", merged(&[GPT4O])),
    ("dbrx smaug-bpe", merged(&[LLAMA3])),
    ("deepseek-coder", merged(&[r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", EAST_ASIAN, DIGIT])),
    ("default", merged(&[r"[\p{P}$+<=>^~|]+", GPT2, r"\p{N}+", "[0-9]{3}"])),
];

impl Words {
    /// Those that the `settings` under `tokenizer.ggml` name.
    pub fn read(settings: &mut Config) -> Result<Self> {
        let rows = FAMILIES.iter();
        let named =
            rows.flat_map(|&(names, words)| names.split(' ').map(move |name| (name, words)));
        let words = settings.choice("pre", "default", &Vec::from_iter(named));
        words.map_err(|error| error.context("the pre-tokenizer is unknown"))
    }
}
