//! Checkpoints: exact resumption, damage, mismatches and old files.

use crate::modules::same_state;
use crate::support::panic_of;
use railgrad::data::DataLoader;
use railgrad::nn::{BatchNorm, Dropout, Linear, Sequential};
use railgrad::optim::{Adam, AdamW, ParamGroup, RmsProp, Schedule, Sgd};
use railgrad::prelude::*;
use railgrad::{Checkpoint, ErrorKind, Generator, StateDict, io, manual_seed};
use std::fs;
use std::ops::Range;

const VERSION_1: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/tests/behaviour/data/checkpoint_v1.safetensors");

fn start(hidden: usize) -> (Sequential, AdamW) {
    let model = Sequential::new().then(Linear::new(2, hidden).without_bias());
    let model = model.then(BatchNorm::new(hidden)).then(Dropout::new(0.25));
    let optimizer = AdamW::new(model.parameters(), 0.1).schedule(Schedule::one_cycle(12));
    (model, optimizer)
}

fn train(model: &Sequential, optimizer: &mut AdamW, epochs: Range<usize>) {
    let samples = Tensor::arange(0, 24, 1).reshape([12, 2]).sin();
    let loader = DataLoader::new(samples).batch_size(4).shuffle(true).prefetch(1);
    for x in epochs.flat_map(|_| &loader) {
        model.forward(&x).mse_loss(&x.flip(1)).backward(None);
        optimizer.step();
        optimizer.zero_grad();
    }
}

#[test]
fn a_run_resumed_after_any_epoch_ends_bit_for_bit_the_same() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("run.ckpt");
    for stop in 0..4 {
        let (model, mut optimizer) = start(2);
        train(&model, &mut optimizer, 0..stop);
        let checkpoint = Checkpoint::capture(&model, &optimizer);
        train(&model, &mut optimizer, stop..4);
        checkpoint.save(&path).unwrap();

        let (mut resumed, mut its_optimizer) = start(2);
        Checkpoint::load(&path).unwrap().restore(&mut resumed, &mut its_optimizer).unwrap();
        train(&resumed, &mut its_optimizer, stop..4);
        assert!(same_state(&model.state_dict(), &resumed.state_dict()));
        assert!(same_state(&optimizer.state_dict(), &its_optimizer.state_dict()));
    }
}

#[test]
fn a_version_1_file_still_resumes() {
    manual_seed(0);
    let (model, mut optimizer) = start(2);
    train(&model, &mut optimizer, 0..4);

    let (checkpoint, (mut resumed, mut optimizer)) =
        (Checkpoint::load(VERSION_1).unwrap(), start(2));
    checkpoint.restore(&mut resumed, &mut optimizer).unwrap();
    assert_eq!((checkpoint.metadata("époque"), optimizer.steps()), (Some("2"), 6));
    train(&resumed, &mut optimizer, 2..4);
    // The file may have been written at another SIMD level.
    let close = railgrad::CloseOptions::new().rtol(1e-4).atol(1e-5);
    for (key, value) in resumed.state_dict() {
        value.assert_close_with(&model.state_dict()[&key], close);
    }
}

/// A model of two dtypes, and an optimizer of two groups whose settings are all unlike the files'.
fn blank(optimizer: &str) -> (Sequential, Box<dyn Optimizer>) {
    let mut last = Linear::new(2, 1);
    last.to_dtype(DType::BF16);
    let model = Sequential::new().then(Linear::new(1, 2)).then_fn(|x| x.to_dtype(DType::BF16));
    let (first, group) = (model.parameters(), ParamGroup::new(last.parameters()));
    let optimizer: Box<dyn Optimizer> = match optimizer {
        "sgd" => Box::new(Sgd::new(first, 1.0).group(group)),
        "adam" => Box::new(Adam::new(first, 1.0).group(group)),
        _ => Box::new(RmsProp::new(first, 1.0).group(group)),
    };
    (model.then(last), optimizer)
}

/// The files are never written again. They hold every setting and every kind of state between them.
#[test]
fn every_tensor_of_each_version_1_file_is_restored_exactly() {
    let (model, optimizer) = start(2);
    let others = ["sgd", "adam", "rmsprop"]
        .map(|name| (VERSION_1.replace("_v1.", &format!("_v1_{name}.")), blank(name)));
    let first = (VERSION_1.to_owned(), (model, Box::new(optimizer) as Box<dyn Optimizer>));
    for (path, (mut model, mut optimizer)) in others.into_iter().chain([first]) {
        Checkpoint::load(&path).unwrap().restore(&mut model, &mut optimizer).unwrap();
        let generator = Tensor::from(Generator::current().state().map(u64::cast_signed));
        let mut restored = io::StateDict::from([("generator".into(), generator)]);
        for (part, state) in [("model", model.state_dict()), ("optimizer", optimizer.state_dict())]
        {
            restored.extend(state.into_iter().map(|(key, value)| (format!("{part}.{key}"), value)));
        }
        let stored = io::load(&path).unwrap();
        assert!(same_state(&restored, &stored), "{path}");
        assert!(restored.values().map(Tensor::dtype).eq(stored.values().map(Tensor::dtype)));
    }
}

#[test]
fn a_file_cut_anywhere_or_with_any_bit_flipped_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let (path, model) = (folder.path().join("run"), Linear::new(1, 1).without_bias());
    let checkpoint = Checkpoint::capture(&model, &Sgd::new(model.parameters(), 0.1));
    checkpoint.with_metadata("note", "a\n\u{1b}").save(&path).unwrap();
    let whole = fs::read(&path).unwrap();
    let loads = |bytes: &[u8]| {
        fs::remove_file(&path).and_then(|()| fs::write(&path, bytes)).unwrap();
        Checkpoint::load(&path).is_ok()
    };
    for at in 0..whole.len() {
        assert!(!loads(&whole[..at]), "cut at {at}");
        for bit in 0..8 {
            let mut flipped = whole.clone();
            flipped[at] ^= 1 << bit;
            assert!(!loads(&flipped), "bit {bit} of byte {at}");
        }
    }
    assert!(loads(&whole));
}

#[test]
fn plain_weights_and_later_versions_are_told_apart_from_damage() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("run.safetensors");
    Linear::new(1, 1).save(&path).unwrap();
    let error = Checkpoint::load(&path).unwrap_err().to_string();
    assert!(error.contains("run.safetensors") && error.contains("no checkpoint"), "{error}");
    let (tensors, mut metadata) = io::safetensors::load(VERSION_1).unwrap();
    metadata.insert("railgrad.version".into(), "3".into());
    io::safetensors::save(&path, &tensors, &metadata).unwrap();
    assert_eq!(Checkpoint::load(&path).unwrap_err().kind(), ErrorKind::Unsupported);
}

#[test]
fn a_restore_into_the_wrong_place_names_the_difference_and_changes_nothing() {
    let checkpoint = Checkpoint::load(VERSION_1).unwrap();
    let ((model, _), (wider, its_optimizer)) = (start(2), start(3));
    let adamw =
        |picks: &[usize]| AdamW::new(picks.iter().map(|&i| model.parameters()[i].clone()), 0.1);
    let regrouped = adamw(&[0, 1]).group(ParamGroup::new(model.parameters().pop()));
    let cases: [(&Sequential, Box<dyn Optimizer>, &str); 6] = [
        (&wider, Box::new(its_optimizer), "0.weight is [2, 2] but should be [3, 2]"),
        (&model, Box::new(Adam::new(model.parameters(), 0.1)), "is AdamW, but this one is Adam"),
        (&model, Box::new(adamw(&[0, 2, 1])), "is 1.weight, but that of this one is 1.bias"),
        (&model, Box::new(adamw(&[0, 1])), "is 1.bias, but that of this one is absent"),
        (&model, Box::new(start(2).1), "a [2, 2] outside the model"),
        (&model, Box::new(regrouped), "1 groups, but the optimizer has 2"),
    ];
    for (model, mut optimizer, cause) in cases {
        let before = (model.state_dict(), optimizer.state_dict(), Generator::current());
        let error = checkpoint.restore(&mut model.share(), optimizer.as_mut()).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
        assert!(same_state(&model.state_dict(), &before.0));
        assert!(same_state(&optimizer.state_dict(), &before.1) && Generator::current() == before.2);
    }
}

fn seeded() -> DataLoader<Tensor> {
    DataLoader::new(Tensor::arange(0, 12, 1)).batch_size(4).shuffle(true).seed(7)
}

fn order(batches: impl IntoIterator<Item = Tensor>) -> Vec<i64> {
    batches.into_iter().flat_map(|batch| batch.to_vec::<i64>()).collect()
}

#[test]
fn a_seeded_loader_goes_on_with_the_next_epoch() {
    let epochs = Vec::from_iter((0..4).map(|number| order(seeded().epoch(number))));
    let (mut model, mut optimizer) = start(2);
    let live = seeded();
    (0..2).for_each(|number| assert_eq!(order(&live), epochs[number]));
    let checkpoint = Checkpoint::capture(&model, &optimizer);
    assert_eq!(order(&live), epochs[2]);

    // A rollback, and then a new start, whose own checkpoint comes before its first epoch.
    checkpoint.restore(&mut model, &mut optimizer).unwrap();
    assert_eq!(order(&live), epochs[2]);
    checkpoint.restore(&mut model, &mut optimizer).unwrap();
    Checkpoint::capture(&model, &optimizer).restore(&mut model, &mut optimizer).unwrap();
    let resumed = seeded().prefetch(1);
    assert_eq!(order(seeded().seed(8)), order(seeded().seed(8).epoch(0)));
    assert_eq!([order(&resumed), order(&resumed)], epochs[2..]);

    // Another run is not touched, whether or not the restored one has taken up its position.
    assert_eq!(order(seeded()), epochs[0]);
    checkpoint.restore(&mut model, &mut optimizer).unwrap();
    drop((model, optimizer));
    assert_eq!(order(seeded()), epochs[0]);
}

#[test]
fn a_seeded_loader_refuses_to_guess_its_epoch() {
    let (mut model, mut optimizer) = start(2);
    let first = seeded();
    let mut batches = first.iter();
    assert!(batches.next().is_some());
    let mid_epoch = Checkpoint::capture(&model, &optimizer);
    batches.for_each(drop);
    let second = seeded();
    (0..2).for_each(|_| second.iter().for_each(drop));
    let twins = Checkpoint::capture(&model, &optimizer);
    for checkpoint in [mid_epoch, twins, Checkpoint::load(VERSION_1).unwrap()] {
        checkpoint.restore(&mut model, &mut optimizer).unwrap();
        Checkpoint::capture(&model, &optimizer).restore(&mut model, &mut optimizer).unwrap();
        let loader = seeded();
        for _ in 0..2 {
            assert!(panic_of(|| loader.iter()).contains("`loader.epoch(n)"));
        }
        assert_eq!(loader.epoch(1).skip(1).count(), 2);
        assert_eq!(order(&loader), order(seeded().epoch(2)));
    }
}

/// Two networks, one in a half dtype, each with its optimizer.
struct Gan {
    generator: Linear,
    critic: Linear,
    adam: Adam,
    sgd: Sgd,
    loader: DataLoader<Tensor>,
}

impl Gan {
    fn new() -> Self {
        let generator = Linear::new(1, 2);
        let mut critic = Linear::new(2, 1);
        critic.to_dtype(DType::BF16);
        let adam = Adam::new(generator.parameters(), 0.01).schedule(Schedule::step(2, 0.9));
        let sgd = Sgd::new(critic.parameters(), 1e-4).momentum(0.5);
        Self { generator, critic, adam, sgd, loader: seeded() }
    }

    fn train_an_epoch(&mut self) {
        for x in &self.loader {
            let fake = self.generator.forward(&(x.unsqueeze(1) + Tensor::randn([4, 1])));
            self.critic.forward(&fake).square().mean().backward(None);
            for optimizer in [&mut self.adam as &mut dyn Optimizer, &mut self.sgd] {
                optimizer.step();
                optimizer.zero_grad();
            }
        }
        self.adam.set_lr(self.adam.lr() / 3.0);
    }

    fn capture(&self) -> Checkpoint {
        Checkpoint::capture_all(
            &[("generator", &self.generator), ("critic", &self.critic)],
            &[("adam", &self.adam), ("sgd", &self.sgd)],
        )
    }

    fn restore(&mut self, checkpoint: &Checkpoint) -> railgrad::Result<()> {
        checkpoint.restore_all(
            &mut [("critic", &mut self.critic), ("generator", &mut self.generator)],
            &mut [("adam", &mut self.adam), ("sgd", &mut self.sgd)],
        )
    }

    fn has_the_state(&self, states: &[StateDict; 4]) -> bool {
        self.states().iter().zip(states).all(|(own, other)| same_state(own, other))
    }

    fn states(&self) -> [StateDict; 4] {
        let Self { generator, critic, adam, sgd, .. } = self;
        [generator.state_dict(), critic.state_dict(), adam.state_dict(), sgd.state_dict()]
    }
}

#[test]
fn several_modules_and_optimizers_resume_bit_for_bit() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("run.ckpt");
    let mut unbroken = Gan::new();
    (0..2).for_each(|_| unbroken.train_an_epoch());
    unbroken.capture().save(&path).unwrap();
    let critic = unbroken.critic.state_dict();
    (0..2).for_each(|_| unbroken.train_an_epoch());

    let checkpoint = Checkpoint::load(&path).unwrap();
    assert!(same_state(&checkpoint.weights_of("critic").unwrap(), &critic));
    assert!(
        checkpoint.weights().contains_key("generator.bias")
            && checkpoint.weights_of("sgd").is_none()
    );
    let mut resumed = Gan::new();
    resumed.generator.forward(&Tensor::ones([1])).backward(None);
    resumed.restore(&checkpoint).unwrap();
    (0..2).for_each(|_| resumed.train_an_epoch());
    assert!(resumed.has_the_state(&unbroken.states()));
}

#[test]
fn a_restore_of_several_parts_takes_all_or_none() {
    let mut trained = Gan::new();
    trained.train_an_epoch();
    trained.critic.to_dtype(DType::F32);
    trained.train_an_epoch();
    let checkpoint = trained.capture();

    let mut run = Gan::new();
    let before = run.states();
    let error = run.restore(&checkpoint).unwrap_err().to_string();
    assert!(
        error.contains("critic.weight from f32 to bf16") && run.has_the_state(&before),
        "{error}"
    );
    let error = checkpoint.restore(&mut run.generator, &mut run.adam).unwrap_err().to_string();
    assert!(
        error.contains(r#"modules {"critic", "generator"}, but was given {"model"}"#),
        "{error}"
    );

    run.critic.to_dtype(DType::F32);
    run.sgd =
        Sgd::new([run.critic.weight.tied()], 0.1).group(ParamGroup::new(run.critic.bias.clone()));
    let before = run.states();
    let error = run.restore(&checkpoint).unwrap_err().to_string();
    assert!(
        error.contains("sgd: ") && error.contains("1 groups") && run.has_the_state(&before),
        "{error}"
    );

    let Gan { critic, sgd, .. } = &run;
    assert!(
        panic_of(|| Checkpoint::capture_all(&[("a", critic)], &[("a", sgd)])).contains("two parts")
    );
    assert!(panic_of(|| Checkpoint::capture_all(&[("a.b", critic)], &[])).contains("a dot"));
}

/// The file is never written again.
#[test]
fn every_tensor_of_the_version_2_file_is_restored_exactly() {
    let path = VERSION_1.replace("_v1.", "_v2.");
    let checkpoint = Checkpoint::load(&path).unwrap();
    let mut run = Gan::new();
    run.restore(&checkpoint).unwrap();
    let folder = tempfile::tempdir().unwrap();
    run.capture().save(folder.path().join("again.safetensors")).unwrap();
    let [stored, again] =
        [path.into(), folder.path().join("again.safetensors")].map(|path| io::load(path).unwrap());
    assert!(same_state(&stored, &again));
    assert!(
        ["sgd.state.0.master", "adam.groups.0.set_lr"].iter().all(|key| stored.contains_key(*key))
    );
    assert_eq!(checkpoint.metadata("époque"), Some("2"));
    assert_eq!(order(&run.loader), order(seeded().epoch(2)));
}
