//! Filters that are packed once, for many forward passes.

use super::algorithm::{Goal, admits_winograd, has_few_filters, is_masked, is_pointwise};
use super::convolution::{Convolution, Operands, Weight};
use super::filters::{FilterShape, Filters, Prepacked, Strided};
use super::geometry::{Axes, Direction};
use super::winograd::{Scheme, forward::SHALLOW_KC};
use super::{implicit_gemm, microkernel, winograd};
use crate::array::Array;
use crate::buffer::Buffer;
use crate::dtype::DType;
use crate::element::Element;
use crate::epilogue::Epilogue;
use crate::gemm::{PackedMatrix, prepack};
use crate::number::Float;
use crate::ops::copy::{contiguous, into_dtype};
use crate::ops::window::{Slide, Window};
use crate::{ensure, error::Result, with_float};

/// The filters of a convolution of float images, in the form of each algorithm that some input may choose.
#[derive(Clone)]
pub struct PackedFilters {
    dims: [usize; 4],
    dtype: DType,
    windows: Axes<Window>,
    groups: usize,
    is_masked: bool,
    /// A plain copy, of filters that are few.
    strided: Option<Array>,
    /// The channels by the filters, of a pointwise convolution.
    matrix: Option<PackedMatrix>,
    /// Those of any other. Halves are widened.
    panels: Option<Prepacked>,
}

impl PackedFilters {
    /// Packs a copy of `weight`, which has filters, and fits the `windows` and the `groups`.
    pub fn new(weight: &Array, windows: [Window; 3], groups: usize) -> Result<Self> {
        let dtype = weight.dtype();
        ensure!(dtype.is_float(), DType, "needs a weight of floats, but got {dtype}");
        let dims: [usize; 4] = weight.dims().try_into().expect("four dims");
        assert!([1, dims[2], dims[3]] == windows.map(|window| window.taps));
        assert!(dims[0] > 0 && dims[0].is_multiple_of(groups));
        let shape = FilterShape::new(&dims, groups, Direction::Forward);
        let mut packed = Self {
            dims,
            dtype,
            windows: windows.into(),
            groups,
            is_masked: is_masked(weight, groups),
            strided: has_few_filters(shape).then(|| contiguous(weight, dtype)).transpose()?,
            matrix: None,
            panels: None,
        };
        if is_pointwise(packed.windows, shape) {
            packed.matrix = Some(prepack(&weight.with_layout(weight.layout().permute(&[1, 0])))?);
        } else {
            packed.panels = Some(packed.pack_panels(weight)?);
        }
        Ok(packed)
    }

    fn pack_panels(&self, weight: &Array) -> Result<Prepacked> {
        with_float!(self.dtype, T => {
            let weight = into_dtype(weight.clone(), T::DTYPE)?;
            let kernel = microkernel::current::<T>();
            let filters = self.filters::<T>(Some(&weight), None);
            Ok(Prepacked {
                // SAFETY: the weight outlives the filters.
                implicit_gemm: unsafe { implicit_gemm::panels(filters, kernel).pack_all() }?,
                winograd: self.transformed(&weight)?,
                nr: kernel.nr(),
                lanes: kernel.lanes(),
            })
        })
    }

    /// The panels for Winograd's algorithm, if that may be chosen. The `weight` has been widened.
    fn transformed(&self, weight: &Array) -> Result<Option<Buffer>> {
        let shape = FilterShape::new(&self.dims, self.groups, Direction::Forward);
        let is_plain = |window: Window| (window.taps, window.stride, window.dilation) == (3, 1, 1);
        let Axes { down, across, .. } = self.windows;
        if !(is_plain(down)
            && is_plain(across)
            && admits_winograd(shape, self.dtype, self.is_masked))
        {
            return Ok(None);
        }
        let filters =
            Filters { scheme: Some(Scheme::F2x2Of3x3), ..self.filters(Some(weight), None) };
        let panels = winograd::forward::panels(filters, microkernel::current(), SHALLOW_KC);
        // SAFETY: the weight outlives the filters.
        unsafe { panels.pack_all() }.map(Some)
    }

    fn filters<'a, T: Float>(
        &self,
        weight: Option<&Array>,
        prepacked: Option<&'a Prepacked>,
    ) -> Filters<'a, T> {
        let shape = FilterShape::new(&self.dims, self.groups, Direction::Forward);
        Filters {
            shape: if shape.is_depthwise() { shape.merged() } else { shape },
            flipped: false,
            scheme: None,
            strided: weight.map(|weight| Strided::new(weight, self.groups, Direction::Forward)),
            prepacked,
        }
    }

    /// The shape of the weight.
    pub fn dims(&self) -> &[usize; 4] {
        &self.dims
    }

    /// The dtype of the weight.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The weight that was packed, row-major.
    pub fn unpack(&self) -> Result<Array> {
        if let Some(strided) = &self.strided {
            return Ok(strided.clone());
        }
        if let Some(matrix) = &self.matrix {
            let matrix = matrix.unpack_transposed()?;
            return Ok(matrix.with_layout(matrix.layout().unsqueeze(2).unsqueeze(3)));
        }
        let weight = with_float!(self.dtype, T => {
            let filters = self.filters::<T>(None, self.panels.as_ref());
            // SAFETY: those panels have packed the blocks.
            unsafe { implicit_gemm::panels(filters, microkernel::current()).unpack() }
        })?;
        contiguous(&weight, self.dtype)
    }

    /// The convolution of these filters over `slides`, which have their windows.
    pub fn convolution(&self, slides: [Slide; 3]) -> Convolution {
        Convolution { slides: slides.into(), groups: self.groups, is_masked: self.is_masked }
    }

    /// [`Convolution::forward`] on an `input` of the filters' dtype, and then the `epilogue`.
    pub fn forward(&self, slides: [Slide; 3], input: &Array, epilogue: Epilogue) -> Result<Array> {
        assert!(input.dtype() == self.dtype);
        let weight = Weight {
            dims: &self.dims,
            strided: self.strided.as_ref(),
            matrix: self.matrix.as_ref(),
            panels: self.panels.as_ref(),
        };
        let operands = Operands { source: input, weight, epilogue, direction: Direction::Forward };
        self.convolution(slides).apply(Goal::Prepacked, operands)
    }
}
