//! The inputs and outputs that a model declares.

use crate::failure::{ensure, error};
use crate::file::proto::{DimensionProto, ValueInfoProto};
use crate::file::types::dtype_of;
use railgrad::{DType, Result, Tensor};
use std::fmt;

/// An input or an output of a model. It prints as `image: f32 [batch, 3, 224, 224]`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Port {
    /// Its name in the graph.
    pub name: String,
    /// Its dtype, unless the file leaves that open.
    pub dtype: Option<DType>,
    /// Its shape, unless the file leaves even the rank open.
    pub dims: Option<Vec<Dim>>,
}

/// One dim of a [`Port`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Dim {
    /// It has this size in every run.
    Fixed(usize),
    /// It may have any size, and has a name such as `batch`.
    Symbolic(String),
    /// It may have any size, and prints as `?`.
    Unknown,
}

impl Port {
    pub(crate) fn new(info: &ValueInfoProto) -> Result<Self> {
        let name = info.name().to_owned();
        let Some(declared) = info.r#type.as_ref().filter(|declared| !declared.is_open()) else {
            return Ok(Self { name, dtype: None, dims: None });
        };
        let tensor = declared.tensor_type.as_ref().ok_or_else(|| {
            error!(
                Unsupported,
                "`{name}` is a sequence, a map, an optional or sparse, not a tensor"
            )
        })?;
        let dtype = tensor.elem_type.filter(|&code| code != 0).map(|code| dtype_of(code.into()));
        let dtype = dtype.transpose().map_err(|cause| cause.context(format_args!("`{name}`")))?;
        let dims = tensor.shape.as_ref().map(|shape| shape.dim.iter().map(Dim::new).collect());
        Ok(Self { name, dtype, dims })
    }

    /// Dims of one name may differ, since exporters give one name to unrelated dims.
    pub(crate) fn check(&self, given: &Tensor) -> Result<()> {
        let name = &self.name;
        let dtype = given.dtype();
        let shape = given.shape();
        let misfit =
            || format!("the input `{name}` is {dtype} {shape}, but the model takes {self}");
        ensure!(self.dtype.is_none_or(|own| own == dtype), DType, "{}", misfit());
        let fits = |(dim, &size): (&Dim, &usize)| !matches!(dim, Dim::Fixed(own) if *own != size);
        let has_shape =
            |dims: &Vec<Dim>| dims.len() == given.rank() && dims.iter().zip(given.dims()).all(fits);
        ensure!(self.dims.as_ref().is_none_or(has_shape), Shape, "{}", misfit());
        Ok(())
    }
}

impl Dim {
    fn new(dim: &DimensionProto) -> Self {
        match (dim.dim_value.map(usize::try_from), dim.dim_param()) {
            (Some(Ok(size)), _) => Self::Fixed(size),
            (_, "") => Self::Unknown,
            (_, name) => Self::Symbolic(name.into()),
        }
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.dtype {
            Some(dtype) => write!(f, "{}: {dtype}", self.name)?,
            None => write!(f, "{}: any dtype", self.name)?,
        }
        let Some(dims) = &self.dims else { return f.write_str(" of any shape") };
        write!(f, " [{}]", Vec::from_iter(dims.iter().map(Dim::to_string)).join(", "))
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(size) => write!(f, "{size}"),
            Self::Symbolic(name) => f.write_str(name),
            Self::Unknown => f.write_str("?"),
        }
    }
}
