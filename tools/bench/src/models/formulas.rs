//! Programs that are mostly element-wise formulas, which PyTorch would be given `torch.compile` for.

use super::Step;
use super::data::data;
use super::parts::descend;
use railgrad::nn::Param;
use railgrad::prelude::*;
use railgrad::{PadMode, PadOptions};
use std::f64::consts::FRAC_1_SQRT_2;

/// Each point of a field and its four neighbours, as views of the field with a margin of one.
fn stencil(padded: &Tensor) -> [Tensor; 5] {
    [
        padded.slice(s![Ellipsis, 1..-1, 1..-1]),
        padded.slice(s![Ellipsis, 2.., 1..-1]),
        padded.slice(s![Ellipsis, ..-2, 1..-1]),
        padded.slice(s![Ellipsis, 1..-1, 2..]),
        padded.slice(s![Ellipsis, 1..-1, ..-2]),
    ]
}

/// Fits the conductivity of a plate, through twenty steps of the heat equation.
pub fn heat_inverse() -> Step {
    let field = Param::new(data(1, &[256, 256]));
    let start = data(2, &[256, 256]);
    let target = data(3, &[256, 256]) * 0.1;
    let mut optimizer = optim::Adam::new(field.parameters(), 1e-2);
    let diffuse = fuse!(|u, k, s, n, e, w| u + k * (s + n + e + w - 4 * u));
    Box::new(move || {
        let k = field.get().sigmoid() * 0.2;
        let mut u = start.clone();
        for _ in 0..20 {
            let [here, south, north, east, west] = stencil(&u.pad([1, 1, 1, 1]));
            u = diffuse.call(here, &k, south, north, east, west);
        }
        descend(&mut optimizer, u.mse_loss(&target))
    })
}

/// Ten steps of a reaction and diffusion of two substances, on a torus.
pub fn gray_scott() -> Step {
    let start_u = data(1, &[1, 512, 512]) * 0.1 + 0.6;
    let start_v = data(2, &[1, 512, 512]) * 0.1 + 0.2;
    let around =
        |x: &Tensor| stencil(&x.pad_with([1, 1, 1, 1], PadOptions::new().mode(PadMode::Circular)));
    let advance = fuse!(|u, us, un, ue, uw, v, vs, vn, ve, vw| {
        let react = u * v * v;
        (
            u + 0.16 * (un + us + uw + ue - 4 * u) - react + 0.035 * (1 - u),
            v + 0.08 * (vn + vs + vw + ve - 4 * v) + react - 0.1 * v,
        )
    });
    Box::new(move || {
        let mut fields = (start_u.clone(), start_v.clone());
        for _ in 0..10 {
            let [u, us, un, ue, uw] = around(&fields.0);
            let [v, vs, vn, ve, vw] = around(&fields.1);
            fields = advance.call(u, us, un, ue, uw, v, vs, vn, ve, vw);
        }
        let (u, v) = fields;
        (u * v).mean()
    })
}

/// A vocoder's activation, with a learned frequency for each channel.
pub fn snake() -> Step {
    let x = Param::new(data(1, &[8, 64, 4096]));
    let frequency = Param::new(data(2, &[64, 1]) * 0.5 + 1);
    let target = data(3, &[8, 64, 4096]);
    let mut optimizer = optim::Sgd::new(frequency.parameters(), 10.0)
        .group(optim::ParamGroup::new(x.parameters()).lr(1e4));
    let activate = fuse!(|x, a| x + (a * x).sin().square() / (a + 1e-9));
    Box::new(move || {
        let loss = activate.call(x.get(), frequency.get()).mse_loss(&target);
        descend(&mut optimizer, loss)
    })
}

/// Fits the volatility of a million call options.
pub fn black_scholes() -> Step {
    let spot = data(1, &[1 << 20]) * 20 + 100;
    let strike = data(2, &[1 << 20]) * 20 + 100;
    let years = data(3, &[1 << 20]) + 1.5;
    let quote = data(4, &[1 << 20]) * 5 + 15;
    let volatility = Param::new(data(5, &[1 << 20]) * 0.1 + 0.3);
    let mut optimizer = optim::Adam::new(volatility.parameters(), 1e-3);
    let price = fuse!(|s, k, t, v| {
        let spread = v * t.sqrt();
        let d = ((s / k).log() + (0.02 + 0.5 * v * v) * t) / spread;
        let stock = s * (1 + (d * FRAC_1_SQRT_2).erf());
        let cash = k * (-0.02 * t).exp() * (1 + ((d - spread) * FRAC_1_SQRT_2).erf());
        0.5 * (stock - cash)
    });
    Box::new(move || {
        let loss = price.call(&spot, &strike, &years, volatility.get()).mse_loss(&quote);
        descend(&mut optimizer, loss)
    })
}
