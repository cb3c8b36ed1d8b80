//! Tensors as values, and what bad arguments are told.

use crate::support::{Cases, panic_of};
use railgrad::prelude::*;
use railgrad::{ErrorKind, bf16};

#[test]
fn no_write_shows_through_a_clone_or_a_view() {
    let mut cases = Cases::new(1);
    let writes: [fn(&mut Tensor); 4] = [
        |x| *x += 1.0,
        |x| x.data_mut().iter_mut().for_each(|value| *value += 1.0),
        |x| *x = std::mem::replace(x, Tensor::from(0.0)) + 1.0,
        |x| *x -= -x.ones_like().to_dtype(DType::F64),
    ];
    for round in 0..400 {
        let mut x = cases.tensor();
        let before = x.data().to_vec();
        let other = (round % 8 < 4).then(|| x.clone());
        writes[round % 4](&mut x);
        assert!(
            x.iter_values().eq(before.iter().map(|value| value + 1.0))
                && x.data() == x.to_vec::<f32>()
        );
        assert!(other.is_none_or(|other| other.to_vec::<f32>() == before));
    }
}

#[test]
fn single_elements_and_whole_tensors_can_be_set() {
    let mut x = Tensor::from([1, 2]).expand([2, 2]);
    x.set(&[1, 0], 7);
    assert_eq!(x.to_vec::<i64>(), [1, 2, 7, 2]);
    x.fill(3);
    assert_eq!((x.dtype(), x.data()), (DType::I64, &[3.0; 4][..]));
}

#[test]
fn an_owned_operand_on_either_side_lends_its_memory() {
    let (a, b) = (Tensor::ones([50, 40]).t(), Tensor::ones([50]));
    let address = a.as_ptr();
    let mut sum = 2.0 / -(&b + a * &b);
    sum *= &b;
    assert_eq!((sum.as_ptr(), sum.get(&[39, 49])), (address, -1.0));
}

#[test]
fn numbers_and_0d_tensors_are_weak() {
    use DType::*;
    let of = |dtype| Tensor::ones_with([2], dtype);
    let single = |dtype| Tensor::ones_with([], dtype);
    assert_eq!(
        [of(U8) + 1, of(U8) + 0.5, of(Bool) + 1, of(F16) * 1.5].map(|x| x.dtype()),
        [U8, F32, I64, F16]
    );
    assert_eq!(
        [of(F16) + single(F64), of(I32) + single(F64), of(I8) + single(I64)].map(|x| x.dtype()),
        [F16, F64, I8]
    );
    assert_eq!(
        [of(I64) / of(I64), of(U8) + of(I8), of(F16) + of(BF16)].map(|x| x.dtype()),
        [F32, I16, F32]
    );
    assert_eq!((of(F32) * u64::MAX).data(), [u64::MAX as f32; 2]);
    assert_eq!((of(I8) * 127 + 1).to_vec::<i8>(), [-128; 2]);
    assert!(Tensor::from_data(vec![bf16::from_f32(0.1)], []).unwrap().eq(0.1).item::<bool>());
}

#[test]
fn wide_unsigned_integers_move_and_cast_but_ask_for_a_cast_to_compute() {
    let x = Tensor::from_data(vec![u64::MAX, 1, 2, 3], [2, 2]).unwrap();
    assert_eq!(Tensor::cat(&[x.t(), x.clone()], 0).to_vec::<u64>()[..3], [u64::MAX, 2, 1]);
    for message in [panic_of(|| &x + 1), panic_of(|| x.sum()), panic_of(|| x.lt(&x))] {
        assert!(message.contains("u64") && message.contains("to_dtype"), "{message}");
    }
}

#[test]
fn a_mistake_panics_at_the_callers_line_with_the_op_and_the_shapes() {
    let (a, b) = (Tensor::ones([4, 5]), Tensor::ones([5, 4]));
    assert_eq!(panic_of(|| &a + &b), "add: Cannot broadcast tensor shapes [4, 5] and [5, 4]");
    let mistakes = [
        ("gt", panic_of(|| a.gt(&b))),
        ("sum", panic_of(|| a.sum_dims(2, false))),
        ("mean", panic_of(|| a.mean_dims([0, -2], false))),
        ("softmax", panic_of(|| a.softmax(i64::MIN))),
        ("reshape", panic_of(|| a.reshape((3, -1)))),
        ("narrow", panic_of(|| a.narrow(1, 3, usize::MAX))),
        ("select", panic_of(|| a.select(0, usize::MAX))),
        ("cat", panic_of(|| Tensor::cat(&[&a, &b], 0))),
        ("matmul", panic_of(|| a.matmul(&a))),
        ("linear", panic_of(|| a.linear(&b, None))),
        ("cross_entropy", panic_of(|| a.cross_entropy(&Tensor::from([0, 1, 5, 2])))),
        ("value", panic_of(|| a.value())),
        ("get", panic_of(|| a.get(&[4, 0]))),
        ("mul_assign", panic_of(|| *Box::new(Tensor::ones([5])) *= &a)),
    ];
    for (op, message) in mistakes {
        assert!(message.starts_with(&format!("{op}: ")) && message.contains("[4, 5]"), "{message}");
    }
    assert_eq!(
        panic_of(|| Tensor::from([1]).floor_divide(0)),
        "floor_divide: integer division by zero"
    );
}

#[test]
fn a_failed_assignment_leaves_the_tensor_as_it_was() {
    let mut x = Tensor::from([1, 2]);
    assert!(panic_of(|| x /= 2).contains("f32 cannot be written into a tensor of i64"));
    assert!(panic_of(|| x -= true).contains("bools"));
    assert_eq!(x.to_vec::<i64>(), [1, 2]);
}

#[test]
fn data_must_fit_its_shape() {
    let errors = [
        Tensor::from_slice(&[1.0; 4], [2, 2, 2]),
        Tensor::from_vec(vec![1; 4], [3]),
        Tensor::from_data(vec![1u8; 4], []),
    ];
    for error in errors.map(Result::unwrap_err) {
        assert!(
            error.kind() == ErrorKind::Shape && error.to_string().ends_with("but got 4"),
            "{error}"
        );
    }
}

#[test]
#[cfg(target_pointer_width = "64")]
fn what_cannot_be_counted_or_allocated_is_refused() {
    for dims in [[1 << 32, 1 << 32], [1 << 31, 1 << 31], [1 << 28, 1 << 28]] {
        let error = Tensor::try_zeros(dims).unwrap_err();
        assert!(
            error.kind() == ErrorKind::Memory && error.to_string().contains(&format!("{dims:?}")),
            "{error}"
        );
        assert!(panic_of(|| Tensor::randn(dims)).starts_with("randn: "));
    }
    let huge = Tensor::ones([]).expand([1usize << 28, 1 << 28]);
    assert_eq!(huge.try_add(1).unwrap_err().kind(), ErrorKind::Memory);
    assert_eq!(huge.try_matmul(&huge).unwrap_err().kind(), ErrorKind::Memory);
    assert!(
        huge.unsqueeze(2).try_mul(&huge).is_err() && Tensor::try_cat(&[&huge; 300], 0).is_err()
    );
    assert!(panic_of(|| huge.to_vec::<f32>()).contains("cannot allocate"));
    assert!(panic_of(|| huge.flatten().unbind(0)).contains("cannot allocate"));
}

#[test]
fn long_sums_do_not_drift() {
    let tenths = Tensor::full([1 << 25], 0.1);
    assert_eq!(Tensor::ones([1 << 25]).sum().value(), 33_554_432.0);
    assert!((tenths.sum().value() / 3_355_443.2 - 1.0).abs() < 1e-6);
    assert!(
        tenths
            .reshape((-1, 2))
            .sum_dims(0, false)
            .iter_values()
            .all(|sum| (sum / 1_677_721.6 - 1.0).abs() < 1e-6)
    );
    assert_eq!(Tensor::zeros_with([4096], DType::F16).softmax(0).data(), [1.0 / 4096.0; 4096]);
}

#[test]
fn softmax_takes_masks_and_extremes() {
    let x = Tensor::from([0.0, f32::NEG_INFINITY, 0.0]).with_requires_grad();
    (x.softmax(0) * Tensor::from([1.0, 2.0, 3.0])).backward(None);
    assert_eq!(x.grad().unwrap().data(), [-0.5, 0.0, 0.5]);
    assert_eq!(Tensor::from([1000.0, 0.0, -1000.0]).softmax(0).data(), [1.0, 0.0, 0.0]);
    for line in [[1.0, f32::INFINITY], [f32::NAN, 1.0], [f32::NEG_INFINITY; 2]] {
        assert!(Tensor::from(line).softmax(0).iter_values().all(f32::is_nan));
    }
}

#[test]
fn a_shape_reads_like_a_slice_and_a_slice_makes_a_tensor() {
    let x = Tensor::from(&[1, 2, 3, 4, 5, 6, 7][1..]).reshape([2, 3]);
    assert_eq!(x.shape(), [2, 3]);
    assert!(x.shape() != [3, 2] && x.shape() != [2] && *x.shape() == [2, 3]);
    assert_eq!((x.shape()[1], x.get_as::<i64>(&[0, 0])), (3, 2));
}

#[test]
fn tensors_sum_as_they_add() {
    let rows = Tensor::from([[1, 2], [3, 4]]);
    assert!(rows.iter().sum::<Tensor>().equal(&rows.sum_dims(0, false)));
    let halves = [Tensor::ones_with([], DType::BF16), Tensor::ones_with([], DType::BF16)];
    assert_eq!(halves.iter().sum::<Tensor>().dtype(), DType::BF16);
    assert!(halves[..0].iter().sum::<Tensor>().equal(&Tensor::from(0.0)));
}
