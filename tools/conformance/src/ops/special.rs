//! Special functions, and other element-wise ops.

use crate::case::{Arguments, either};
use railgrad::{Tensor, special};

pub fn call(op: &str, a: &Arguments) -> Option<Vec<Tensor>> {
    let x = || a.tensor("input");
    let other = || a.tensor("other");
    Some(vec![match op {
        "lgamma" => x().lgamma(),
        "digamma" => x().digamma(),
        "polygamma" => x().polygamma(a.size("n")),
        "erfc" => x().erfc(),
        "erfinv" => x().erfinv(),
        "erfcx" => special::erfcx(x()),
        "logit" => match a.optional("eps", Arguments::float) {
            Some(eps) => x().logit_with(eps),
            None => x().logit(),
        },
        "sinc" => x().sinc(),
        "frac" => x().frac(),
        "signbit" => x().signbit(),
        "isposinf" => x().isposinf(),
        "isneginf" => x().isneginf(),
        "copysign" => either!(a.operand("other"), sign => x().copysign(sign)),
        "xlogy" => x().xlogy(other()),
        "xlog1py" => special::xlog1py(x(), other()),
        "entr" => special::entr(x()),
        "ndtr" => special::ndtr(x()),
        "ndtri" => special::ndtri(x()),
        "log_ndtr" => special::log_ndtr(x()),
        "i0" => x().i0(),
        "i0e" => special::i0e(x()),
        "i1" => special::i1(x()),
        "fmax" => x().fmax(other()),
        "fmin" => x().fmin(other()),
        "heaviside" => x().heaviside(a.tensor("values")),
        "nextafter" => x().nextafter(other()),
        "gcd" => x().gcd(other()),
        "lcm" => x().lcm(other()),
        "deg2rad" => x().deg2rad(),
        "rad2deg" => x().rad2deg(),
        "logaddexp2" => x().logaddexp2(other()),
        "addcdiv" => x().addcdiv(a.tensor("tensor1"), a.tensor("tensor2"), a.scalar("value")),
        _ => return None,
    }])
}
