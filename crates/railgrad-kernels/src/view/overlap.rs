//! Tells whether two elements of a layout share a position, also where its strides interleave.

use crate::layout::Layout;
use crate::shape::sort_dims;
use crate::{ensure, error::Result};
use smallvec::SmallVec;

/// The steps after which the search gives up, a fraction of a second. The question is as hard as
/// subset sum, but takes about one step for each row of two dims that interleave.
const BUDGET: u32 = 1 << 22;

/// Fails if `layout`, which fits some memory, overlaps itself or cannot be shown not to.
pub(super) fn refuse(layout: &Layout) -> Result<()> {
    if !layout.may_overlap() {
        return Ok(());
    }
    let moving = layout.axes().filter(|&(size, _)| size > 1);
    let mut axes: SmallVec<[_; 8]> =
        moving.map(|(size, stride)| (size as i128 - 1, stride as i128)).collect();
    sort_dims(&mut axes, |&(_, stride)| -stride);
    let mut budget = BUDGET;
    let dims = layout.dims();
    let strides = layout.strides();
    ensure!(
        axes.iter().all(|&(_, stride)| stride > 0) && !closes(&axes, 0, false, &mut budget),
        Shape,
        "shape {dims:?} with strides {strides:?} {} itself, which a mutable view must not",
        if budget == 0 { "may overlap" } else { "overlaps" }
    );
    Ok(())
}

/// Whether moves along `axes`, each its last index and its stride, can close the `gap` between two
/// elements. `differ` says whether their indices differ already. True once the budget is spent.
fn closes(axes: &[(i128, i128)], gap: i128, differ: bool, budget: &mut u32) -> bool {
    let Some((&(last, stride), inner)) = axes.split_first() else { return differ && gap == 0 };
    // Only a move that leaves a gap within reach of the inner dims can lead anywhere. The first move
    // goes forward, since the two elements can swap their names.
    let reach: i128 = inner.iter().map(|(last, stride)| last * stride).sum();
    let back = (reach + gap).div_euclid(stride).min(if differ { last } else { 0 });
    let forward = (reach - gap).div_euclid(stride).min(last);
    (-back..=forward).any(|steps| {
        *budget = budget.saturating_sub(1);
        *budget == 0 || closes(inner, gap + steps * stride, differ || steps != 0, budget)
    })
}
