//! Putting complex tensors together from real ones, and taking them apart.

use crate::Tensor;
use crate::args::{Arg, arg};
use crate::autograd::record;
use crate::backend::complex::{self, Part};
use crate::backend::dtype::complex_of;
use crate::backend::{Result, ensure};
use crate::failure::Outcome;
use crate::ops::elementwise::{each, elementwise};
use crate::ops::floats::check_floats;
use crate::ops::widen::widened;

fn check_complex(z: &Tensor) -> Result<()> {
    let dtype = z.dtype();
    ensure!(dtype.is_complex(), DType, "needs complex numbers, but the dtype is {dtype}");
    Ok(())
}

#[track_caller]
fn view_as_complex(pairs: &Tensor) -> Result<Tensor> {
    check_floats([pairs])?;
    let dims = pairs.dims();
    ensure!(dims.last() == Some(&2), Shape, "needs a last dim of 2, but the shape is {dims:?}");
    let output = complex::as_complex(widened(pairs).into_array())?;
    Ok(record("view_as_complex", pairs, output, [], |grad, []| grad.view_as_real()).viewing(pairs))
}

#[track_caller]
fn from_parts(parts: [Arg; 2]) -> Tensor {
    let kernel = |[re, im]: [_; 2], dtype| complex::from_parts(re, im, complex_of(dtype));
    let rule = |grad, []: [Tensor; 0], needs| each(grad, needs, |grad| grad, Tensor::imag);
    elementwise("complex", parts, kernel, [], rule).or_panic()
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// Complex numbers from their parts, which are floats and broadcast. Halves give `c64`.
    ///
    /// ```
    /// # use railgrad::{Complex, Tensor};
    /// let z = Tensor::complex(&Tensor::from([3.0]), &Tensor::from([4.0]));
    /// assert_eq!(z.item::<Complex<f32>>(), Complex::new(3.0, 4.0));
    /// ```
    #[track_caller]
    pub fn complex(real: &Tensor, imag: &Tensor) -> Tensor {
        check_floats([real, imag]).or_panic_in("complex");
        from_parts([arg(real), arg(imag)])
    }

    /// Floats with a last dim of 2 as complex numbers, without that dim. Halves give `c64`.
    ///
    /// It shares the memory if each pair lies side by side at an even position, and copies otherwise.
    #[track_caller]
    pub fn view_as_complex(&self) -> Tensor {
        view_as_complex(self).or_panic_in("view_as_complex")
    }

    /// A view of complex numbers as floats, with a last dim of their real and imaginary parts.
    #[track_caller]
    pub fn view_as_real(&self) -> Tensor {
        let pairs = check_complex(self).and_then(|()| complex::as_real(self.array().clone()));
        let pairs = pairs.or_panic_in("view_as_real");
        record("view_as_real", self, pairs, [], |grad, []| grad.view_as_complex()).viewing(self)
    }

    /// The conjugate of each element, as a new tensor. A real tensor gives itself.
    #[doc(alias("conj_physical", "resolve_conj", "resolve_neg"))]
    #[track_caller]
    pub fn conj(&self) -> Tensor {
        super::conj(self.clone())
    }

    /// A view of the real parts. A real tensor gives itself.
    #[track_caller]
    pub fn real(&self) -> Tensor {
        if !self.dtype().is_complex() {
            return self.clone().viewing(self);
        }
        let part = complex::part(self.array(), Part::Real).or_panic_in("real");
        record("real", self, part, [], |grad, []| grad).viewing(self)
    }

    /// A view of the imaginary parts.
    ///
    /// # Panics
    /// If the dtype is not complex.
    #[track_caller]
    pub fn imag(&self) -> Tensor {
        let part = check_complex(self).and_then(|()| complex::part(self.array(), Part::Imaginary));
        let rule = |grad: Tensor, []: [Tensor; 0]| from_parts([arg(0.0), arg(grad)]);
        record("imag", self, part.or_panic_in("imag"), [], rule).viewing(self)
    }
}
