//! Dropping what users hang on a graph, without recursion.
//!
//! A hook or a function may capture a tensor, whose graph has another hook, and so on to any depth.

use std::any::Any;
use std::cell::RefCell;
use std::ops::Deref;

thread_local! {
    /// What waits for the outermost drop, while there is one.
    static WAITING: RefCell<Option<Vec<Box<dyn Any>>>> = const { RefCell::new(None) };
}

/// A value that is dropped by [`drop_unnested`].
pub(super) struct Unnested<T: 'static>(Option<T>);

impl<T> Unnested<T> {
    pub fn new(value: T) -> Self {
        Self(Some(value))
    }
}

impl<T> Deref for Unnested<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("it is there until the drop")
    }
}

impl<T> Drop for Unnested<T> {
    fn drop(&mut self) {
        drop_unnested(Box::new(self.0.take()));
    }
}

/// Drops `value`; but if this is part of dropping another, only once that is done.
fn drop_unnested(value: Box<dyn Any>) {
    struct Close<'a>(&'a RefCell<Option<Vec<Box<dyn Any>>>>);
    impl Drop for Close<'_> {
        fn drop(&mut self) {
            self.0.take();
        }
    }
    // A thread that is ending may have no list any more, and then drops the value with the closure.
    let _ = WAITING.try_with(|waiting| {
        if let Some(values) = &mut *waiting.borrow_mut() {
            return values.push(value);
        }
        waiting.replace(Some(Vec::new()));
        let _close = Close(waiting);
        drop(value);
        std::iter::from_fn(|| waiting.borrow_mut().as_mut()?.pop()).for_each(drop);
    });
}
