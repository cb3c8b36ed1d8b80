//! Parameters, buffers and modes as a checkpoint's first run found them, kept for its replays.
//!
//! A replay works on copies of these. So it computes what the first run did, whatever has been
//! stepped or switched since, and its own updates change nothing.

use super::lock;
use std::any::Any;
use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::{Arc, Mutex};

type Shared = Arc<dyn Any + Send + Sync>;

thread_local! {
    /// The runs of checkpoints that this thread is in, the innermost last.
    static SCOPES: RefCell<Vec<Scope>> = const { RefCell::new(Vec::new()) };
}

/// By a cell's address: the cell, which keeps that address taken, and its copy.
#[derive(Clone, Default)]
pub(super) struct Snapshots(Arc<Mutex<HashMap<usize, (Shared, Shared)>>>);

struct Scope {
    snapshots: Snapshots,
    /// Only a replay has these.
    working_copies: Option<HashMap<usize, Shared>>,
}

/// Ends a run when it is dropped.
pub(super) struct Entered(());

impl Snapshots {
    pub fn record(&self) -> Entered {
        self.enter(None)
    }

    pub fn replay(&self) -> Entered {
        self.enter(Some(HashMap::new()))
    }

    fn enter(&self, working_copies: Option<HashMap<usize, Shared>>) -> Entered {
        SCOPES.with_borrow_mut(|all| all.push(Scope { snapshots: self.clone(), working_copies }));
        Entered(())
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        SCOPES.with_borrow_mut(Vec::pop);
    }
}

/// What this thread is to read and write for `cell`: the cell itself, unless this is a replay.
#[inline]
pub(crate) fn current_cell<T: Any + Send + Sync>(
    cell: &Arc<T>,
    copy: fn(&T) -> T,
) -> Cow<'_, Arc<T>> {
    // A thread that is ending may have lost the list, and is in no checkpoint.
    let working_copy = SCOPES.try_with(|all| {
        let all = &mut *all.borrow_mut();
        if all.is_empty() { None } else { visit(all, cell, copy) }
    });
    working_copy.ok().flatten().map_or(Cow::Borrowed(cell), Cow::Owned)
}

/// The innermost replay's copy of `cell`, if any. The first runs inside that replay take note of it.
fn visit<T: Any + Send + Sync>(
    scopes: &mut [Scope],
    cell: &Arc<T>,
    copy: fn(&T) -> T,
) -> Option<Arc<T>> {
    let typed = |any: &Shared| any.clone().downcast::<T>().expect("a copy has its cell's type");
    let address = Arc::as_ptr(cell).addr();
    let innermost_replay = scopes.iter().rposition(|scope| scope.working_copies.is_some());
    let mut working_copy = None;
    for Scope { snapshots, working_copies } in &mut scopes[innermost_replay.unwrap_or(0)..] {
        let mut snapshots = lock(&snapshots.0);
        if let Some(copies) = working_copies {
            working_copy = snapshots.get(&address).map(|(_, snapshot)| {
                typed(copies.entry(address).or_insert_with(|| Arc::new(copy(&typed(snapshot)))))
            });
        } else {
            let seen = working_copy.as_ref().unwrap_or(cell);
            snapshots.entry(address).or_insert_with(|| (cell.clone(), Arc::new(copy(seen))));
        }
    }
    working_copy
}
