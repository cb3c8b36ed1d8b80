//! One training step each of whole programs, written as a user would: the `model/` workloads.

mod audio;
mod control;
mod data;
mod formulas;
mod generative;
mod graphs;
mod lora;
mod parts;
mod science;
mod sequences;
mod tables;
mod vision;

pub use data::repeat_exactly;

use railgrad::Tensor;

/// One step, which gives its loss.
pub type Step = Box<dyn FnMut() -> Tensor>;

/// A name, and what builds the model and its data.
pub type Model = (&'static str, fn() -> Step);

pub const MODELS: &[Model] = &[
    ("model/dqn", control::dqn),
    ("model/ppo", control::ppo),
    ("model/lstm_lm", sequences::lstm_lm),
    ("model/lstm_small", sequences::lstm_small),
    ("model/gru_lm", sequences::gru_lm),
    ("model/bilstm_tagger", sequences::bilstm_tagger),
    ("model/seq2seq", sequences::seq2seq),
    ("model/unet", generative::unet),
    ("model/dcgan", generative::dcgan),
    ("model/mobilenet", vision::mobilenet),
    ("model/resnet18", vision::resnet18),
    ("model/vit", vision::vit),
    ("model/lora", lora::lora),
    ("model/gcn", graphs::gcn),
    ("model/gcn_spmm", graphs::gcn_spmm),
    ("model/gat", graphs::gat),
    ("model/recsys", tables::recsys),
    ("model/recsys_dense", tables::recsys_dense),
    ("model/pinn", science::pinn),
    ("model/pinn_lbfgs", science::pinn_lbfgs),
    ("model/keyword_spotter", audio::keyword_spotter),
    ("model/stft_loss", audio::stft_loss),
    ("model/heat_inverse", formulas::heat_inverse),
    ("model/gray_scott", formulas::gray_scott),
    ("model/snake", formulas::snake),
    ("model/black_scholes", formulas::black_scholes),
];
