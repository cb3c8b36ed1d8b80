//! Element-wise functions.

use crate::case::{Arguments, either};
use railgrad::{CloseOptions, NanToNumOptions, Tensor};

pub fn call(op: &str, a: &Arguments) -> Option<Vec<Tensor>> {
    let (x, other) = (|| a.tensor("input"), || a.tensor("other"));
    Some(vec![match op {
        "rsqrt" => x().rsqrt(),
        "reciprocal" => x().reciprocal(),
        "square" => x().square(),
        "exp2" => x().exp2(),
        "expm1" => x().expm1(),
        "log2" => x().log2(),
        "log10" => x().log10(),
        "log1p" => x().log1p(),
        "sin" => x().sin(),
        "cos" => x().cos(),
        "tan" => x().tan(),
        "asin" => x().asin(),
        "acos" => x().acos(),
        "atan" => x().atan(),
        "sinh" => x().sinh(),
        "cosh" => x().cosh(),
        "asinh" => x().asinh(),
        "acosh" => x().acosh(),
        "atanh" => x().atanh(),
        "erf" => x().erf(),
        "floor" => x().floor(),
        "ceil" => x().ceil(),
        "round" => x().round(),
        "trunc" => x().trunc(),
        "sign" => x().sign(),
        "isnan" => x().isnan(),
        "isinf" => x().isinf(),
        "isfinite" => x().isfinite(),
        "logical_not" => x().logical_not(),
        "bitwise_not" => !x(),
        "atan2" => x().atan2(other()),
        "hypot" => x().hypot(other()),
        "logaddexp" => x().logaddexp(other()),
        "logical_and" => x().logical_and(other()),
        "logical_or" => x().logical_or(other()),
        "logical_xor" => x().logical_xor(other()),
        "remainder" => either!(a.operand("other"), y => x().remainder(y)),
        "fmod" => either!(a.operand("other"), y => x().fmod(y)),
        "floor_divide" => either!(a.operand("other"), y => x().floor_divide(y)),
        "bitwise_and" => either!(a.operand("other"), y => x().bitwise_and(y)),
        "bitwise_or" => either!(a.operand("other"), y => x().bitwise_or(y)),
        "bitwise_xor" => either!(a.operand("other"), y => x().bitwise_xor(y)),
        "bitwise_left_shift" => either!(a.operand("other"), y => x().bitwise_left_shift(y)),
        "bitwise_right_shift" => either!(a.operand("other"), y => x().bitwise_right_shift(y)),
        "lerp" => either!(a.operand("weight"), weight => x().lerp(a.tensor("end"), weight)),
        "addcmul" => x().addcmul(a.tensor("tensor1"), a.tensor("tensor2"), a.scalar("value")),
        "nan_to_num" => {
            let bound = |name| a.optional(name, Arguments::float).into_iter();
            let options = NanToNumOptions::new().nan(a.float("nan"));
            let options = bound("posinf").fold(options, NanToNumOptions::posinf);
            x().nan_to_num_with(bound("neginf").fold(options, NanToNumOptions::neginf))
        }
        "isclose" => {
            let options = CloseOptions::new().rtol(a.float("rtol")).atol(a.float("atol"));
            x().isclose_with(other(), options.equal_nan(a.flag("equal_nan")))
        }
        _ => return None,
    }])
}
