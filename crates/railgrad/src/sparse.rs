//! Sparse matrices, for graphs: a CSR matrix times a dense one, with gradients for both.

use crate::Tensor;
use crate::autograd::Save::InputFor;
use crate::autograd::record_many;
use crate::backend::sparse::{Segments, weighted_sums};
use crate::backend::{DType, Result, copy, ensure};
use crate::failure::Outcome;
use crate::ops::floats::check_floats;
use crate::ops::index::segments::row_products;
use std::fmt;
use std::sync::Arc;

const NAME: &str = "CsrMatrix";
const PRODUCT: &str = "sparse matmul";

/// A sparse matrix of floats in compressed rows, made from a list of edges.
///
/// Its values stay in the order of the edges, and so does their gradient. Edges that repeat add up.
/// Clones share their memory.
///
/// ```
/// # use railgrad::{Tensor, sparse::CsrMatrix};
/// let to = Tensor::from([1, 0, 1]);
/// let from = Tensor::from([0, 2, 2]);
/// let weights = Tensor::from([1.0, 2.0, 3.0]).with_requires_grad();
/// let graph = CsrMatrix::from_edges(&to, &from, &weights, [2, 3]);
/// let sums = graph.matmul(&Tensor::from([[1.0], [10.0], [100.0]]));
/// assert_eq!(sums.data(), [200.0, 301.0]);
/// sums.sum().backward(None);
/// assert_eq!(weights.grad().unwrap().data(), [1.0, 100.0, 100.0]);
/// ```
#[derive(Clone)]
#[doc(alias("sparse_csr_tensor", "sparse_coo_tensor", "to_sparse_csr", "spmm"))]
pub struct CsrMatrix {
    by_row: Arc<Pattern>,
    /// The pattern of the transpose, so that a gradient needs no sort.
    by_column: Arc<Pattern>,
    values: Tensor,
}

/// The edges, sorted by one of their ends.
struct Pattern {
    /// For each node at that end, the other ends of its edges.
    segments: Segments,
    /// The edge that each entry there stands for.
    edges: Tensor,
}

impl Pattern {
    #[track_caller]
    fn new([ends, others]: [&Tensor; 2], [count, other_count]: [usize; 2]) -> Result<Arc<Self>> {
        // With a segment for each edge, a transpose is a counting sort of the edges.
        let each = Tensor::arange(0, ends.numel() + 1, 1);
        let (sorted, edges) = Segments::new(each.array(), ends.array(), count)?.transposed()?;
        let edges = Tensor::from_array(edges);
        let others = others.index_select(0, &edges);
        let segments = Segments::new(sorted.offsets(), others.array(), other_count)?;
        Ok(Arc::new(Self { segments, edges }))
    }
}

impl CsrMatrix {
    /// The matrix of `shape` that has `values[i]` at `rows[i]` and `columns[i]`. All three are 1-d.
    ///
    /// # Panics
    /// If their lengths differ, or an index is negative or out of range.
    #[track_caller]
    pub fn from_edges(rows: &Tensor, columns: &Tensor, values: &Tensor, shape: [usize; 2]) -> Self {
        Self::try_from_edges(rows, columns, values, shape).or_panic()
    }

    /// As [`from_edges`](Self::from_edges), but edges that do not fit are an `Err`.
    #[track_caller]
    pub fn try_from_edges(
        rows: &Tensor,
        columns: &Tensor,
        values: &Tensor,
        shape: [usize; 2],
    ) -> Result<Self> {
        Self::build([rows, columns], values, shape).in_op(NAME)
    }

    #[track_caller]
    fn build(
        [rows, columns]: [&Tensor; 2],
        values: &Tensor,
        [height, width]: [usize; 2],
    ) -> Result<Self> {
        check_values(values, rows.numel())?;
        for (name, ends, count) in [("row", rows, height), ("column", columns, width)] {
            let dtype = ends.dtype();
            ensure!(dtype.is_integer(), DType, "{name}s must be integers, but are {dtype}");
            let given = ends.shape();
            ensure!(
                given == values.shape(),
                Shape,
                "{name}s of shape {given} do not fit {} values",
                values.numel()
            );
            copy::check_room(&[count.saturating_add(1)], DType::I64)?;
            let ends = ends.to_dtype(DType::I64);
            if ends.numel() > 0 {
                for index in [ends.min(), ends.max()].map(|end| end.item::<i64>()) {
                    let fits = (0..count as i64).contains(&index);
                    ensure!(
                        fits,
                        Index,
                        "{name} {index} is out of range for shape {:?}",
                        [height, width]
                    );
                }
            }
        }
        Ok(Self {
            by_row: Pattern::new([rows, columns], [height, width])?,
            by_column: Pattern::new([columns, rows], [width, height])?,
            values: values.clone(),
        })
    }

    /// The same edges with other `values`, such as each step's attention weights. Nothing is sorted again.
    #[must_use]
    #[track_caller]
    pub fn with_values(&self, values: &Tensor) -> Self {
        check_values(values, self.values.numel()).or_panic_in(NAME);
        Self { values: values.clone(), ..self.clone() }
    }

    /// The value of each edge.
    pub fn values(&self) -> &Tensor {
        &self.values
    }

    /// The numbers of rows and of columns.
    pub fn shape(&self) -> [usize; 2] {
        [&self.by_row, &self.by_column].map(|pattern| pattern.segments.count())
    }

    /// The transpose, which shares the memory.
    #[must_use]
    pub fn t(&self) -> Self {
        let Self { by_row, by_column, values } = self.clone();
        Self { by_row: by_column, by_column: by_row, values }
    }

    /// This matrix times a `dense` matrix or vector of the same dtype.
    #[doc(alias = "sparse.mm")]
    #[track_caller]
    pub fn matmul(&self, dense: &Tensor) -> Tensor {
        self.try_matmul(dense).or_panic()
    }

    /// As [`matmul`](Self::matmul), but a shape or a dtype that does not fit is an `Err`.
    #[track_caller]
    pub fn try_matmul(&self, dense: &Tensor) -> Result<Tensor> {
        self.multiply(dense).in_op(PRODUCT)
    }

    #[track_caller]
    fn multiply(&self, dense: &Tensor) -> Result<Tensor> {
        let shape = self.shape();
        let fits = matches!(dense.dims(), [rows] | [rows, _] if *rows == shape[1]);
        ensure!(fits, Shape, "cannot multiply shapes {shape:?} and {}", dense.shape());
        let dtype = self.values.dtype();
        ensure!(
            dense.dtype() == dtype,
            DType,
            "needs one dtype, but got {dtype} and {}",
            dense.dtype()
        );
        if dense.rank() == 1 {
            return Ok(self.multiply(&dense.unsqueeze(1))?.squeeze_dims(1));
        }
        let Pattern { segments, edges } = &*self.by_row;
        let weights = self.values.detach().index_select(0, edges);
        let sums = weighted_sums(segments, Some(weights.array()), dense.array(), dtype)?;
        let by_row = self.by_row.clone();
        let by_column = self.by_column.clone();
        let saves = [InputFor(0, 1), InputFor(1, 0)];
        Ok(record_many(
            PRODUCT,
            [&self.values, dense],
            sums,
            saves,
            move |grad, [values, dense], needs| {
                let of_values = needs[0].then(|| {
                    let products = row_products(PRODUCT, &by_row.segments, &grad, &dense);
                    let products = products.or_panic_in(PRODUCT);
                    products.zeros_like().index_copy(0, &by_row.edges, &products)
                });
                let transpose =
                    Self { by_row: by_column.clone(), by_column: by_row.clone(), values };
                [of_values, needs[1].then(|| transpose.matmul(&grad))]
            },
        ))
    }

    /// The matrix with all its zeros.
    #[track_caller]
    pub fn to_dense(&self) -> Tensor {
        // Each pattern holds the other ends of its edges.
        let [rows, columns] = [&self.by_column, &self.by_row].map(|pattern| {
            let ends = Tensor::from_array(pattern.segments.rows().clone());
            ends.index_copy(0, &pattern.edges, &ends)
        });
        let zeros = Tensor::zeros_with(self.shape(), self.values.dtype());
        zeros.index_put(&[&rows, &columns], &self.values, true)
    }
}

fn check_values(values: &Tensor, edges: usize) -> Result<()> {
    check_floats([values])?;
    let given = values.shape();
    ensure!(values.dims() == [edges], Shape, "values of shape {given} do not fit {edges} edges");
    Ok(())
}

impl fmt::Debug for CsrMatrix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let edges = self.values.numel();
        write!(f, "{NAME}({} {:?}, {edges} edges)", self.values.dtype(), self.shape())
    }
}
