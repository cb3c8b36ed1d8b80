//! The option `--quantize`.

use clap::{Args, ValueEnum};
use railgrad::nn::Module;
use railgrad::quant::Format;

#[derive(Args)]
pub struct Quantizing {
    /// Rounds the weights to 8 or 4 bits after loading them, for speed and memory.
    #[arg(long, value_name = "FORMAT", ignore_case = true)]
    quantize: Option<Bits>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Bits {
    #[value(name = "q8_0")]
    Eight,
    #[value(name = "q4_0")]
    Four,
}

impl Quantizing {
    pub fn apply(&self, model: &mut (impl Module + ?Sized)) -> railgrad::Result<()> {
        match self.quantize {
            Some(Bits::Eight) => model.quantize(Format::Q8_0),
            Some(Bits::Four) => model.quantize(Format::Q4_0),
            None => Ok(()),
        }
    }
}
