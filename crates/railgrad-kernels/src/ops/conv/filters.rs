//! The weights as a pass sees them: for each group, `outputs` filters of `inputs` channels.

use super::geometry::{Axes, Direction, Grid, Phase};
use super::microkernel::Kind;
use super::panels::Prepacked;
use super::winograd::Scheme;
use crate::array::Array;
use crate::element::Element;

/// The sizes of the filters, and the forms that they are at hand in.
#[derive(Clone, Copy)]
pub(super) struct Filters<'a, T> {
    pub shape: FilterShape,
    /// Whether the filters' last taps meet the windows' first.
    pub flipped: bool,
    /// What they are transformed for, if Winograd's algorithm applies them.
    pub scheme: Option<Scheme>,
    pub strided: Strided<T>,
    /// Which taps of the weight are their first. That tells the passes of a transpose apart.
    pub first_taps: Axes<usize>,
    /// Where their panels are kept, if they serve many passes.
    pub prepacked: Option<&'a Prepacked>,
}

#[derive(Clone, Copy)]
pub(super) struct FilterShape {
    /// Depthwise filters count as one group, so that vectors run across them.
    pub kind: Kind,
    pub groups: usize,
    pub outputs: usize,
    pub inputs: usize,
    pub taps: Axes<usize>,
}

/// Where the weights lie in their array.
#[derive(Clone, Copy)]
pub(super) struct Strided<T> {
    pub start: *const T,
    pub group_stride: usize,
    pub output_stride: usize,
    pub input_stride: usize,
    pub tap_strides: Axes<usize>,
}

// SAFETY: it only holds an address; all that reads through that is `unsafe`.
unsafe impl<T> Sync for Strided<T> {}

impl FilterShape {
    /// Those of a weight of these `dims`, with each group by itself.
    pub fn new(dims: &[usize], groups: usize, direction: Direction) -> Self {
        let filters = dims[0] / groups;
        let is_forward = direction == Direction::Forward;
        Self {
            kind: Kind::Dense,
            groups,
            outputs: if is_forward { filters } else { dims[1] },
            inputs: if is_forward { dims[1] } else { filters },
            taps: Axes::of(&dims[2..], 1),
        }
    }

    /// Whether there are several groups, each of one filter of one channel.
    pub fn is_depthwise(self) -> bool {
        self.groups > 1 && self.inputs == 1 && self.outputs == 1
    }

    /// Depthwise filters as one group.
    pub fn merged(self) -> Self {
        Self { kind: Kind::Depthwise, groups: 1, outputs: self.groups, ..self }
    }

    /// The length of each sum.
    pub fn k(self) -> usize {
        self.inputs * self.taps.volume()
    }
}

impl<T: Element> Strided<T> {
    /// A `weight` of `T`s, which must outlive this.
    pub fn new(weight: &Array, groups: usize, direction: Direction) -> Self {
        assert!(weight.dtype() == T::DTYPE);
        let strides = weight.layout().strides();
        let is_swapped = direction == Direction::Transposed
            && !FilterShape::new(weight.dims(), groups, direction).is_depthwise();
        Self {
            start: weight.as_ptr().cast(),
            group_stride: weight.dims()[0] / groups * strides[0],
            output_stride: strides[usize::from(is_swapped)],
            input_stride: strides[usize::from(!is_swapped)],
            tap_strides: Axes::of(&strides[2..], 0),
        }
    }
}

impl<T> Strided<T> {
    /// The address of the first tap of one channel of a filter.
    pub fn at(&self, group: usize, output: usize, input: usize) -> *const T {
        let offset =
            group * self.group_stride + output * self.output_stride + input * self.input_stride;
        self.start.wrapping_add(offset)
    }
}

impl<T: Copy> Filters<'_, T> {
    /// Just the taps of one phase on each axis.
    pub fn in_phase(self, phases: Axes<Phase>) -> Self {
        let first_taps = phases.map(|phase| phase.first_tap);
        let strides = Grid::new(0, self.strided.tap_strides);
        let strided = Strided {
            start: self.strided.start.wrapping_add(strides.offset_of(first_taps)),
            tap_strides: strides.along(phases.map(|phase| phase.tap_step)),
            ..self.strided
        };
        let shape = FilterShape { taps: phases.map(|phase| phase.sweep.taps), ..self.shape };
        Self { shape, strided, first_taps, ..self }
    }
}
