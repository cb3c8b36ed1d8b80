//! Copies and the user's closures on views, through the strided driver.

use super::{View, ViewMut};
use crate::array::Array;
use crate::element::Element;
use crate::layout::Layout;
use crate::ops::user::{each, input};
use crate::strided::{self, Body, GRAIN, Operand, Run};
use crate::{ensure, error, error::Result, shape};

impl<T: Copy> View<'_, T> {
    fn operand(&self) -> Operand<'_> {
        Operand::opaque(self.memory.as_ptr().cast(), &self.layout, size_of::<T>())
    }

    /// The elements in row-major order.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        let mut values = Vec::<T>::new();
        let layout = Layout::contiguous(self.layout.dims())?;
        let len = layout.numel();
        values
            .try_reserve_exact(len)
            .map_err(|_| error!(Memory, "cannot allocate {len} elements"))?;
        let output = Operand::opaque(values.as_mut_ptr().cast(), &layout, size_of::<T>());
        // SAFETY: the copy fills the room just reserved.
        unsafe {
            copy(output, self.operand(), false);
            values.set_len(len);
        }
        Ok(values)
    }

    /// A row-major copy.
    pub fn to_array(&self) -> Result<Array>
    where
        T: Element,
    {
        let memory = self.memory.as_ptr().cast();
        let dtype = T::DTYPE;
        // SAFETY: the copy fills the new array, which has the view's shape and type.
        unsafe {
            let array = Array::uninit(dtype, Layout::contiguous(self.layout.dims())?)?;
            let output = Operand::output(array.first(), array.layout(), dtype, dtype);
            let streamed = strided::is_streamed(array.numel() * dtype.size());
            copy(output, Operand::input(memory, &self.layout, dtype, dtype), streamed);
            Ok(array)
        }
    }
}

impl<T: Copy> ViewMut<'_, T> {
    /// Sets every element.
    pub fn fill(&mut self, value: &T) {
        let single = Layout::contiguous(&[]).expect("one element can be counted");
        let input = Operand::opaque(std::ptr::from_ref(value).cast(), &single, size_of::<T>());
        // SAFETY: the view is exclusive, so `value` is none of its elements.
        unsafe { copy(self.view.operand(), input, false) }
    }
}

impl<T: Copy + Send> ViewMut<'_, T> {
    /// Sets each element to `f` of that of `a`, which is broadcast.
    pub fn assign_map<A: Copy + Sync>(
        &mut self,
        a: &View<A>,
        f: impl Fn(A) -> T + Sync,
    ) -> Result<()> {
        // SAFETY: the loop reads the input as its own type, and only writes the output.
        unsafe {
            let body = each(
                #[inline(always)]
                |_, run, i| f(input(run, 0, i)),
            );
            drive(&[self.view.operand().write_only(), a.operand()], &body)
        }
    }

    /// Sets each element to `f` of those of `a` and `b`, which are broadcast.
    pub fn assign_zip<A: Copy + Sync, B: Copy + Sync>(
        &mut self,
        a: &View<A>,
        b: &View<B>,
        f: impl Fn(A, B) -> T + Sync,
    ) -> Result<()> {
        // SAFETY: the loop reads the inputs as their own types, and only writes the output.
        unsafe {
            let body = each(
                #[inline(always)]
                |_, run, i| f(input(run, 0, i), input(run, 1, i)),
            );
            drive(&[self.view.operand().write_only(), a.operand(), b.operand()], &body)
        }
    }

    /// Sets each element to `f` of itself.
    pub fn map_in_place(&mut self, f: impl Fn(T) -> T + Sync) -> Result<()> {
        // SAFETY: the output reaches the loop with its values.
        unsafe {
            let body = each(
                #[inline(always)]
                |old, _, _| f(old.assume_init()),
            );
            drive(&[self.view.operand()], &body)
        }
    }

    /// Sets each element to `f` of itself and that of `a`, which is broadcast.
    pub fn zip_in_place<A: Copy + Sync>(
        &mut self,
        a: &View<A>,
        f: impl Fn(T, A) -> T + Sync,
    ) -> Result<()> {
        // SAFETY: the output reaches the loop with its values, and the input is of its own type.
        unsafe {
            let body = each(
                #[inline(always)]
                |old, run, i| f(old.assume_init(), input(run, 0, i)),
            );
            drive(&[self.view.operand(), a.operand()], &body)
        }
    }
}

/// The elements in one task, which are fewer where they are larger than any number.
fn grain(operands: &[Operand]) -> usize {
    let widest = operands.iter().map(Operand::size).fold(size_of::<u64>(), usize::max);
    (GRAIN * size_of::<u64>()).div_ceil(widest)
}

/// # Safety
/// As for [`strided::drive`], except that this checks the shapes.
unsafe fn drive(operands: &[Operand], body: Body) -> Result<()> {
    let target = operands[0].dims();
    for dims in operands[1..].iter().map(Operand::dims) {
        let fits = shape::broadcasts_to(dims, target);
        ensure!(fits, Shape, "Cannot broadcast tensor shape {dims:?} to {target:?}");
    }
    // SAFETY: the caller's promise, and the check above.
    unsafe { strided::drive(operands, grain(operands), false, body) };
    Ok(())
}

/// Moves bytes and runs none of the user's code, so the type need not be `Send` or `Sync`.
///
/// # Safety
/// As for [`strided::drive`], and both operands are of the same `Copy` type.
unsafe fn copy(output: Operand, input: Operand, streamed: bool) {
    let operands = [output.write_only(), input];
    let size = input.size();
    // SAFETY: both sides of a run have `len` elements of `size` bytes.
    let body =
        |run: &Run| unsafe { run.out.copy_from_nonoverlapping(run.inputs[0], run.len * size) };
    if size > 0 {
        // SAFETY: the caller's promise.
        unsafe { strided::drive(&operands, grain(&operands), streamed, &body) }
    }
}
