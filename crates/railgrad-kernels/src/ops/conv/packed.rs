//! Filters that are packed once, for many passes in one direction.

use super::algorithm::{Goal, admits_winograd, has_few_filters, is_masked, is_pointwise};
use super::convolution::{Convolution, Operands, Weight};
use super::filters::{FilterShape, Filters, Strided};
use super::geometry::{Axes, Direction, Sweep};
use super::panels::Prepacked;
use super::winograd::{Scheme, Tiles};
use super::{implicit_gemm, microkernel};
use crate::array::Array;
use crate::dtype::{DType, computing};
use crate::epilogue::Epilogue;
use crate::gemm::{PackedMatrix, prepack};
use crate::ops::copy::into_dtype;
use crate::ops::window::{Slide, Window};
use crate::{ensure, error::Result, with_float};
use std::sync::Arc;

/// The filters of a convolution of float images, or of its transpose, in the form of each algorithm
/// that an input has chosen.
#[derive(Clone)]
pub struct PackedFilters {
    dims: [usize; 4],
    dtype: DType,
    groups: usize,
    direction: Direction,
    is_masked: bool,
    /// The weight, unless the matrix serves every input. Without a matrix, halves are widened.
    strided: Option<Array>,
    /// The channels by the filters, of a pointwise convolution.
    matrix: Option<PackedMatrix>,
    panels: Arc<Prepacked>,
}

impl PackedFilters {
    /// Packs a `weight` that has filters, and fits the `windows` and the `groups`.
    pub fn new(
        weight: &Array,
        windows: [Window; 3],
        groups: usize,
        is_transposed: bool,
    ) -> Result<Self> {
        let dtype = weight.dtype();
        ensure!(dtype.is_float(), DType, "needs a weight of floats, but got {dtype}");
        let dims: [usize; 4] = weight.dims().try_into().expect("four dims");
        assert!([1, dims[2], dims[3]] == windows.map(|window| window.taps));
        assert!(dims[0] > 0 && dims[0].is_multiple_of(groups));
        let direction = if is_transposed { Direction::Transposed } else { Direction::Forward };
        let shape = FilterShape::new(&dims, groups, direction);
        let mut packed = Self {
            dims,
            dtype,
            groups,
            direction,
            is_masked: is_masked(weight, groups),
            strided: None,
            matrix: None,
            panels: Arc::default(),
        };
        if is_pointwise(windows.into(), shape) {
            let order = if is_transposed { [0, 1] } else { [1, 0] };
            packed.matrix = Some(prepack(&weight.with_layout(weight.layout().permute(&order)))?);
            packed.strided = (is_transposed || has_few_filters(shape)).then(|| weight.clone());
            return Ok(packed);
        }
        let weight = into_dtype(weight.clone(), computing(dtype)?)?;
        // The form of the others depends on the input, and is packed when that chooses it.
        if !is_transposed && !packed.suits_winograd(windows.into(), shape) {
            packed.pack_panels(&weight, shape)?;
        }
        Ok(Self { strided: Some(weight), ..packed })
    }

    fn suits_winograd(&self, windows: Axes<Window>, shape: FilterShape) -> bool {
        let sweeps = windows.map(|window| Sweep::of(Slide { window, input: 1, output: 1 }));
        let fits =
            |scheme: Scheme| scheme.is_compact(shape) && Tiles::new(scheme, sweeps).is_some();
        admits_winograd(shape, self.dtype, self.is_masked) && Scheme::ALL.into_iter().any(fits)
    }

    /// Packs the panels of implicit GEMM from the widened `weight`.
    fn pack_panels(&self, weight: &Array, shape: FilterShape) -> Result<()> {
        with_float!(self.dtype, T => {
            let filters = Filters {
                shape: if shape.is_depthwise() { shape.merged() } else { shape },
                flipped: false,
                scheme: None,
                strided: Strided::<T>::new(weight, self.groups, self.direction),
                first_taps: Axes::ZEROS,
                prepacked: Some(&self.panels),
            };
            // SAFETY: the weight outlives the filters.
            unsafe { implicit_gemm::panels(filters, microkernel::current()).kept() }.map(drop)
        })
    }

    /// The shape of the weight.
    pub fn dims(&self) -> &[usize; 4] {
        &self.dims
    }

    /// The dtype of the weight.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The weight that was packed.
    pub fn unpack(&self) -> Result<Array> {
        if let Some(strided) = &self.strided {
            return into_dtype(strided.clone(), self.dtype);
        }
        let matrix = self.matrix.as_ref().expect("one of the two").unpack_transposed()?;
        Ok(matrix.with_layout(matrix.layout().unsqueeze(2).unsqueeze(3)))
    }

    /// The convolution of these filters over `slides`, which have their windows.
    pub fn convolution(&self, slides: [Slide; 3]) -> Convolution {
        Convolution { slides: slides.into(), groups: self.groups, is_masked: self.is_masked }
    }

    /// [`Convolution::forward`] or [`Convolution::transposed`] on a `source` of the filters' dtype, and
    /// then the `epilogue`. Forward, pointwise filters take no padding at the end.
    pub fn apply(&self, slides: [Slide; 3], source: &Array, epilogue: Epilogue) -> Result<Array> {
        assert!(source.dtype() == self.dtype);
        let weight = Weight {
            dims: &self.dims,
            strided: self.strided.as_ref(),
            matrix: self.matrix.as_ref(),
            panels: Some(&self.panels),
        };
        let direction = self.direction;
        let operands = Operands { source, weight, epilogue, direction };
        self.convolution(slides).apply(Goal::Prepacked(direction), operands)
    }
}
