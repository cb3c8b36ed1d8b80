//! The log-mel spectrogram that Whisper hears.

use crate::pretrained::config::Config;
use railgrad::fft::StftOptions;
use railgrad::{Result, Tensor};

/// Where Slaney's mel scale turns from linear to logarithmic, in hertz and in mels.
const KNEE_HERTZ: f64 = 1000.0;
const KNEE_MELS: f64 = 15.0;

/// The top of the highest filter, at any sample rate.
const TOP_HERTZ: f64 = 8000.0;

/// The decades of power that are kept below the loudest.
const DECADES: f64 = 8.0;

/// The longest window and the longest frame that a config may ask for.
const MAX_SAMPLES: usize = 1 << 24;
const MAX_FRAME: usize = 1 << 14;

#[derive(Clone, Debug)]
pub(crate) struct LogMel {
    pub rate: u32,
    /// The samples that the network hears at once.
    pub window_len: usize,
    frame_len: usize,
    hop: usize,
    /// `[bins, frequencies]`
    filters: Tensor,
}

/// Triangles that are evenly spaced in mels, each of unit area.
fn filters(bins: usize, frame_len: usize, rate: usize) -> Result<Tensor> {
    let mels_per_e_fold = 27.0 / 6.4_f64.ln();
    let top = KNEE_MELS + mels_per_e_fold * (TOP_HERTZ / KNEE_HERTZ).ln();
    let corner = |nth: usize| match top * nth as f64 / (bins + 1) as f64 {
        mels @ ..KNEE_MELS => KNEE_HERTZ * mels / KNEE_MELS,
        mels => KNEE_HERTZ * ((mels - KNEE_MELS) / mels_per_e_fold).exp(),
    };
    let steps = frame_len / 2;
    let triangle = |bin: usize| {
        let [low, peak, high] = [bin, bin + 1, bin + 2].map(corner);
        (0..=steps).map(move |step| {
            let hertz = (rate / 2 * step) as f64 / steps as f64;
            let height = ((hertz - low) / (peak - low)).min((high - hertz) / (high - peak));
            (height.max(0.0) * 2.0 / (high - low)) as f32
        })
    };
    Tensor::from_data((0..bins).flat_map(triangle).collect::<Vec<_>>(), [bins, steps + 1])
}

impl LogMel {
    /// From `preprocessor_config.json`, for a network that takes so many `bins` and `frames`.
    pub fn new(mut config: Config, [bins, frames]: [usize; 2]) -> Result<Self> {
        config.only("feature_extractor_type", "WhisperFeatureExtractor")?;
        config.only("padding_side", "right")?;
        config.only("padding_value", 0)?;
        config.refuse("dither")?;
        let rate = config.size("sampling_rate", 16000)?;
        let window_len = config.size("chunk_length", 30)?.saturating_mul(rate);
        let frame_len = config.size("n_fft", 400)?;
        let hop = config.size("hop_length", 160)?;
        let made = [config.size("feature_size", 80)?, window_len / hop];
        config.check(
            made == [bins, frames],
            format_args!("it makes {made:?} bins and frames, but the model takes {bins}, {frames}"),
        )?;
        let fits = window_len <= MAX_SAMPLES && (2..window_len.min(MAX_FRAME)).contains(&frame_len);
        config.check(fits, "`n_fft` or `chunk_length` is out of range")?;
        // Python computes the first three anew.
        config.skip("mel_filters n_samples nb_max_frames processor_class return_attention_mask");
        config.warn_of_the_rest();
        let filters = filters(bins, frame_len, rate)?;
        Ok(Self { rate: rate as u32, window_len, frame_len, hop, filters })
    }

    /// `[bins, frames]` for at most a window of `samples`, which silence fills up.
    pub fn apply(&self, samples: &[f32]) -> Result<Tensor> {
        let mut padded = samples.to_vec();
        padded.resize(self.window_len, 0.0);
        let hann = Tensor::hann_window(self.frame_len);
        let options = StftOptions::new().hop_length(self.hop).window(&hann);
        let spectra =
            Tensor::from_data(padded, [self.window_len])?.stft_with(self.frame_len, options);
        let spectra = spectra.narrow(1, 0, self.window_len / self.hop);
        let powers = spectra.real().square() + spectra.imag().square();
        let levels = self.filters.matmul(&powers).clamp_min(1e-10).log10();
        let floor = levels.max().item::<f64>() - DECADES;
        Ok((levels.clamp_min(floor) + 4.0) / 4.0)
    }
}
