//! A right operand that is packed once, for many products.

use super::kernels;
use super::panel_gemv::MAX_PANELS;
use super::product::{Format, Product};
use crate::array::Array;
use crate::dtype::DType;
use crate::layout::Layout;
use crate::ops::copy;
use crate::{ensure, error::Result, with_float};

/// A K × N matrix of floats, laid out as this CPU multiplies by it soonest. Halves stay halves.
#[derive(Clone)]
pub struct PackedMatrix {
    /// Strided, it is the matrix itself. In panels, it has the rows of one below those of another.
    pub(super) elements: Array,
    pub(super) format: Format,
    k: usize,
    n: usize,
}

impl PackedMatrix {
    /// Packs `b` into panels, if `in_panels` allows it and it has the columns for a pass of the GEMV
    /// kernel. Otherwise it lies by columns, as dot products want it.
    pub(super) fn pack(b: &Array, in_panels: bool) -> Result<Self> {
        let dtype = b.dtype();
        ensure!(b.rank() == 2, Shape, "cannot pack shape {:?} as a matrix", b.dims());
        ensure!(dtype.is_float(), DType, "cannot pack a matrix of {dtype}");
        let k = b.dims()[0];
        let n = b.dims()[1];
        let nr = with_float!(dtype, T => kernels::current::<T>().registers().nr);
        if !in_panels || k == 0 || n < MAX_PANELS * nr {
            let elements = transposed(&copy::contiguous(&transposed(b), dtype)?);
            return Ok(Self { elements, format: Format::Strided, k, n });
        }
        let panels = n.div_ceil(nr);
        let mut elements = copy::full(&[panels * k, nr], 0.into(), dtype)?;
        let places = Layout::contiguous(&[panels, k, nr])?;
        // The whole panels, and then the last, which keeps its zeros past column N.
        for (first, count, width) in [(0, n / nr, nr), (n / nr, panels - n / nr, n % nr)] {
            if count > 0 {
                let columns = b.layout().narrow(1, first * nr, count * width);
                let split = columns.reshape(&[k, count, width]).expect("any dim can be split");
                let source = b.with_layout(split.transpose(0, 1));
                let region = places.narrow(0, first, count).narrow(2, 0, width);
                elements = copy::assign(elements, &region, (&source).into())?;
            }
        }
        Ok(Self { elements, format: Format::Panels, k, n })
    }

    /// The number of rows.
    pub fn k(&self) -> usize {
        self.k
    }

    /// The number of columns.
    pub fn n(&self) -> usize {
        self.n
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.elements.dtype()
    }

    /// The transpose of the matrix that was packed: N × K, and contiguous.
    pub fn unpack_transposed(&self) -> Result<Array> {
        let Self { ref elements, k, n, .. } = *self;
        if self.format == Format::Strided {
            return Ok(transposed(elements));
        }
        let nr = elements.dims()[1];
        let by_columns = Layout::contiguous(&[n.div_ceil(nr), k, nr])?.transpose(1, 2);
        let padded = copy::contiguous(&elements.with_layout(by_columns), self.dtype())?;
        Ok(padded.with_layout(Layout::contiguous(&[n, k])?))
    }

    /// Makes a product whose B has been taken from [`PackedMatrix::elements`] read it rightly.
    pub(super) fn describe(&self, product: &mut Product) {
        if self.format == Format::Panels {
            product.b_format = Format::Panels;
            product.b.row_stride = self.elements.dims()[1];
            product.b.col_stride = self.k;
        }
    }
}

fn transposed(matrix: &Array) -> Array {
    matrix.with_layout(matrix.layout().transpose(0, 1))
}
