//! Parameters, buffers and modes as a checkpoint's first run found them, kept for its replays.
//!
//! A replay works on copies of these. So it computes what the first run did, whatever has been
//! stepped or switched since, and its own updates change nothing. A functional call substitutes cells in
//! the same way, so a checkpoint inside it keeps the substitutes.

use super::lock;
use std::any::Any;
use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::{Arc, Mutex};

type Shared = Arc<dyn Any + Send + Sync>;

thread_local! {
    /// The runs of checkpoints and the functional calls that this thread is in, the innermost last.
    static SCOPES: RefCell<Vec<Scope>> = const { RefCell::new(Vec::new()) };
}

/// By a cell's address: the cell, which keeps that address taken, and its copy.
#[derive(Clone, Default)]
pub(super) struct Snapshots(Arc<Mutex<HashMap<usize, (Shared, Shared)>>>);

enum Scope {
    FirstRun(Snapshots),
    /// With the working copies that it has made so far.
    Replay(Snapshots, HashMap<usize, Shared>),
    /// What stands in for the cell at each address.
    Substitutes(HashMap<usize, Shared>),
}

/// Ends a scope when it is dropped.
pub(crate) struct Entered(());

impl Snapshots {
    pub fn record(&self) -> Entered {
        enter(Scope::FirstRun(self.clone()))
    }

    pub fn replay(&self) -> Entered {
        enter(Scope::Replay(self.clone(), HashMap::new()))
    }
}

/// Has this thread take each of the `substitutes` for the cell at its address, which must stay taken.
pub(crate) fn substitute_cells(substitutes: HashMap<usize, Shared>) -> Entered {
    enter(Scope::Substitutes(substitutes))
}

fn enter(scope: Scope) -> Entered {
    SCOPES.with_borrow_mut(|all| all.push(scope));
    Entered(())
}

impl Drop for Entered {
    fn drop(&mut self) {
        SCOPES.with_borrow_mut(Vec::pop);
    }
}

/// What this thread is to read and write for `cell`: the cell itself, unless a scope has another.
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

/// The innermost copy of `cell` or substitute for it, if any. Each first run takes note of what it sees.
fn visit<T: Any + Send + Sync>(
    scopes: &mut [Scope],
    cell: &Arc<T>,
    copy: fn(&T) -> T,
) -> Option<Arc<T>> {
    let typed = |any: &Shared| any.clone().downcast::<T>().expect("a copy has its cell's type");
    let address = Arc::as_ptr(cell).addr();
    // A replay sees nothing of the scopes in which the backward pass happens to run.
    let innermost_replay = scopes.iter().rposition(|scope| matches!(scope, Scope::Replay(..)));
    let mut current = None;
    for scope in &mut scopes[innermost_replay.unwrap_or(0)..] {
        match scope {
            Scope::FirstRun(snapshots) => {
                let seen = current.as_ref().unwrap_or(cell);
                let mut snapshots = lock(&snapshots.0);
                snapshots.entry(address).or_insert_with(|| (cell.clone(), Arc::new(copy(seen))));
            }
            Scope::Replay(snapshots, copies) => {
                current = lock(&snapshots.0).get(&address).map(|(_, snapshot)| {
                    typed(copies.entry(address).or_insert_with(|| Arc::new(copy(&typed(snapshot)))))
                });
            }
            Scope::Substitutes(substitutes) => {
                current = substitutes.get(&address).map(typed).or(current)
            }
        }
    }
    current
}
