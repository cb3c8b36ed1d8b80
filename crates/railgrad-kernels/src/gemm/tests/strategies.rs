//! From shape to strategy, for CPUs that the host need not be.

use crate::dtype::DType::{self, *};
use crate::gemm::batch::Batch;
use crate::gemm::blocking::Registers;
use crate::gemm::parallel::shared_b_blocking;
use crate::gemm::plan::Plan;
use crate::gemm::product::{Format, Matrix, Product};
use crate::gemm::split_k;
use crate::gemm::strategy::{Bf16Unit, Cpu, Strategy, choose};

const AVX2: Cpu = Cpu { registers: Registers { lanes: 8, nr: 16 }, bf16: Bf16Unit::None };
const AVX512: Cpu = Cpu { registers: Registers { lanes: 16, nr: 64 }, bf16: Bf16Unit::None };
const PAIRS: Cpu = Cpu { bf16: Bf16Unit::Pairs, ..AVX512 };
const AMX: Cpu = Cpu { bf16: Bf16Unit::Amx, ..AVX512 };

/// `layouts` has a letter for A and one for B: `N` for row-major, `T` for transposed, as in BLAS, and
/// `P` for prepacked.
fn product(dtype: DType, layouts: &str, [batch, m, k, n]: [usize; 4]) -> Product {
    let matrix = |rows: usize, cols: usize, is_transposed: bool| Matrix {
        start: std::ptr::null_mut(),
        dtype,
        batch_stride: rows * cols,
        row_stride: if is_transposed { 1 } else { cols },
        col_stride: if is_transposed { rows } else { 1 },
    };
    let a = matrix(m, k, layouts.starts_with('T'));
    let b = matrix(k, n, layouts.ends_with('T'));
    let c = matrix(m, n, false);
    let strided = Product { batch, m, n, k, a, b, b_format: Format::Strided, addend: None, c };
    let panels = Matrix { row_stride: AVX2.registers.nr, col_stride: k, ..b };
    match layouts.ends_with('P') {
        true => Product { b: panels, b_format: Format::Panels, ..strided },
        false => strided,
    }
}

/// The variant, with `ᵀ` if it computes Cᵀ, and the operands that it packs.
fn name(strategy: Strategy) -> String {
    let debug = format!("{strategy:?}");
    let mut name = debug.split([' ', '(']).next().unwrap().to_owned();
    if let Strategy::Gemv(of) | Strategy::Streamed(of) | Strategy::Packed(of) = strategy {
        let marks = [(of.transposed, "ᵀ"), (of.pack_a, " A"), (of.pack_b, " B")];
        name.extend(marks.into_iter().filter_map(|(applies, mark)| applies.then_some(mark)));
    }
    name
}

#[test]
fn each_shape_gets_its_strategy() {
    // The sizes are the batch, M, K and N.
    let table = [
        (AVX2, I32, "NN", [1, 512, 512, 512], "Integer"),
        (AVX2, F32, "NN", [1, 64, 64, 64], "Packed"),
        (AVX2, F32, "NN", [1, 32, 32, 32], "Small"),
        (AVX2, F32, "NN", [1, 3, 0, 3], "Small"),
        (AVX2, F32, "NN", [100_000, 3, 3, 3], "TinyBatched"),
        (AVX2, F32, "NN", [1, 1024, 1024, 1024], "Packed B"),
        (AVX2, F32, "NN", [1, 256, 256, 256], "Packed B"),
        (AVX512, F32, "NN", [1, 256, 256, 256], "Packed"),
        (AVX2, F32, "NT", [1, 128, 784, 256], "Packed B"),
        (AVX2, F32, "TN", [1, 512, 768, 128], "Packed A B"),
        (AVX2, F16, "NN", [1, 64, 64, 64], "Packed A B"),
        (AVX2, F32, "NT", [1, 1, 4096, 4096], "Gemv"),
        (AVX2, F32, "NT", [1, 16, 4096, 4096], "Gemv"),
        (AVX2, F32, "NT", [1, 17, 4096, 4096], "Packed B"),
        (AVX2, F32, "NT", [1, 4096, 512, 10], "Gemvᵀ"),
        (AVX2, F32, "NT", [1, 4096, 64, 6], "Packed B"),
        (AVX2, F32, "NN", [1, 1, 4096, 4096], "Streamed"),
        (AVX2, F32, "TN", [1, 4096, 4096, 1], "Streamedᵀ"),
        (AVX2, F32, "NP", [1, 1, 4096, 4096], "Gemv"),
        (AVX2, F32, "NP", [1, 128, 768, 768], "Packed"),
        (AVX2, F16, "NP", [1, 16, 768, 768], "Gemv A"),
        (AVX2, F16, "NP", [1, 128, 768, 768], "Packed A B"),
        (AVX512, BF16, "NN", [1, 512, 512, 512], "Packed A B"),
        (AMX, BF16, "NN", [1, 512, 512, 512], "Amx"),
        (AMX, BF16, "NT", [1, 1, 512, 512], "Gemv A"),
        (AMX, F32, "NN", [1, 1024, 1024, 1024], "Packed B"),
        (PAIRS, BF16, "NN", [1, 512, 512, 512], "Bf16Pairs"),
        (PAIRS, BF16, "NT", [1, 1, 512, 512], "Bf16Pairs"),
        (PAIRS, BF16, "NN", [1, 512, 511, 512], "Packed A B"),
        (PAIRS, BF16, "NN", [1, 1, 512, 512], "Streamed A"),
    ];
    for (cpu, dtype, layouts, sizes, expected) in table {
        let strategy = choose::<f32>(&product(dtype, layouts, sizes), cpu);
        assert_eq!(name(strategy), expected, "{dtype} {layouts} {sizes:?} with {:?}", cpu.bf16);
    }
}

#[test]
fn k_is_split_where_it_is_long_and_c_is_small() {
    let table = [
        (F32, "NN", [1, 64, 4096, 64], 1),
        (F32, "NN", [1, 64, 20_000, 64], 4),
        (F32, "NT", [1, 1, 1 << 24, 1], 256),
        (F32, "NN", [1, 1024, 1 << 16, 1024], 1),
        (F32, "TN", [1, 512, 768, 128], 2),
        (F32, "TN", [1, 512, 128, 784], 1),
        (I32, "NN", [1, 64, 20_000, 64], 1),
    ];
    for (dtype, layouts, sizes, expected) in table {
        let product = product(dtype, layouts, sizes);
        let parts = split_k::parts(&product.into(), &choose::<f32>(&product, AVX2));
        assert_eq!(parts, expected, "{dtype} {layouts} {sizes:?}");
    }
}

#[test]
fn b_is_packed_once_where_many_tasks_need_its_columns() {
    let is_shared = |sizes, threads| {
        let product = product(F32, "NT", sizes);
        shared_b_blocking(&Plan::<f32>::new(&product), &Batch::from(product), threads).is_some()
    };
    assert!(is_shared([1, 2048, 2048, 2048], 16) && is_shared([1, 2048, 2048, 2048], 64));
    assert!(is_shared([1, 700, 530, 70], 7));
    assert!(!is_shared([1, 2048, 2048, 2048], 1));
    assert!(!is_shared([1, 24, 2048, 8192], 16));
    assert!(!is_shared([64, 512, 512, 512], 16));
}
