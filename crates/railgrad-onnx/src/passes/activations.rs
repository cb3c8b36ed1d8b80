//! Recognises GELU, SiLU and hard swish where an exporter spelled them out.
//!
//! Each is `x · (a + b · f(p(x)))`, for a function `f` and a polynomial `p`. The rule finds those, so it
//! does not depend on the order in which the factors were multiplied.

use super::rewrite::{Context, is_near};
use crate::graph::{Node, Value};
use railgrad::nn::{Activation, Epilogue};
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

/// The coefficients of 1, x, x² and x³.
type Cubic = [f64; 4];

/// The most nodes between a polynomial and its argument.
const MAX_DEPTH: usize = 5;

const TANH_SCALE: f64 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;

const FUSED: [(&str, Activation); 4] = [
    ("fused.Gelu", Activation::Gelu),
    ("fused.GeluTanh", Activation::GeluTanh),
    ("fused.Silu", Activation::Silu),
    ("fused.HardSwish", Activation::Hardswish),
];

/// The activation that `node` applies to its first input.
pub(super) fn activation_of(context: &Context, node: &Node) -> Option<Activation> {
    let setting = |name, default: f64| node.get_or(name, default).ok();
    Some(match node.op {
        "Relu" => Activation::Relu,
        "Sigmoid" => Activation::Sigmoid,
        "Tanh" => Activation::Tanh,
        "HardSwish" => Activation::Hardswish,
        "com.microsoft.Gelu" => Activation::Gelu,
        "com.microsoft.FastGelu" if node.input(1).is_none() => Activation::GeluTanh,
        "LeakyRelu" => Activation::LeakyRelu { slope: setting("alpha", 0.01_f32.into())? },
        "Swish" if setting("alpha", 1.0)? == 1.0 => Activation::Silu,
        "HardSigmoid"
            if is_near(setting("alpha", 0.2)?, 1.0 / 6.0) && setting("beta", 0.5)? == 0.5 =>
        {
            Activation::Hardsigmoid
        }
        "Gelu" => match node.get_or("approximate", "none").ok()? {
            "none" => Activation::Gelu,
            "tanh" => Activation::GeluTanh,
            _ => return None,
        },
        "Clip" => {
            let bound = |position, name, default| match node.input(position) {
                Some(bound) => context.number(bound).filter(|bound| !bound.is_nan()),
                None => setting(name, default),
            };
            let min = bound(1, "min", f64::NEG_INFINITY)?;
            Activation::Clamp { min, max: bound(2, "max", f64::INFINITY)? }
        }
        op => FUSED.iter().find(|row| row.0 == op)?.1,
    })
}

pub(super) fn rule(context: &Context, node: &Node) -> Option<Node> {
    let (product, outer) = match scaled(context, node) {
        Some((inner, factor)) => (context.producer(inner)?, factor),
        None => (node, 1.0),
    };
    (product.op == "Mul").then_some(())?;
    let (x, activation) = product.either_way(|factor, gate| {
        let inner = context.producer(factor).and_then(|factor| scaled(context, factor));
        [Some((factor, 1.0)), inner]
            .into_iter()
            .flatten()
            .find_map(|(x, inner)| Some((x, gated(context, x, gate, outer * inner)?)))
    })?;
    let op = FUSED.iter().find(|row| row.1 == activation)?.0;
    let epilogue = Epilogue::new().activation(activation);
    Some(node.fused(op, &[Some(x)], move |call| Ok(epilogue.clone().apply(call.take(0)?))))
}

/// A constant of no dims, unless it is an integer, whose division truncates.
fn float(context: &Context, value: Value) -> Option<f64> {
    context.number(value).filter(|_| context.constant(value).is_some_and(|x| x.dtype().is_float()))
}

/// What `node` multiplies by a number, and that number.
pub(super) fn scaled(context: &Context, node: &Node) -> Option<(Value, f64)> {
    match node.op {
        "Mul" => node.either_way(|x, factor| Some((x, float(context, factor)?))),
        "Div" => Some((node.input(0)?, float(context, node.input(1)?)?.recip())),
        _ => None,
    }
}

/// The activation that `factor · x · gate` is.
fn gated(context: &Context, x: Value, gate: Value, factor: f64) -> Option<Activation> {
    // Down through sums and products with numbers, to `f`.
    let mut function = context.producer(gate)?;
    for _ in 0..2 {
        if matches!(function.op, "Add" | "Mul" | "Div") {
            function = function.inputs.iter().find_map(|&input| context.producer(input?))?;
        }
    }
    let outer =
        polynomial(context, gate, function.output(0)?, MAX_DEPTH)?.map(|term| term * factor);
    let inner = polynomial(context, function.input(0)?, x, MAX_DEPTH)?;
    let (activation, [a, b], p) = match (function.op, activation_of(context, function)) {
        ("Erf", _) => (Activation::Gelu, [0.5, 0.5], [0.0, FRAC_1_SQRT_2, 0.0, 0.0]),
        ("Tanh", _) => {
            (Activation::GeluTanh, [0.5, 0.5], [0.0, TANH_SCALE, 0.0, 0.044715 * TANH_SCALE])
        }
        ("Sigmoid", _) => (Activation::Silu, [0.0, 1.0], [0.0, 1.0, 0.0, 0.0]),
        (_, Some(Activation::Hardsigmoid)) => {
            (Activation::Hardswish, [0.0, 1.0], [0.0, 1.0, 0.0, 0.0])
        }
        (_, Some(Activation::Clamp { min: 0.0, max: 6.0 })) => {
            (Activation::Hardswish, [0.0, 1.0 / 6.0], [3.0, 1.0, 0.0, 0.0])
        }
        _ => return None,
    };
    let agree = |found: Cubic, expected: Cubic| (0..4).all(|n| is_near(found[n], expected[n]));
    (agree(outer, [a, b, 0.0, 0.0]) && agree(inner, p)).then_some(activation)
}

/// `value` as a polynomial in `x`.
fn polynomial(context: &Context, value: Value, x: Value, depth: usize) -> Option<Cubic> {
    if value == x {
        return Some([0.0, 1.0, 0.0, 0.0]);
    }
    if let Some(number) = float(context, value) {
        return Some([number, 0.0, 0.0, 0.0]);
    }
    let node = context.producer(value)?;
    let [first, second] = node.operands()?;
    let depth = depth.checked_sub(1)?;
    let first = polynomial(context, first, x, depth)?;
    let exponent = context.number(second).filter(|_| node.op == "Pow");
    let second = exponent
        .map(|power| [power, 0.0, 0.0, 0.0])
        .or_else(|| polynomial(context, second, x, depth))?;
    match (node.op, second) {
        ("Add", second) => Some(std::array::from_fn(|n| first[n] + second[n])),
        ("Mul", second) => times(first, second),
        ("Div", [divisor, 0.0, 0.0, 0.0]) => Some(first.map(|term| term / divisor)),
        ("Pow", [2.0, 0.0, 0.0, 0.0]) => times(first, first),
        ("Pow", [3.0, 0.0, 0.0, 0.0]) => times(times(first, first)?, first),
        _ => None,
    }
}

fn times(first: Cubic, second: Cubic) -> Option<Cubic> {
    let mut product = [0.0; 7];
    for (power, term) in first.into_iter().enumerate() {
        product[power..].iter_mut().zip(second).for_each(|(sum, other)| *sum += term * other);
    }
    let [cubic @ .., 0.0, 0.0, 0.0] = product else { return None };
    Some(cubic)
}

#[cfg(test)]
mod tests {
    use crate::testing::Net;
    use railgrad::Tensor;

    fn fused(nodes: &str) -> Vec<&'static str> {
        let mut net = Net::new();
        net.input("x", Tensor::randn([40]) * 3.0).weight("root", 2_f32.sqrt());
        for (name, number) in
            [("zero", 0.0), ("half", 0.5), ("one", 1.0), ("three", 3.0), ("six", 6.0)]
        {
            net.weight(name, number);
        }
        net.weight("scale", 0.797_884_6).weight("cubic", 0.044715);
        nodes.split("; ").for_each(|node| _ = net.node(node));
        net.check(&["y"])
    }

    #[test]
    fn gelu_is_found_in_any_order_of_its_factors() {
        for rest in [
            "p = Mul(x, g); y = Mul(p, half)",
            "p = Mul(half, g); y = Mul(x, p)",
            "p = Mul(x, half); y = Mul(p, g)",
        ] {
            let exact = format!("u = Div(x, root); e = Erf(u); g = Add(e, one); {rest}");
            assert_eq!(fused(&exact), ["fused.Gelu"]);
            let cubic = "c = Pow(x, three); d = Mul(c, cubic); s = Add(x, d); u = Mul(s, scale)";
            assert_eq!(
                fused(&format!("{cubic}; e = Tanh(u); g = Add(one, e); {rest}")),
                ["fused.GeluTanh"]
            );
        }
    }

    #[test]
    fn silu_and_hard_swish_are_found() {
        assert_eq!(fused("g = Sigmoid(x); y = Mul(g, x)"), ["fused.Silu"]);
        let hard = "u = Add(x, three); g = Clip(u, zero, six); p = Mul(x, g); y = Div(p, six)";
        assert_eq!(fused(hard), ["fused.HardSwish"]);
    }

    #[test]
    fn a_near_miss_stays_as_it_is() {
        let other =
            "u = Div(x, three); e = Erf(u); g = Add(e, one); p = Mul(x, g); y = Mul(p, half)";
        assert_eq!(fused(other), ["Add", "Div", "Erf", "Mul", "Mul"]);
    }
}
