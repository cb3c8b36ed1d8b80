//! The lattice against a sum over every path.

use super::{Ctc, Sample};
use crate::dtype::DType;
use crate::testing::{Rng, at_every_level, at_every_thread_count, values};

const CLASSES: usize = 3;

/// The probability of `target`, and of each class in each frame together with it.
fn by_paths(
    scores: &[[f64; CLASSES]],
    target: &[usize],
    blank: usize,
) -> (f64, Vec<[f64; CLASSES]>) {
    let mut total = 0.0;
    let mut joint = vec![[0.0; CLASSES]; scores.len()];
    let paths = CLASSES.pow(scores.len() as u32);
    for number in 0..paths {
        let class_in = |frame: usize| number / CLASSES.pow(frame as u32) % CLASSES;
        let frames = 0..scores.len();
        let mut spelled = Vec::from_iter(frames.clone().map(class_in));
        spelled.dedup();
        spelled.retain(|&class| class != blank);
        if spelled == target {
            let log: f64 = frames.clone().map(|frame| scores[frame][class_in(frame)]).sum();
            total += log.exp();
            frames.for_each(|frame| joint[frame][class_in(frame)] += log.exp());
        }
    }
    (total, joint)
}

fn random_loss(rng: &mut Rng, samples: usize, frames: usize, longest: usize) -> Ctc {
    let blank = rng.below(CLASSES);
    let sample = |_| Sample {
        frames: frames - rng.below(frames + 1).min(rng.below(frames + 1)),
        target: (0..rng.below(longest + 1)).map(|_| (blank + 1 + rng.below(2)) % CLASSES).collect(),
    };
    Ctc { samples: (0..samples).map(sample).collect(), blank, zero_infinity: true }
}

#[test]
fn losses_and_gradients_are_sums_over_all_paths() {
    at_every_level(|| {
        let mut rng = Rng::new(1);
        for frames in 0..7 {
            let ctc = random_loss(&mut rng, 6, frames, 4);
            let log_probs = rng.array(DType::F64, &[frames, 6, CLASSES], 3.0);
            let [losses, gradient] = ctc.losses_and_gradient(&log_probs).unwrap();
            let [losses, gradient, scores] = [&losses, &gradient, &log_probs].map(values::<f64>);
            assert_eq!(values::<f64>(&ctc.losses(&log_probs).unwrap()), losses);
            for (nth, sample) in ctc.samples.iter().enumerate() {
                let rows = |all: &[f64]| {
                    Vec::from_iter(
                        all.as_chunks::<CLASSES>().0.iter().skip(nth).step_by(6).copied(),
                    )
                };
                let (total, mut joint) =
                    by_paths(&rows(&scores)[..sample.frames], &sample.target, ctc.blank);
                let total = if total == 0.0 { 1.0 } else { total };
                joint.resize(frames, [0.0; CLASSES]);
                assert!((losses[nth] + total.ln()).abs() < 1e-12);
                for (got, joint) in rows(&gradient).as_flattened().iter().zip(joint.as_flattened())
                {
                    assert!((got + joint / total).abs() < 1e-12);
                }
            }
        }
    });
}

#[test]
fn long_targets_give_the_same_bits_on_any_threads_and_each_frame_one_class() {
    let mut rng = Rng::new(2);
    let mut ctc = random_loss(&mut rng, 9, 80, 37);
    ctc.samples.retain(Sample::can_align);
    let log_probs = rng.array(DType::F32, &[80, ctc.samples.len(), CLASSES], 30.0);
    let results = || ctc.losses_and_gradient(&log_probs).unwrap().each_ref().map(values::<f64>);
    at_every_thread_count(results);
    at_every_level(|| {
        for (row, slopes) in results()[1].chunks(CLASSES).enumerate() {
            let counts = row / ctc.samples.len() < ctc.samples[row % ctc.samples.len()].frames;
            assert!((slopes.iter().sum::<f64>() + f64::from(counts)).abs() < 1e-6);
        }
    });
}
