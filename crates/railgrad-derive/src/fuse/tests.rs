//! What a formula refuses, and where the error points.

use super::{Refusal, Result, expand};
use proc_macro2::TokenStream;

fn expanded(source: &str) -> Result<TokenStream> {
    expand(&syn::parse_str(source).unwrap())
}

#[test]
fn an_error_points_at_what_cannot_be_fused() {
    let cases = [
        ("|x| x.exp() + x.softmax(0)", "softmax", "`softmax` cannot be fused"),
        ("|x| 1.0 + x.ln()", "ln", "write `log`"),
        ("|x| x.gelu_tanh()", "gelu_tanh", "cannot be fused"),
        ("|x| x.clamp(0.0)", "clamp", "`clamp(low, high)`"),
        ("|x| x * helper(x)", "helper", "cannot call a function"),
        ("|x, n| x << n", "<<", "operator"),
        ("|x| x[0] + 1.0", "x[0]", "but not this"),
        ("|x| x as f64", "x as f64", "but not this"),
        ("|x| if x + 1.0 { x } else { 0.0 }", "x + 1.0", "must be a bool"),
        ("|x| if x > 0.0 { x }", "if x > 0.0 { x }", "needs an `else`"),
        ("|x| 1.0 - (x > 0.0)", "(x > 0.0)", "bools have no negative"),
        ("|x, slope| x.leaky_relu(slope * 2.0)", "slope * 2.0", "not an argument"),
        ("|x| { let mut y = x; y }", "mut y", "plain names"),
        ("|x| { x += 1.0; x }", "x += 1.0;", "only statement"),
        ("|x| { let y = (x, x); y }", "(x, x)", "only the results"),
        ("|x: f32| x", "x: f32", "plain names"),
        ("|x, x| x", "x", "two arguments"),
        ("#[inline] |x| x", "#[inline]", "only attribute"),
        ("x + 1.0", "x + 1.0", "is a closure"),
    ];
    for (source, expected_culprit, expected) in cases {
        let Refusal { culprit, message } = expanded(source).expect_err(source);
        assert!(message.contains(expected), "{source}: {message}");
        assert_eq!(culprit.to_string().replace(' ', ""), expected_culprit.replace(' ', ""));
    }
}

#[test]
fn a_field_or_a_path_that_ends_in_an_argument_s_name_is_captured() {
    let code = expanded("|k| k * (self.k * limits::k)").ok().unwrap().to_string();
    assert!(code.contains("number (self . k * limits :: k)"), "{code}");
}
