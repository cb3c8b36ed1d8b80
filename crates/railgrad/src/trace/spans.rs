//! Making a span that is named after its op, and holds its shapes.

use crate::Tensor;
use crate::args::Arg;
use crate::autograd::Node;
use std::borrow::Borrow;
use std::cell::Cell;
use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::{Mutex, OnceLock, PoisonError};
use tracing::field::{FieldSet, Value};
use tracing::level_filters::{LevelFilter, STATIC_MAX_LEVEL};
use tracing::span::{EnteredSpan, Span};
use tracing::{Level, Metadata, dispatcher};
use tracing_core::{Callsite, Interest, Kind, callsite, identify_callsite};

/// The most shapes that a span spells out: a `cat` or an optimizer may have thousands.
const LISTED_SHAPES: usize = 8;

thread_local! {
    /// Whether an op's span is open. The ops that it is made of get none, so that times add up.
    static IS_IN_OP: Cell<bool> = const { Cell::new(false) };
}

/// The open span of an op.
pub(crate) struct OpSpan {
    _entered: EnteredSpan,
}

impl Drop for OpSpan {
    fn drop(&mut self) {
        IS_IN_OP.set(false);
    }
}

/// Whether any subscriber takes spans as fine as these.
#[inline]
fn is_wanted() -> bool {
    Level::TRACE <= STATIC_MAX_LEVEL && Level::TRACE <= LevelFilter::current()
}

#[inline]
pub(crate) fn op(name: &'static str, inputs: impl Fn(&mut Shapes)) -> Option<OpSpan> {
    if !is_wanted() || IS_IN_OP.get() {
        return None;
    }
    let _entered = enter(Site::of(name, ""), &inputs)?;
    IS_IN_OP.set(true);
    Some(OpSpan { _entered })
}

/// The ops of the rule get spans inside it.
#[inline]
pub(crate) fn backward(node: &Node, grads: &[Option<Tensor>]) -> Option<EnteredSpan> {
    if !is_wanted() {
        return None;
    }
    enter(Site::of(node.name, " backward"), &|shapes| {
        grads.iter().for_each(|grad| grad.note(shapes));
        let mut inputs = Shapes::default();
        node.inputs.iter().flatten().for_each(|input| inputs.push(&input.signature().dims));
        if inputs.count > 0 {
            let _ = write!(shapes.text, " -> {}", inputs.text);
        }
    })
}

fn enter(site: &'static Metadata<'static>, inputs: &dyn Fn(&mut Shapes)) -> Option<EnteredSpan> {
    if !dispatcher::get_default(|subscriber| subscriber.enabled(site)) {
        return None;
    }
    let mut shapes = Shapes::default();
    inputs(&mut shapes);
    let field = site.fields().iter().next()?;
    let values = [(&field, Some(&shapes.text as &dyn Value))];
    Some(Span::new(site, &site.fields().value_set(&values)).entered())
}

/// What `tracing`'s macros make for a name in the source, made for one that is known at run time.
#[derive(Default)]
struct Site(OnceLock<Metadata<'static>>);

impl Site {
    /// Each is made once and never freed. The names are the program's own, so there are few.
    fn of(name: &'static str, suffix: &'static str) -> &'static Metadata<'static> {
        static SITES: Mutex<BTreeMap<[&str; 2], &Site>> = Mutex::new(BTreeMap::new());
        let mut sites = SITES.lock().unwrap_or_else(PoisonError::into_inner);
        let site = *sites.entry([name, suffix]).or_insert_with(|| {
            let site: &'static Site = Box::leak(Box::default());
            let name = format!("{name}{suffix}").leak();
            let fields = FieldSet::new(&["shapes"], identify_callsite!(site));
            site.0.get_or_init(|| {
                Metadata::new(name, "railgrad", Level::TRACE, None, None, None, fields, Kind::SPAN)
            });
            callsite::register(site);
            site
        });
        site.metadata()
    }
}

impl Callsite for Site {
    /// The subscriber is asked each time.
    fn set_interest(&self, _: Interest) {}

    fn metadata(&self) -> &Metadata<'_> {
        self.0.get().expect("set before the site is registered")
    }
}

/// The text of a span's field `shapes`.
#[derive(Default)]
pub(crate) struct Shapes {
    text: String,
    count: usize,
}

impl Shapes {
    pub fn push(&mut self, dims: &[usize]) {
        let _ = match self.count {
            0 => write!(self.text, "{dims:?}"),
            1..LISTED_SHAPES => write!(self.text, " {dims:?}"),
            LISTED_SHAPES => write!(self.text, " ..."),
            _ => Ok(()),
        };
        self.count += 1;
    }
}

/// An argument that may hold tensors.
pub(crate) trait Shaped {
    fn note(&self, shapes: &mut Shapes);
}

macro_rules! shaped {
    ($([$($generics:tt)*] $type:ty => |$self:ident, $shapes:ident| $note:expr;)+) => {$(
        impl<$($generics)*> Shaped for $type {
            fn note(&$self, $shapes: &mut Shapes) {
                $note
            }
        }
    )+};
}

shaped! {
    [] Tensor => |self, shapes| shapes.push(self.dims());
    [] Arg<'_> => |self, shapes| self.tensor().note(shapes);
    [T: Borrow<Tensor>] [T] => |self, shapes| self.iter().for_each(|x| x.borrow().note(shapes));
    [T: Shaped] Option<T> => |self, shapes| self.iter().for_each(|x| x.note(shapes));
    [T: Shaped, const N: usize] [T; N] => |self, shapes| self.iter().for_each(|x| x.note(shapes));
    [T: Shaped + ?Sized] &T => |self, shapes| T::note(self, shapes);
    [T: Shaped + ?Sized] &mut T => |self, shapes| T::note(self, shapes);
}
