//! The feature `tracing`: which spans there are, and what they hold.

use railgrad::prelude::*;
use std::fmt::Debug;
use std::panic::catch_unwind;
use std::sync::{Arc, Mutex};
use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id};
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::registry::{LookupSpan, Registry};

/// A line for each span, indented by its depth.
#[derive(Clone, Default)]
struct Lines(Arc<Mutex<Vec<String>>>);

impl<S: tracing::Subscriber + for<'a> LookupSpan<'a>> tracing_subscriber::Layer<S> for Lines {
    fn on_new_span(&self, span: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        assert_eq!(span.metadata().target(), "railgrad");
        let depth = context.span_scope(id).unwrap().count() - 1;
        let mut line = "  ".repeat(depth) + span.metadata().name();
        span.record(&mut |field: &Field, value: &dyn Debug| line += &format!(" {field}={value:?}"));
        self.0.lock().unwrap().push(line.replace("shapes=", "").replace('"', "").trim_end().into());
    }
}

fn spans_at<R>(level: LevelFilter, body: impl FnOnce() -> R) -> Vec<String> {
    let lines = Lines::default();
    tracing::subscriber::with_default(Registry::default().with(lines.clone()).with(level), body);
    lines.0.lock().unwrap().clone()
}

fn spans<R>(body: impl FnOnce() -> R) -> Vec<String> {
    spans_at(LevelFilter::TRACE, body)
}

#[test]
fn each_call_has_one_span_with_the_shapes_of_its_tensors() {
    let (x, row, labels) = (Tensor::ones([2, 3]), Tensor::ones([3]), Tensor::from([0, 2]));
    assert_eq!(spans(|| &x * &row + 1), ["mul [2, 3] [3]", "add [2, 3]"]);
    assert_eq!(spans(|| -x.exp()), ["exp [2, 3]", "neg [2, 3]"]);
    assert_eq!(spans(|| x.try_matmul(&row)), ["matmul [2, 3] [3]"]);
    assert_eq!(spans(|| x.lt(&row)), ["lt [2, 3] [3]"]);
    assert_eq!(spans(|| x.argmax_dim(1, false)), ["argmax_dim [2, 3]"]);
    assert_eq!(spans(|| x.cross_entropy(&labels)), ["cross_entropy [2, 3] [2]"]);
    assert_eq!(spans(|| x.map(|x: f32| x)), ["map [2, 3]"]);
    assert_eq!(spans(|| Tensor::randn([4])), ["randn"]);
    assert_eq!(spans(|| *Box::new(x.clone()) -= &row), ["sub_assign [2, 3] [3]"]);
    let many = spans(|| Tensor::cat(&[&row; 100], 0));
    assert_eq!(many, [format!("cat {}...", "[3] ".repeat(8))]);
}

#[test]
fn backward_rules_and_optimizer_steps_have_spans() {
    let (layer, x) = (nn::Linear::new(3, 4), Tensor::ones([2, 3]));
    let mut optimizer = optim::AdamW::new(layer.parameters(), 0.1);
    let lines = spans(|| {
        layer.forward(&x).exp().sum().backward(None);
        optimizer.step();
    });
    let place = |line: &str| lines.iter().position(|other| other == line);
    let wanted = [
        "linear [2, 3] [4, 3] [4]",
        "sum backward [] -> [2, 4]",
        "exp backward [2, 4] -> [2, 4]",
        "  mul [2, 4] [2, 4]",
        "linear backward [2, 4] -> [4, 3] [4]",
        "AdamW::step [4, 3] [4]",
    ];
    assert!(place(wanted[0]).is_some() && wanted.map(place).is_sorted(), "{lines:#?}");
}

#[test]
fn a_coarser_subscriber_gets_none_and_a_panic_hides_no_later_ones() {
    let x = Tensor::ones([2]);
    assert!(spans_at(LevelFilter::DEBUG, || x.exp()).is_empty());
    let lines = spans(|| {
        assert!(catch_unwind(|| Tensor::ones([2]).reshape([3])).is_err());
        x.exp()
    });
    assert_eq!(lines, ["ones", "reshape [2]", "exp [2]"]);
}
