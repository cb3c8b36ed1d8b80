//! Checkpoints of a job, and the ranks' random numbers.

use crate::launch::{bits, on_ranks, shared_path};
use railgrad::data::DataLoader;
use railgrad::distributed::{DataParallel, World};
use railgrad::prelude::*;
use railgrad::{Checkpoint, ErrorKind, Generator, manual_seed};
use std::fs;

struct Run {
    world: World,
    model: nn::Sequential,
    optimizer: optim::AdamW,
    parallel: DataParallel,
}

impl Run {
    fn new(world: &World, dropout: f64) -> Self {
        manual_seed(0);
        let mut model = nn::Sequential::new()
            .then(nn::Linear::new(3, 16))
            .then(nn::Dropout::new(dropout))
            .then(nn::Linear::new(16, 1));
        model.to_dtype(DType::F64);
        let optimizer = optim::AdamW::new(model.parameters(), 0.01);
        let parallel = DataParallel::new(world, &model).unwrap();
        Self { world: world.clone(), model, optimizer, parallel }
    }

    fn epoch(&mut self) {
        let x = Generator::new(1).run(|| Tensor::randn([11, 3])).to_dtype(DType::F64);
        let loader = DataLoader::new(x).batch_size(5).shuffle(true).shard(&self.world);
        for (x, samples) in loader.iter().counted() {
            self.parallel.backward(&self.model.forward(&x).square().mean(), samples);
            self.optimizer.step();
            self.optimizer.zero_grad();
        }
    }

    fn weights(&self) -> Tensor {
        Tensor::cat(&Vec::from_iter(self.model.state_dict().values().map(Tensor::flatten)), 0)
    }
}

/// A dropout mask, which no other rank has drawn too.
#[track_caller]
fn own_mask(world: &World) -> Vec<u64> {
    let mask = Tensor::ones([128]).dropout(0.5);
    assert_eq!(world.all_gather(&mask).iter().filter(|other| other.equal(&mask)).count(), 1);
    bits(&mask)
}

#[test]
fn ranks_draw_masks_of_their_own_at_the_start_after_each_step_and_after_a_restore() {
    on_ranks(&[3], |world| {
        let mut run = Run::new(&world, 0.5);
        let first = own_mask(&world);
        run.epoch();
        assert_ne!(own_mask(&world), first);

        let path = shared_path("run");
        world.save_checkpoint(&Checkpoint::capture(&run.model, &run.optimizer), &path).unwrap();
        let next = own_mask(&world);
        Checkpoint::load(&path).unwrap().restore(&mut run.model, &mut run.optimizer).unwrap();
        assert_eq!(own_mask(&world), next);

        // Even if rank 0 draws nothing, the others do not repeat themselves.
        let draws = [0, 1].map(|_| {
            run.parallel.average_gradients(1);
            Generator::current().run(|| bits(&Tensor::rand([4])))
        });
        assert_ne!(draws[0], draws[1]);
    });
}

#[test]
fn a_run_with_dropout_resumes_bit_for_bit_on_as_many_ranks() {
    on_ranks(&[2], |world| {
        // Only rank 0's path matters.
        let path = shared_path(["run", "no/such/folder"][world.rank()]);
        let mut unbroken = Run::new(&world, 0.5);
        assert!(world.load_checkpoint(&path).unwrap().is_none());
        unbroken.epoch();
        let checkpoint = Checkpoint::capture(&unbroken.model, &unbroken.optimizer);
        world.save_checkpoint(&checkpoint.with_metadata("note", "ü\n"), &path).unwrap();
        unbroken.epoch();

        for restores_first in [false, true] {
            let (mut run, saved) = (Run::new(&world, 0.5), world.load_checkpoint(&path));
            let saved = saved.unwrap().unwrap();
            assert_eq!(saved.metadata("note"), Some("ü\n"));
            saved.restore(&mut run.model, &mut run.optimizer).unwrap();
            if restores_first {
                run.parallel = DataParallel::new(&world, &run.model).unwrap();
            }
            run.epoch();
            assert_eq!(bits(&run.weights()), bits(&unbroken.weights()));
        }
    });
}

#[test]
fn a_run_resumes_on_another_number_of_ranks() {
    on_ranks(&[2, 3, 1], |world| {
        let (path, mut resumed) = (shared_path("run"), Run::new(&world, 0.0));
        if let Some(saved) = world.load_checkpoint(&path).unwrap() {
            saved.restore(&mut resumed.model, &mut resumed.optimizer).unwrap();
        }
        resumed.epoch();
        world
            .save_checkpoint(&Checkpoint::capture(&resumed.model, &resumed.optimizer), &path)
            .unwrap();

        let mut unbroken = Run::new(&world, 0.0);
        let jobs_so_far = [3, 1, 2][world.size() - 1];
        (0..jobs_so_far).for_each(|_| unbroken.epoch());
        assert!((resumed.weights() - unbroken.weights()).abs().max().item::<f64>() < 1e-10);
    });
}

#[test]
fn every_rank_hears_of_a_file_that_fails() {
    on_ranks(&[2], |world| {
        let run = Run::new(&world, 0.0);
        let checkpoint = Checkpoint::capture(&run.model, &run.optimizer);
        let path = shared_path("run");
        world.save_checkpoint(&checkpoint, &path).unwrap();
        let error = world.save_checkpoint(&checkpoint, path.join("inside")).unwrap_err();
        assert!(error.kind() == ErrorKind::Io && error.to_string().contains("run/inside"));

        if world.rank() == 0 {
            fs::write(&path, &fs::read(&path).unwrap()[..100]).unwrap();
        }
        assert_eq!(world.load_checkpoint(&path).unwrap_err().kind(), ErrorKind::Format);
    });
}
