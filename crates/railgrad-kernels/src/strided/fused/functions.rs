//! What formulas are made of. Each function is a module with its `LOOP`, and gives the bits of the op
//! of its name. A truth is 0 or 1.

#![allow(missing_docs, reason = "each is the op of that name")]

use super::loops::{Busy, Costly, Loop, Segment};
use crate::math;
use crate::number::{Float, Real};
use crate::ops::binary::{self, FromFmod};
use crate::simd::Isa;
use crate::strided::Formula;
use std::hint::select_unpredictable;

#[inline(always)]
fn truth<T: Float>(holds: bool) -> T {
    select_unpredictable(holds, T::ONE, T::ZERO)
}

/// The nearest whole number, or the even one of two. Past `whole`, no float has a fraction.
#[inline(always)]
fn round_ties_even<T: Float>(x: T) -> T {
    let whole = T::of((1u64 << T::FRACTION_BITS) as f64);
    select_unpredictable(x.abs() < whole, (x.abs() + whole - whole).copysign(x), x)
}

/// Each row is an instruction or two. A user's [`Segment`] inlines its `of`.
macro_rules! cheap {
    ($($name:ident($($x:ident),+) = $body:expr;)+) => {$(
        pub mod $name {
            use super::*;

            const N: usize = [$(stringify!($x)),+].len();

            #[inline(always)]
            pub fn of<T: Float>($($x: T),+) -> T {
                $body
            }

            struct Alone;

            impl Segment<N, 1> for Alone {
                #[inline(always)]
                fn of<T: Float>([$($x),+]: [T; N]) -> [T; 1] {
                    [of($($x),+)]
                }
            }

            pub static LOOP: Loop = Loop::of::<Alone, N, 1>();
        }
    )+};
}

cheap! {
    copy(x) = x;
    neg(x) = -x;
    abs(x) = x.abs();
    sqrt(x) = x.sqrt();
    floor(x) = x.floor();
    trunc(x) = x.trunc();
    round(x) = round_ties_even(x);
    add(a, b) = a + b;
    sub(a, b) = a - b;
    mul(a, b) = a * b;
    div(a, b) = a / b;
    maximum(a, b) = a.maximum(b);
    minimum(a, b) = a.minimum(b);
    eq(a, b) = truth(a == b);
    ne(a, b) = truth(a != b);
    lt(a, b) = truth(a < b);
    le(a, b) = truth(a <= b);
    logical_and(a, b) = truth((a != T::ZERO) & (b != T::ZERO));
    logical_or(a, b) = truth((a != T::ZERO) | (b != T::ZERO));
    where_cond(holds, a, b) = select_unpredictable(holds != T::ZERO, a, b);
}

/// Each row is a function of many steps. One with a shortcut goes on with the test of whether that
/// is right, and with its results for any arguments.
macro_rules! costly {
    ($(
        $name:ident: $reads:literal -> $writes:literal,
        |$isa:ident, $x:pat_param| $of:expr $(, if $is_ordinary:expr, else $of_any:expr)?;
    )+) => {$(
        pub mod $name {
            use super::*;

            struct Function;

            impl Costly<$reads, $writes> for Function {
                #[inline(always)]
                fn of<T: Float>($isa: impl Isa, $x: [T; $reads]) -> [T; $writes] {
                    $of
                }
                $(
                    #[inline(always)]
                    #[allow(unused_variables, reason = "few tests depend on the level")]
                    fn is_ordinary<T: Float>($isa: impl Isa, $x: [T; $reads]) -> bool {
                        $is_ordinary
                    }

                    #[inline(always)]
                    fn of_any<T: Float>($isa: impl Isa, $x: [T; $reads]) -> [T; $writes] {
                        $of_any
                    }
                )?
            }

            pub static LOOP: Loop = Loop::costly::<Function, $reads, $writes>();
        }
    )+};
}

costly! {
    exp2: 1 -> 1, |isa, [x]| [math::exp2(isa, x)];
    expm1: 1 -> 1, |isa, [x]| [math::exp_m1(isa, x)];
    log: 1 -> 1, |isa, [x]| [math::ln(isa, x)];
    log2: 1 -> 1, |isa, [x]| [math::log2(isa, x)];
    log10: 1 -> 1, |isa, [x]| [math::log10(isa, x)];
    log1p: 1 -> 1, |isa, [x]| [math::ln_1p(isa, x)];
    asin: 1 -> 1, |isa, [x]| [math::asin(isa, x)];
    acos: 1 -> 1, |isa, [x]| [math::acos(isa, x)];
    sinh: 1 -> 1, |isa, [x]| [math::sinh(isa, x)];
    cosh: 1 -> 1, |isa, [x]| [math::cosh(isa, x)];
    tanh: 1 -> 1, |isa, [x]| [math::tanh(isa, x)];
    asinh: 1 -> 1, |isa, [x]| [math::asinh(isa, x)];
    acosh: 1 -> 1, |isa, [x]| [math::acosh(isa, x)];
    atanh: 1 -> 1, |isa, [x]| [math::atanh(isa, x)];
    power: 2 -> 1, |isa, [a, b]| [math::pow(isa, a, b)];
    atan2: 2 -> 1, |isa, [a, b]| [math::atan2(isa, a, b)];
    hypot: 2 -> 1, |isa, [a, b]| [math::hypot(isa, a, b)];
    logaddexp: 2 -> 1, |isa, [a, b]| [math::logaddexp(isa, a, b)];
    gelu: 1 -> 1, |isa, [x]| [math::gelu_near(isa, x)],
        if math::is_gelu_near(isa, x), else [math::gelu(isa, x)];
    sin: 1 -> 1, |isa, [x]| [math::sin_near(isa, x)], if math::is_near(x), else [math::sin(isa, x)];
    cos: 1 -> 1, |isa, [x]| [math::cos_near(isa, x)], if math::is_near(x), else [math::cos(isa, x)];
    tan: 1 -> 1, |isa, [x]| [math::tan_near(isa, x)], if math::is_near(x), else [math::tan(isa, x)];
    sin_cos: 1 -> 2, |isa, [x]| [math::sin_near(isa, x), math::cos_near(isa, x)],
        if math::is_near(x), else [math::sin(isa, x), math::cos(isa, x)];
    remainder: 2 -> 1, |isa, x| [FromFmod(binary::remainder::<T>).of(isa, x)],
        if FromFmod(binary::remainder::<T>).is_ordinary(isa, x),
        else [FromFmod(binary::remainder::<T>).of_any(isa, x)];
    floor_divide: 2 -> 1, |isa, x| [FromFmod(binary::floor_divide::<T>).of(isa, x)],
        if FromFmod(binary::floor_divide::<T>).is_ordinary(isa, x),
        else [FromFmod(binary::floor_divide::<T>).of_any(isa, x)];
}

/// Each name is a costly function of `math` that can run in lockstep.
macro_rules! busy {
    ($($name:ident),+) => {$(
        pub mod $name {
            use super::*;

            struct Function;

            impl Busy for Function {
                #[inline(always)]
                fn of<T: Real>(isa: impl Isa, x: T) -> T {
                    math::$name(isa, x)
                }
            }

            pub static LOOP: Loop = Loop::busy::<Function>();
        }
    )+};
}

busy!(exp, erf, sigmoid, gelu_gate, gelu_slope);
