//! How to write the PyTorch functions that are another name for an op here, or a line of ops.
//!
//! A search for such a name leads here. `x` and `y` are 3×3 matrices, `v` is a vector, `ids` holds
//! integers, `batch` is a stack of matrices, and `symmetric` is `WindowOptions::new().periodic(false)`.
//!
//! # Other names
//!
//! ```
//! # use railgrad::{SortOptions, fft::*, prelude::*};
//! # let symmetric = WindowOptions::new().periodic(false);
//! # let [x, y] = [[3, 3]; 2].map(Tensor::rand);
//! # let v = Tensor::rand([3]);
//! # let ids = Tensor::arange(0, 3, 1);
//! # let batch = Tensor::rand([3; 3]);
//! &x + &y;       // add
//! &x - &y;       // sub, subtract
//! &y - &x;       // rsub
//! &x * &y;       // mul, multiply
//! &x / &y;       // div, divide, true_divide
//! -&x;           // neg, negative
//! x.abs();       // absolute
//! x.acos();      // arccos
//! x.asin();      // arcsin
//! x.atan();      // arctan
//! x.atan2(&y);   // arctan2
//! x.acosh();     // arccosh
//! x.asinh();     // arcsinh
//! x.atanh();     // arctanh
//! x.trunc();     // fix
//! x.gt(&y);      // greater
//! x.ge(&y);      // greater_equal
//! x.lt(&y);      // less
//! x.le(&y);      // less_equal
//! x.ne(&y);      // not_equal
//! v.outer(&v);   // ger
//! x.sigmoid();   // expit
//! x.clone();     // positive, resolve_conj, resolve_neg, alias_copy
//! x.pad([1, 1]); // constant_pad_nd
//! ```
//!
//! # Casts and new tensors
//!
//! ```
//! # use railgrad::{SortOptions, fft::*, prelude::*};
//! # let symmetric = WindowOptions::new().periodic(false);
//! # let [x, y] = [[3, 3]; 2].map(Tensor::rand);
//! # let v = Tensor::rand([3]);
//! # let ids = Tensor::arange(0, 3, 1);
//! # let batch = Tensor::rand([3; 3]);
//! x.to_dtype(DType::Bool);                      // bool
//! x.to_dtype(DType::U8);                        // byte
//! x.to_dtype(DType::I8);                        // char
//! x.to_dtype(DType::I16);                       // short
//! x.to_dtype(DType::I32);                       // int
//! x.to_dtype(DType::BF16);                      // bfloat16
//! x.to_dtype(DType::C64);                       // cfloat
//! x.to_dtype(DType::C128);                      // cdouble
//! Tensor::zeros([2, 3]);                        // empty, empty_strided, empty_permuted: no tensor is uninitialised
//! x.zeros_like();                               // empty_like, zero_
//! Tensor::zeros_with([2], x.dtype());           // new_zeros, new_empty, new_empty_strided
//! Tensor::ones_with([2], x.dtype());            // new_ones
//! Tensor::full_with([2], 7, x.dtype());         // new_full
//! Tensor::from(7.0);                            // scalar_tensor
//! -(-x.rand_like()).log1p() / 2.0;              // exponential: of the rate 2
//! x.randn_like().exp();                         // log_normal
//! ((x.rand_like() - 0.5) * std::f64::consts::PI).tan(); // cauchy
//! ((-x.rand_like()).log1p() / (1.0f64 - 0.3).ln()).floor() + 1; // geometric: with p = 0.3
//! Tensor::hann_window_with(9, symmetric);       // signal.windows.hann
//! Tensor::blackman_window_with(9, symmetric);   // signal.windows.blackman
//! Tensor::bartlett_window_with(9, symmetric);   // signal.windows.bartlett
//! Tensor::hamming_window_with(9, HammingOptions::new().periodic(false)); // signal.windows.hamming
//! Tensor::kaiser_window_with(9, KaiserOptions::new().periodic(false)); // signal.windows.kaiser
//! ```
//!
//! # Shapes
//!
//! ```
//! # use railgrad::{SortOptions, fft::*, prelude::*};
//! # let symmetric = WindowOptions::new().periodic(false);
//! # let [x, y] = [[3, 3]; 2].map(Tensor::rand);
//! # let v = Tensor::rand([3]);
//! # let ids = Tensor::arange(0, 3, 1);
//! # let batch = Tensor::rand([3; 3]);
//! x.t();                                        // T: of a matrix
//! x.transpose(-2, -1);                          // mT
//! x.transpose(-2, -1).conj();                   // mH, H, adjoint
//! x.flip(1);                                    // fliplr
//! x.flip(0);                                    // flipud
//! Tensor::cat(&[&x, &y], 0);                    // vstack, row_stack: of matrices; `stack` takes vectors
//! Tensor::cat(&[&x, &y], 1);                    // hstack, column_stack: of matrices
//! Tensor::stack(&[&x, &y], 2);                  // dstack: of matrices
//! x.chunk(3, 0);                                // vsplit, unsafe_chunk
//! x.chunk(3, 1);                                // hsplit
//! batch.chunk(3, 2);                            // dsplit
//! x.split(2, 0);                                // unsafe_split
//! x.sum().reshape([1]);                         // atleast_1d: of a 0-d tensor
//! v.unsqueeze(0);                               // atleast_2d: of a vector
//! x.unsqueeze(-1);                              // atleast_3d: of a matrix
//! v.expand((&v + &x).shape());                  // broadcast_tensors, broadcast_shapes: the shape is that of the sum
//! x.sum_dims(0, true);                          // sum_to_size: to [1, 3]
//! x.flatten().diag(0);                          // diagflat
//! batch.unflatten(1, [3, -1]).transpose(1, 2).flatten_dims(1, 2); // channel_shuffle: in 3 groups
//! [ids.floor_divide(3), &ids % 3];              // unravel_index: into 3 columns
//! x.narrow(0, 0, 2).copy();                     // narrow_copy, diagonal_copy, expand_copy, permute_copy: any view, copied
//! x.t().copy();                                 // t_copy, transpose_copy, squeeze_copy, unsqueeze_copy, view_copy
//! x.unbind(0).iter().map(Tensor::copy);         // unbind_copy, split_with_sizes_copy, unfold_copy
//! x.clone().slice_assign(s![.., 1], &v);        // select_scatter, slice_scatter: on a clone that is kept
//! x.index_put(&[&ids, &ids], &v, false);        // diagonal_scatter
//! x.flatten().index_put(&[&ids], &v, false).reshape(x.shape()); // put
//! ```
//!
//! # Arithmetic
//!
//! ```
//! # use railgrad::{SortOptions, fft::*, prelude::*};
//! # let symmetric = WindowOptions::new().periodic(false);
//! # let [x, y] = [[3, 3]; 2].map(Tensor::rand);
//! # let v = Tensor::rand([3]);
//! # let ids = Tensor::arange(0, 3, 1);
//! # let batch = Tensor::rand([3; 3]);
//! &v + x.matmul(&v);                            // addmv
//! &x + v.outer(&v);                             // addr
//! &x + batch.matmul(&batch).sum_dims(0, false); // addbmm
//! v.conj().dot(&v);                             // vdot
//! (x.conj() * &y).sum_dims(-1, false);          // vecdot
//! v.unsqueeze(-1).pow(Tensor::arange(0, 3, 1)); // vander
//! (&x - &y).norm();                             // dist
//! x.to_dtype(DType::F64).pow(&y);               // float_power
//! &x * y.exp2();                                // ldexp
//! x.to_dtype(DType::C64).imag().eq(0);          // isreal
//! x.sort_with(SortOptions::new().dim(0)).0;     // msort
//! (-&x).softmax(-1);                            // softmin
//! x.linear(&y, None).cross_entropy(&ids);       // linear_cross_entropy
//! (x.cosine_similarity(&y, 1) - x.cosine_similarity(&x, 1) + 1).relu().mean(); // triplet_margin_with_distance_loss
//! Tensor::einsum("ij,jk,kl", &[&x, &y, &x]);    // multi_dot
//! x.gt(0).where_cond(&x, &x * Tensor::uniform(0.125, 1.0 / 3.0, x.shape())); // rrelu: while training
//! ```

#![doc(alias("absolute", "add", "addbmm", "addmv", "addr", "adjoint"))]
#![doc(alias("alias_copy", "arccos", "arccosh", "arcsin", "arcsinh", "arctan"))]
#![doc(alias("arctan2", "arctanh", "atleast_1d", "atleast_2d", "atleast_3d"))]
#![doc(alias("bfloat16", "bool", "broadcast_shapes", "broadcast_tensors", "byte"))]
#![doc(alias("cauchy", "cdouble", "cfloat", "channel_shuffle", "char"))]
#![doc(alias("column_stack", "constant_pad_nd", "diagflat", "diagonal_copy"))]
#![doc(alias("diagonal_scatter", "dist", "div", "divide", "dsplit", "dstack"))]
#![doc(alias("empty", "empty_like", "empty_permuted", "empty_strided"))]
#![doc(alias("expand_copy", "expit", "exponential", "fix", "fliplr", "flipud"))]
#![doc(alias("float_power", "geometric", "ger", "greater", "greater_equal", "H"))]
#![doc(alias("hsplit", "hstack", "int", "isreal", "ldexp", "less", "less_equal"))]
#![doc(alias("linear_cross_entropy", "log_normal", "mH", "msort", "mT", "mul"))]
#![doc(alias("multi_dot", "multiply", "narrow_copy", "neg", "negative"))]
#![doc(alias("new_empty", "new_empty_strided", "new_full", "new_ones"))]
#![doc(alias("new_zeros", "not_equal", "permute_copy", "positive", "put"))]
#![doc(alias("resolve_conj", "resolve_neg", "row_stack", "rrelu", "rsub"))]
#![doc(alias("scalar_tensor", "select_scatter", "short"))]
#![doc(alias("signal.windows.bartlett", "signal.windows.blackman"))]
#![doc(alias("signal.windows.hamming", "signal.windows.hann"))]
#![doc(alias("signal.windows.kaiser", "slice_scatter", "softmin"))]
#![doc(alias("split_with_sizes_copy", "squeeze_copy", "sub", "subtract"))]
#![doc(alias("sum_to_size", "T", "t_copy", "transpose_copy"))]
#![doc(alias("triplet_margin_with_distance_loss", "true_divide", "unbind_copy"))]
#![doc(alias("unfold_copy", "unravel_index", "unsafe_chunk", "unsafe_split"))]
#![doc(alias("unsqueeze_copy", "vander", "vdot", "vecdot", "view_copy", "vsplit"))]
#![doc(alias("vstack", "zero_"))]
