//! Random numbers: their streams, their distributions, and what they refuse.

use crate::support::panic_of;
use railgrad::prelude::*;
use railgrad::{Generator, manual_seed};

/// A seed promises these numbers on every machine and in every release.
#[test]
fn the_streams_are_pinned() {
    let drawn = |draw: fn() -> Tensor| Generator::new(7).run(draw).to_vec::<f64>();
    let near = |got: Vec<f64>, expected: &[f64], tolerance: f64| {
        assert!(got.iter().zip(expected).all(|(a, b)| (a - b).abs() < tolerance), "{got:?}");
    };
    assert_eq!(drawn(|| Tensor::rand([3]) * (1 << 24)), [8797065.0, 5069051.0, 15787297.0]);
    assert_eq!(
        drawn(|| Tensor::rand_with([2], DType::F64)),
        [0.5243459416779314, 0.30213903321684277]
    );
    near(drawn(|| Tensor::randn([3])), &[0.91304352, -1.5461786, 0.05435], 3e-7);
    near(
        drawn(|| Tensor::randn_with([2], DType::F64)),
        &[-0.9957521791396066, -0.5433358115104042],
        1e-15,
    );
    assert_eq!(drawn(|| Tensor::randint(0, 100, [4])), [52.0, 30.0, 94.0, 88.0]);
    assert_eq!(drawn(|| Tensor::randperm(6)), [1.0, 0.0, 5.0, 4.0, 3.0, 2.0]);
    assert_eq!(drawn(|| Tensor::full([6], 0.5).bernoulli()), [0.0, 1.0, 0.0, 0.0, 0.0, 1.0]);
    assert_eq!(drawn(|| Tensor::ones([7]).dropout(0.5)), [0.0, 2.0, 2.0, 0.0, 0.0, 2.0, 0.0]);
    assert_eq!(drawn(|| Tensor::arange(1.0, 5.0, 1.0).multinomial(3, true)), [2.0, 2.0, 3.0]);
    assert_eq!(drawn(|| Tensor::arange(1.0, 5.0, 1.0).multinomial(4, false)), [1.0, 3.0, 0.0, 2.0]);
}

#[test]
fn a_generator_advances_alone_on_any_thread_and_survives_a_panic() {
    manual_seed(7);
    let (mut generator, start) = (Generator::new(7), Generator::current());
    let first = generator.run(|| Tensor::rand([2]));
    panic_of(|| generator.run(|| Tensor::from([2.0]).bernoulli()));
    let mut restored = Generator::from_state(generator.state());
    let second = std::thread::spawn(move || restored.run(|| Tensor::rand([3]))).join().unwrap();
    assert!(Tensor::cat(&[first, second], 0).equal(&Tensor::rand([5])));
    start.make_current();
    assert_eq!(Generator::current(), Generator::new(7));
}

#[test]
fn distributions_have_their_moments_and_bounds() {
    manual_seed(0);
    let has_moments = |x: Tensor, mean: f32, std: f32| {
        let x = x.to_dtype(DType::F32);
        assert!((x.mean().value() - mean).abs() < 0.02 && (x.std().value() - std).abs() < 0.02);
    };
    for dtype in [DType::BF16, DType::F16, DType::F32, DType::F64] {
        let like = Tensor::full_with([100_001], 0.25, dtype);
        let uniform = Tensor::uniform_with(-1.0, 2.0, like.shape(), dtype);
        assert!(uniform.min().value() >= -1.0 && uniform.max().value() < 2.0);
        let draws = [
            (uniform, 0.5, 0.866),
            (Tensor::normal_with(3.0, 0.5, like.shape(), dtype), 3.0, 0.5),
            (like.rand_like(), 0.5, 0.289),
            (like.randn_like(), 0.0, 1.0),
            (like.randint_like(-1, 2), 0.0, 0.816),
            (like.bernoulli(), 0.25, 0.433),
            ((&like * 4).dropout(0.2), 1.0, 0.5),
        ];
        for (x, mean, std) in draws {
            assert_eq!((x.dtype(), x.shape()), (dtype, like.shape()));
            has_moments(x, mean, std);
        }
    }
}

#[test]
fn multinomial_follows_the_weights_at_any_scale() {
    manual_seed(0);
    for scale in [1.0, 2.5e307, 1e-320] {
        let weights = Tensor::from([0.0, 1.0, 0.0, 3.0, 6.0, 0.0]).to_dtype(DType::F64) * scale;
        let has_shares = |draws: Tensor, shares: [f32; 3]| {
            let counts = [1, 3, 4].map(|class| draws.eq(class).sum().value());
            assert_eq!(counts.iter().sum::<f32>(), 20_000.0);
            assert!(
                counts.iter().zip(shares).all(|(count, share)| (count / 2e4 - share).abs() < 0.015)
            );
        };
        has_shares(weights.multinomial(20_000, true), [0.1, 0.3, 0.6]);
        let distinct = weights.expand([20_000, 6]).multinomial(3, false);
        assert!(distinct.sum_dims(1, false).eq(1 + 3 + 4).all().item::<bool>());
        has_shares(distinct.select(1, 0), [0.1, 0.3, 0.6]);
        has_shares(distinct.select(1, 1), [0.193, 0.483, 0.324]);
    }
    assert_eq!(Tensor::ones([0, 3]).multinomial(2, false).dims(), [0, 2]);
}

#[test]
fn dropout_masks_the_gradient_as_it_did_the_values() {
    let x = Tensor::ones([3, 20_001]).t().with_requires_grad();
    let y = x.dropout(0.3);
    y.backward(None);
    assert!(x.grad().unwrap().equal(&y) && !y.equal(&x.dropout(0.3)));
    assert_eq!((x.dropout(0.0).as_ptr(), x.dropout(1.0).abs().max().value()), (x.as_ptr(), 0.0));
    assert_eq!(Tensor::ones([0, 2]).dropout(0.5).dims(), [0, 2]);
    assert_eq!(Tensor::from(2.0).dropout(1e-12).value(), 2.0);
}

#[test]
fn bad_arguments_are_named() {
    let choose = |weights: [f32; 2], samples| Tensor::from(weights).multinomial(samples, false);
    let bytes = Tensor::zeros_with([1], DType::U8);
    let refusals = [
        (panic_of(|| choose([1.0, -1.0], 1)), "multinomial: a probability must be finite and not"),
        (panic_of(|| choose([1.0, f32::NAN], 1)), "but got NaN"),
        (panic_of(|| choose([1.0, f32::INFINITY], 1)), "but got inf"),
        (panic_of(|| choose([0.0, 0.0], 1)), "are all 0"),
        (panic_of(|| choose([1.0, 0.0], 2)), "from 1 probabilities above 0"),
        (panic_of(|| choose([1.0, 1.0], usize::MAX)), "without replacement from shape [2]"),
        (panic_of(|| choose([1.0, 1.0], 0)), "0 samples"),
        (panic_of(|| Tensor::ones([2, 0]).multinomial(1, true)), "at least one class"),
        (panic_of(|| Tensor::from([f32::NAN]).bernoulli()), "bernoulli: a probability must be"),
        (panic_of(|| Tensor::ones([1]).dropout(1.5)), "dropout: the probability"),
        (panic_of(|| bytes.dropout(0.5)), "dropout: needs a float"),
        (panic_of(|| bytes.randint_like(0, 257)), "u8 cannot hold all of 0..257"),
        (panic_of(|| Tensor::uniform(1.0, 0.0, [1])), "not a finite range"),
        (panic_of(|| Tensor::uniform(0.0, 1e39, [1])), "not a finite range of f32"),
        (panic_of(|| Tensor::normal(0.0, -1.0, [1])), "normal: the standard deviation"),
    ];
    refusals.iter().for_each(|(text, expected)| assert!(text.contains(expected), "{text}"));
}

#[test]
fn dropout2d_drops_channels_whole() {
    manual_seed(0);
    let x = Tensor::ones_with([50, 40, 2, 3], DType::BF16);
    let y = x.dropout2d(0.75);
    let channels = y.amax_dims([2, 3], false);
    assert!(y.dtype() == DType::BF16 && channels.equal(&y.amin_dims([2, 3], false)));
    assert_eq!(channels.unique().data(), [0.0, 4.0]);
    assert!((channels.mean().value() - 1.0).abs() < 0.15);
    assert!(panic_of(|| x.flatten().dropout2d(0.5)).starts_with("dropout2d: needs a batch dim"));
    assert!(panic_of(|| x.dropout2d(2.0)).starts_with("dropout2d: the probability"));
}
