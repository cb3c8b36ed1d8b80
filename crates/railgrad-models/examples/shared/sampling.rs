//! The flags with which `generate` and `chat` compute and choose their tokens.

use railgrad_models::GenerateOptions;

#[derive(clap::Args)]
pub struct Sampling {
    /// Draws each token, with its logits divided by this.
    #[arg(long)]
    temperature: Option<f64>,
    /// Draws each token from so many of the likeliest.
    #[arg(long)]
    top_k: Option<usize>,
    /// Draws each token from the likeliest that add up to this probability.
    #[arg(long)]
    top_p: Option<f64>,
    /// Draws each token from those that have at least this share of the likeliest's probability.
    #[arg(long)]
    min_p: Option<f64>,
    /// Makes the tokens that are in the text already less likely, if it is above 1.
    #[arg(long)]
    repetition_penalty: Option<f64>,
    /// Makes the draws repeatable.
    #[arg(long)]
    seed: Option<u64>,
    /// Ends the text before this one. It may be given several times.
    #[arg(long, allow_hyphen_values = true)]
    pub stop: Vec<String>,
    /// Holds the keys and values of earlier tokens in f16, which halves their memory.
    #[arg(long)]
    half_cache: bool,
}

impl Sampling {
    pub fn options(&self) -> GenerateOptions {
        let options = GenerateOptions::new().half_cache(self.half_cache);
        let options = self.temperature.into_iter().fold(options, GenerateOptions::temperature);
        let options = self.top_k.into_iter().fold(options, GenerateOptions::top_k);
        let options = self.top_p.into_iter().fold(options, GenerateOptions::top_p);
        let options = self.min_p.into_iter().fold(options, GenerateOptions::min_p);
        let options =
            self.repetition_penalty.into_iter().fold(options, GenerateOptions::repetition_penalty);
        let options = self.seed.into_iter().fold(options, GenerateOptions::seed);
        if self.stop.is_empty() { options } else { options.stop_strings(&self.stop) }
    }
}
