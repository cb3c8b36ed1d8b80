//! Losses that compared the wrong elements, hid a NaN or overflowed.

use crate::panics::panic_of;
use crate::{assert_rows, of, slope};
use railgrad::DType::*;
use railgrad::nn::{BceOptions, NllLossOptions, Reduction};
use railgrad::prelude::*;

type Loss = fn(&Tensor, &Tensor) -> Tensor;

const BROADCASTING: [(&str, Loss); 5] = [
    ("mse_loss", |x, target| x.mse_loss(target)),
    ("l1_loss", |x, target| x.l1_loss(target)),
    ("smooth_l1_loss", |x, target| x.smooth_l1_loss(target)),
    ("huber_loss", |x, target| x.huber_loss(target)),
    ("kl_div", |x, target| x.kl_div(target)),
];

#[test]
fn a_target_may_broadcast_but_not_expand_the_input() {
    let column = Tensor::ones([4, 1]);
    let target = Tensor::full([4], 0.5);
    for (name, loss) in BROADCASTING {
        let message = panic_of(|| loss(&column, &target));
        assert!(message.starts_with(&format!("{name}: a target of shape [4] would")), "{message}");
        let rows = Tensor::ones([2, 4]);
        loss(&rows, &target).assert_close(&loss(&rows, &target.expand([2, 4])));
    }
    let weighted = BceOptions::new().weight(&target);
    for message in [
        panic_of(|| column.to_dtype(I64).l1_loss_with(&target.to_dtype(I64), Reduction::Sum)),
        panic_of(|| column.binary_cross_entropy(&target)),
        panic_of(|| column.binary_cross_entropy_with_logits_with(&column, weighted)),
    ] {
        assert!(message.contains("[4]") && message.contains("[4, 1]"), "{message}");
    }
}

#[test]
fn nan_reaches_the_gradient() {
    let ops: [fn(&Tensor) -> Tensor; 6] = [
        |x| x.huber_loss(&x.zeros_like()),
        |x| x.zeros_like().huber_loss(x),
        |x| x.smooth_l1_loss(&x.zeros_like()),
        |x| x.mse_loss(&x.zeros_like()),
        |x| x.binary_cross_entropy_with_logits(&x.zeros_like()),
        Tensor::hardswish,
    ];
    for (row, op) in ops.into_iter().enumerate() {
        assert_eq!(slope([2.0, f32::NAN], op).isnan().to_vec::<bool>(), [false, true], "row {row}");
    }
}

#[test]
fn a_mean_loss_that_fits_does_not_overflow_on_the_way() {
    let outlier = |dtype, size: f64| of(dtype, &[size, 0.0, 0.0, 0.0]);
    let log_probs = Tensor::full([3, 1], -3e38);
    let weighted = NllLossOptions::new().weight(&Tensor::ones([1]));
    assert_rows(
        1e-6,
        &[
            (outlier(F32, 2e19).mse_loss(&outlier(F32, 0.0)), &[1e38]),
            (outlier(F64, 2e154).mse_loss(&outlier(F64, 0.0)), &[1e308]),
            (outlier(F32, 3e38).l1_loss(&outlier(F32, -3e38)), &[1.5e38]),
            (log_probs.huber_loss(&log_probs.zeros_like()), &[3e38]),
            (log_probs.nll_loss(&Tensor::from([0, 0, -100])), &[3e38]),
            (log_probs.nll_loss_with(&Tensor::from([0, 0, 0]), weighted), &[3e38]),
            (log_probs.l1_loss_with(&log_probs.zeros_like(), Reduction::BatchMean), &[3e38]),
        ],
    );
}

#[test]
fn the_distance_between_bytes_does_not_wrap() {
    let x = of(U8, &[1.0, 200.0]);
    let distance = |reduction| x.l1_loss_with(&x.flip(0), reduction);
    assert_rows(
        0.0,
        &[(distance(Reduction::None), &[199.0; 2]), (distance(Reduction::Sum), &[398.0])],
    );
}
