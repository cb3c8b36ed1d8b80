//! The functions of a formula, each with its value and its derivatives.
//!
//! Both are written as formulas themselves, and take the steps that the op of that name takes on
//! tensors, so they agree at kinks, ties, NaN and infinity. In a derivative, `g` is the gradient and
//! `y` the value. A name without a value is one of the kernels' own `functions`.

use syn::{BinOp, UnOp};

pub struct Function {
    pub name: &'static str,
    pub parameters: &'static [&'static str],
    pub value: Option<&'static str>,
    /// The gradient of each of the first parameters.
    pub rules: &'static [&'static str],
}

macro_rules! functions {
    ($($name:ident($($parameter:ident),+) $(= $value:expr)? $(=> $($rule:expr),+)?;)+) => {
        &[$(Function {
            name: stringify!($name),
            parameters: &[$(stringify!($parameter)),+],
            value: functions!(@optional $($value)?),
            rules: &[$($(stringify!($rule)),+)?],
        }),+]
    };
    (@optional) => { None };
    (@optional $value:expr) => { Some(stringify!($value)) };
}

/// The functions whose results are floats.
const REAL: &[Function] = functions! {
    add(a, b) => g, g;
    sub(a, b) => g, -g;
    mul(a, b) => g * b, g * a;
    div(a, b) => g / b, -(y / b * g);
    remainder(a, b) => g, -(a.floor_divide(b) * g);
    floor_divide(a, b) => 0, 0;
    neg(x) => -g;
    detach(x) = x;
    where_cond(holds, a, b) => 0, if holds { g } else { 0 }, if holds { 0 } else { g };

    abs(x) => g * x.sign();
    sign(x) = (x > 0) - (x < 0) => 0;
    floor(x) => 0;
    ceil(x) = -(-x).floor() => 0;
    round(x) => 0;
    trunc(x) => 0;
    maximum(a, b) => g.if_larger(a, b), g.if_larger(b, a);
    minimum(a, b) => g.if_larger(b, a), g.if_larger(a, b);
    clamp_min(x, low) = x.maximum(low)
        => if low.is_number() { if x > low { g } else { 0 } } else { g.if_larger(x, low) },
        g.if_larger(low, x);
    clamp_max(x, high) = x.minimum(high)
        => if high.is_number() { if x < high { g } else { 0 } } else { g.if_larger(high, x) },
        g.if_larger(x, high);
    clamp(x, low, high) = x.maximum(low).minimum(high)
        => if low.is_number() & high.is_number() {
            if (x > low) & (x < high) { g } else { 0 }
        } else {
            g.share(1 - x.to_low(low, high) - x.to_high(low, high))
        },
        g.share(x.to_low(low, high)),
        g.share(x.to_high(low, high));
    lerp(a, b, w) = if w.abs() < 0.5 { a.toward(w, a, b) } else { b.toward(w - 1, a, b) }
        => g * (1 - w), g * w, (b - a) * g;

    square(x) = x * x => g * x * 2;
    sqrt(x) => g / (y * 2);
    rsqrt(x) = 1 / x.sqrt() => g * -0.5 * y * y * y;
    reciprocal(x) = 1 / x => -(g * y * y);
    pow(a, b) = if b.is_number() { a.power_of_number(b) } else { a.power(b) }
        => if b == 0 { 0 } else { a.pow(b - 1) * b * g },
        (if (a == 0) & (b >= 0) { 0 } else { a.log() * y }) * g;
    hypot(a, b) => a / y * g, b / y * g;

    exp(x) => g * y;
    exp2(x) => g * y * LN_2;
    expm1(x) => x.exp() * g;
    log(x) => g / x;
    log2(x) => g / (x * LN_2);
    log10(x) => g / (x * LN_10);
    log1p(x) => g / (x + 1);
    logaddexp(a, b) => (a - b).sigmoid() * g, (b - a).sigmoid() * g;
    erf(x) => (-(x * x)).exp() * FRAC_2_SQRT_PI * g;

    sin(x) => x.cos() * g;
    cos(x) => -(x.sin() * g);
    tan(x) => (y * y + 1) * g;
    asin(x) => ((1 - x) * (x + 1)).rsqrt() * g;
    acos(x) => -(((1 - x) * (x + 1)).rsqrt() * g);
    atan(x) = x.atan2(1) => g / (x * x + 1);
    atan2(a, b) => b / a.radius(b) * (g / a.radius(b)), -(a / a.radius(b) * (g / a.radius(b)));
    sinh(x) => x.cosh() * g;
    cosh(x) => x.sinh() * g;
    tanh(x) => g * (1 - y * y);
    asinh(x) => g / x.hypot(1);
    acosh(x) => (x - 1).rsqrt() * (x + 1).rsqrt() * g;
    atanh(x) => g / ((1 - x) * (x + 1));

    relu(x) = if x < 0 { 0 } else { x } => if x <= 0 { 0 } else { g };
    relu6(x) = x.maximum(0).minimum(6) => if (x <= 0) | (x >= 6) { 0 } else { g };
    leaky_relu(x, slope) = x * if x > 0 { 1 } else { slope } => g * if x > 0 { 1 } else { slope };
    elu(x, alpha) = if x > 0 { x } else { x.expm1() * alpha }
        => g * if x > 0 { 1 } else { x.exp() * alpha };
    selu(x) = SELU_SCALE * x.elu(SELU_ALPHA)
        => g * SELU_SCALE * if x > 0 { 1 } else { x.exp() * SELU_ALPHA };
    sigmoid(x) => g * (1 - y) * y;
    logsigmoid(x) = -(-x).exact_softplus() => g * (-x).sigmoid();
    softplus(x) = if x > 20 { x } else { x.exact_softplus() }
        => g * if x > 20 { 1 } else { x.sigmoid() };
    softsign(x) = x / (1 + x.abs()) => g / (1 + x.abs()) / (1 + x.abs());
    silu(x) = x * x.sigmoid() => g * x.sigmoid() * (1 + x * (1 - x.sigmoid()));
    mish(x) = x * x.mish_gate()
        => g * (x.mish_gate() + x * x.sigmoid() * (1 - x.mish_gate().square()));
    gelu(x) => g * x.gelu_slope();
    hardsigmoid(x) = (x + 3).relu6() * SIXTH => if x.abs() < 3 { g * SINGLE_SIXTH } else { 0 };
    hardswish(x) = if x >= 3 { x } else { x * (x + 3).relu6() * SIXTH }
        => if x <= -3 { 0 } else { g * if x >= 3 { 1 } else { x * THIRD + 0.5 } };
};

/// `gelu_with(GeluApproximation::Tanh)`, which has no method of its own.
pub const GELU_TANH: &[Function] = functions! {
    gelu_tanh(x) = x * x.gelu_gate() => g * x.clamp(-30, 30).gelu_tanh_slope();
};

/// The functions whose results are bools. Those whose names start with `logical` take bools too.
const PREDICATES: &[Function] = functions! {
    eq(a, b);
    ne(a, b);
    lt(a, b);
    le(a, b);
    gt(a, b) = b < a;
    ge(a, b) = b <= a;
    isnan(x) = x != x;
    isinf(x) = x.abs() == INFINITY;
    isfinite(x) = x.abs() < INFINITY;
    logical_and(a, b);
    logical_or(a, b);
    logical_xor(a, b) = a != b;
    logical_not(x) = x == 0;
};

/// What only the rows above can call.
const HELPERS: &[Function] = functions! {
    if_larger(g, a, b) = if a < b { 0 } else if a == b { g * 0.5 } else { g };
    share(g, part) = if part == 0 { 0 } else { g * part };
    on_tie(x, bound) = if x == bound { if bound.is_number() { 1 } else { 0.5 } } else { 0 };
    to_low(x, low, high) = if (x < low) & (low <= high) { 1 } else { x.on_tie(low) * (low < high) };
    to_high(x, low, high) = if (x > high) | (low > high) { 1 } else { x.on_tie(high) * (low < high) };
    // The distance between finite ends can overflow, and half of it cannot.
    toward(from, steps, a, b) = if (b - a).isinf() {
        from + steps * (b * 0.5 - a * 0.5) + steps * (b * 0.5 - a * 0.5)
    } else {
        from + steps * (b - a)
    };
    power_of_number(a, b) = if b == 1 {
        a
    } else if b == 2 {
        a * a
    } else if b == 3 {
        a * a * a
    } else if b == 0.5 {
        a.sqrt()
    } else if b == -0.5 {
        a.rsqrt()
    } else if b == -1 {
        1 / a
    } else {
        a.power(b)
    };
    radius(a, b) = if a.hypot(b) == 0 { 1 } else { a.hypot(b) };
    exact_softplus(x) = x.maximum(0) + (-x.abs()).exp().log1p();
    mish_excess(x) = x.minimum(20).exp() * (x.minimum(20).exp() + 2);
    mish_gate(x) = x.mish_excess() / (x.mish_excess() + 2);
    gelu_tanh_slope(x) = x.gelu_gate()
        + x.gelu_gate() * (1 - x.gelu_gate()) * x * (GELU_LINEAR + GELU_QUADRATIC * x * x);
};

/// The kernels' functions that are an instruction or two, and so are compiled with the formula.
#[rustfmt::skip]
pub const CHEAP: &[&str] = &[
    "copy", "neg", "abs", "sqrt", "floor", "trunc", "round", "add", "sub", "mul", "div", "maximum",
    "minimum", "eq", "ne", "lt", "le", "logical_and", "logical_or", "where_cond",
];

/// A constant that the rows name.
pub fn constant(name: &str) -> f64 {
    use std::f64::consts::{FRAC_2_SQRT_PI, LN_2, LN_10, SQRT_2};
    match name {
        "INFINITY" => f64::INFINITY,
        "LN_2" => LN_2,
        "LN_10" => LN_10,
        "FRAC_2_SQRT_PI" => FRAC_2_SQRT_PI,
        "THIRD" => 1.0 / 3.0,
        "SIXTH" => 1.0 / 6.0,
        "SINGLE_SIXTH" => (1.0f32 / 6.0).into(),
        "SELU_ALPHA" => 1.673_263_242_354_377_2,
        "SELU_SCALE" => 1.050_700_987_355_480_5,
        "GELU_LINEAR" => SQRT_2 * FRAC_2_SQRT_PI,
        "GELU_QUADRATIC" => 3.0 * (SQRT_2 * FRAC_2_SQRT_PI * 0.044715),
        _ => unreachable!("no row has the constant {name}"),
    }
}

impl Function {
    pub fn is_predicate(&self) -> bool {
        PREDICATES.iter().any(|predicate| predicate.name == self.name)
    }

    /// Whether the argument in that place is a bool.
    pub fn takes_bool(&self, place: usize) -> bool {
        self.name.starts_with("logical") || self.name == "where_cond" && place == 0
    }

    /// Whether the argument in that place is a setting, which cannot be a tensor.
    pub fn takes_setting(&self, place: usize) -> bool {
        !self.rules.is_empty() && place >= self.rules.len()
    }
}

/// The function that a user calls by that name.
pub fn public(name: &str) -> Option<&'static Function> {
    REAL.iter().chain(PREDICATES).find(|function| function.name == name)
}

/// The row of that name, if there is one.
pub fn any(name: &str) -> Option<&'static Function> {
    public(name).or_else(|| GELU_TANH.iter().chain(HELPERS).find(|function| function.name == name))
}

/// The name in a formula of a method that Rust's floats call otherwise.
pub fn spelling(name: &str) -> Option<&'static str> {
    Some(match name {
        "ln" => "log",
        "ln_1p" => "log1p",
        "exp_m1" => "expm1",
        "powi" | "powf" => "pow",
        "recip" => "reciprocal",
        "signum" => "sign",
        "max" => "maximum",
        "min" => "minimum",
        "is_nan" => "isnan",
        "is_infinite" => "isinf",
        "is_finite" => "isfinite",
        _ => return None,
    })
}

/// The function that an operator stands for.
pub fn binary(op: &BinOp) -> Option<&'static str> {
    Some(match op {
        BinOp::Add(_) => "add",
        BinOp::Sub(_) => "sub",
        BinOp::Mul(_) => "mul",
        BinOp::Div(_) => "div",
        BinOp::Rem(_) => "remainder",
        BinOp::Eq(_) => "eq",
        BinOp::Ne(_) => "ne",
        BinOp::Lt(_) => "lt",
        BinOp::Le(_) => "le",
        BinOp::Gt(_) => "gt",
        BinOp::Ge(_) => "ge",
        BinOp::BitAnd(_) | BinOp::And(_) => "logical_and",
        BinOp::BitOr(_) | BinOp::Or(_) => "logical_or",
        BinOp::BitXor(_) => "logical_xor",
        _ => return None,
    })
}

/// The function that a prefix stands for.
pub fn unary(op: &UnOp) -> Option<&'static str> {
    match op {
        UnOp::Neg(_) => Some("neg"),
        UnOp::Not(_) => Some("logical_not"),
        _ => None,
    }
}
