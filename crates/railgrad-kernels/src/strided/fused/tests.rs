//! Programs against naive loops, on every layout.

use super::functions::{mul, sin_cos};
use super::{Loop, Program, Segment, Stage, Wanted};
use crate::array::Array;
use crate::dtype::DType;
use crate::layout::Layout;
use crate::number::Float;
use crate::strided::Input;
use crate::testing::{Rng, at_every_level, at_every_thread_count, positions, values};

struct Mix;

impl Segment<3, 1> for Mix {
    #[inline(always)]
    fn of<T: Float>([a, b, c]: [T; 3]) -> [T; 1] {
        [a * b + c]
    }
}

static MIX: Loop = Loop::of::<Mix, 3, 1>();

/// `(a * sin(b) + c, 2 * cos(b))` of the inputs `a`, `b` and `c`.
static PROGRAM: Program = Program::new(
    3,
    &[2.0],
    2,
    &[
        Stage { run: &sin_cos::LOOP, reads: &[1], writes: &[6, 7], serves: 0b11 },
        Stage { run: &MIX, reads: &[0, 6, 2], writes: &[4], serves: 0b01 },
        Stage { run: &mul::LOOP, reads: &[3, 7], writes: &[5], serves: 0b10 },
    ],
);

fn spread(array: &Array, dims: &[usize]) -> Vec<f64> {
    values(&array.with_layout(array.layout().broadcast_to(dims).unwrap()))
}

#[test]
fn a_program_reads_any_layout_and_sums_to_any_shape() {
    let mut rng = Rng::new(70);
    at_every_level(|| {
        for round in 0..140 {
            let dims = rng.varied_dims(round);
            let arrays = [(); 3].map(|()| {
                let dtype =
                    rng.pick(&[DType::F32, DType::F32, DType::F64, DType::BF16, DType::I16]);
                let own = if rng.below(2) == 0 { dims.clone() } else { rng.broadcastable(&dims) };
                if round % 3 == 0 {
                    rng.contiguous(dtype, &own, 2.0)
                } else {
                    rng.array(dtype, &own, 2.0)
                }
            });
            let [a, b, c] = arrays.each_ref().map(|array| spread(array, &dims));
            let shapes = [dims.clone(), rng.broadcastable(&dims), rng.broadcastable(&dims)];
            let wanted = shapes.each_ref().map(|dims| Wanted {
                output: rng.below(2),
                dims,
                dtype: rng.pick(&[DType::F32, DType::F64]),
            });
            let dtype = rng.pick(&[DType::F32, DType::F64]);
            let results = PROGRAM.run(&arrays.each_ref().map(Input::from), &dims, dtype, &wanted);
            for (wanted, result) in wanted.iter().zip(results.unwrap()) {
                assert_eq!((result.dims(), result.dtype()), (wanted.dims, wanted.dtype));
                let layout = Layout::contiguous(wanted.dims).unwrap().broadcast_to(&dims).unwrap();
                let mut expected = vec![0.0; result.numel()];
                for (i, to) in positions(&layout).into_iter().enumerate() {
                    expected[to] += [a[i] * b[i].sin() + c[i], 2.0 * b[i].cos()][wanted.output];
                }
                let terms = (a.len() / expected.len().max(1)) as f64;
                for (got, expected) in values::<f64>(&result).into_iter().zip(expected) {
                    assert!(
                        (got - expected).abs() <= 2e-6 * terms,
                        "{dims:?} to {:?}",
                        wanted.dims
                    );
                }
            }
        }
    });
}

#[test]
fn sums_do_not_depend_on_the_thread_count() {
    let mut rng = Rng::new(71);
    let dims = [5, 70, 300];
    let x = rng.contiguous(DType::F64, &dims, 2.0);
    let shapes: [&[usize]; 4] = [&[], &[300], &[70, 1], &[70, 300]];
    let wanted = shapes.map(|dims| Wanted { output: 0, dims, dtype: DType::F64 });
    at_every_thread_count(|| {
        let inputs = [(&x).into(), (&x).into(), Input::Scalar(0.1.into())];
        let sums = PROGRAM.run(&inputs, &dims, DType::F64, &wanted).unwrap();
        Vec::from_iter(sums.iter().map(values::<f64>))
    });
}

#[test]
#[should_panic = "a slot has no value"]
fn a_program_that_could_read_an_unwritten_slot_is_refused() {
    static STAGES: [Stage; 2] = [
        Stage { run: &mul::LOOP, reads: &[0, 0], writes: &[1], serves: 0b01 },
        Stage { run: &mul::LOOP, reads: &[0, 1], writes: &[2], serves: 0b10 },
    ];
    Program::new(1, &[], 2, &STAGES);
}
