//! Ops that draw random numbers, each time the same ones.

use crate::harness::{normal, table};
use railgrad::Generator;

table! {
    dropout: [normal([3, 5])] => |[x]| Generator::new(3).run(|| x.dropout(0.4)) * x;
}
