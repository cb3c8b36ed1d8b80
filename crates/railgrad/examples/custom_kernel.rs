//! Your own element-wise kernels: a closure, SIMD by hand, on borrowed memory, and with a gradient.
//!
//! `cargo run --release --example custom_kernel`

use railgrad::autograd::{Context, Function, gradcheck};
use railgrad::kernel::binary_with_out;
use railgrad::{DType, Result, Tensor, TensorView, TensorViewMut};

fn main() -> Result<()> {
    // A closure becomes one pass over memory that broadcasts, uses every core and is vectorised for
    // the running CPU. Its types are the dtypes: here f32 and f32 in, and u8 out.
    let (image, gain) = (Tensor::rand([480, 640, 3]), Tensor::from([1.2, 1.0, 0.8]));
    let graded = image.zip_map(&gain, |x: f32, gain: f32| (x * gain * 255.0) as u8);
    println!("graded: {} of {}", graded.shape(), graded.dtype());

    // A function over contiguous runs may use any SIMD. It also gets the broadcast operand as runs,
    // and each pass writes into the memory of the one before.
    let mut brightened = Tensor::zeros_with(graded.shape(), DType::U8);
    for lift in [16, 32, 64] {
        let lift = Tensor::full_with([], lift, DType::U8);
        brightened =
            binary_with_out(&graded, &lift, u8::saturating_add, add_run, Some(brightened))?;
        let clipped = brightened.map(|x: u8| f32::from(x == u8::MAX)).mean().value();
        println!("lifted by {}: {:.1}% clipped", lift.value(), 100.0 * clipped);
    }

    // Views run kernels on memory that no tensor owns, of any `Copy` type, and allocate nothing.
    // This one turns the picture on its side, as grey pixels of a frame buffer.
    let bytes = brightened.as_slice::<u8>().expect("a contiguous u8 tensor");
    let pixels = TensorView::new(bytes.as_chunks::<3>().0, [480, 640], [640, 1], 0);
    let mut frame = vec![0u32; 640 * 480];
    TensorViewMut::new(&mut frame, [640, 480], [480, 1], 0)
        .assign_map(&pixels.transpose(0, 1), |rgb| {
            rgb.map(u32::from).iter().sum::<u32>() / 3 * 0x01_01_01
        })?;
    println!("pixel {:?} became {:#08x}", pixels.get_at(&[0, 1])?, frame[480]);

    // A `Function` gives a kernel its gradient, and `gradcheck` tests that by finite differences.
    let x = Tensor::linspace_with(-3, 3, 7, DType::F64).with_requires_grad();
    gradcheck(|inputs| Squareplus { bend: 4.0 }.apply(&[&inputs[0]]).remove(0), &[&x])?;
    Squareplus { bend: 4.0 }.apply(&[&x])[0].sum().backward(None);
    println!("slopes of squareplus: {}", x.grad().expect("backward reached it"));
    Ok(())
}

/// `(x + sqrt(x² + bend)) / 2`, a smooth ReLU. Each direction is one pass over memory.
struct Squareplus {
    bend: f64,
}

impl Function for Squareplus {
    fn forward(&self, context: &mut Context, inputs: &[Tensor]) -> Vec<Tensor> {
        let bend = self.bend;
        context.save(&inputs[0]);
        vec![inputs[0].map(move |x: f64| (x + (x * x + bend).sqrt()) / 2.0)]
    }

    fn backward(&self, context: &Context, grads: &[Tensor]) -> Vec<Option<Tensor>> {
        let bend = self.bend;
        let chain = move |x: f64, grad: f64| grad * (1.0 + x / (x * x + bend).sqrt()) / 2.0;
        vec![Some(context.saved()[0].zip_map(&grads[0], chain))]
    }
}

/// Adds bytes and stops at 255. A run may have any length, so the end is left to a plain loop.
fn add_run(a: &[u8], b: &[u8], out: &mut [u8]) {
    let ((a, a_end), (b, b_end), (out, out_end)) =
        (a.as_chunks(), b.as_chunks(), out.as_chunks_mut());
    for ((out, &a), &b) in out.iter_mut().zip(a).zip(b) {
        *out = add_vector(a, b);
    }
    for ((out, &a), &b) in out_end.iter_mut().zip(a_end).zip(b_end) {
        *out = a.saturating_add(b);
    }
}

#[cfg(target_arch = "x86_64")]
fn add_vector(a: [u8; 16], b: [u8; 16]) -> [u8; 16] {
    use std::arch::x86_64::{__m128i, _mm_adds_epu8};
    use std::mem::transmute;
    // SAFETY: every x86-64 CPU has SSE2, and any 16 bytes are a vector.
    unsafe {
        let [a, b] = transmute::<[[u8; 16]; 2], [__m128i; 2]>([a, b]);
        transmute::<__m128i, [u8; 16]>(_mm_adds_epu8(a, b))
    }
}

#[cfg(not(target_arch = "x86_64"))]
fn add_vector(a: [u8; 16], b: [u8; 16]) -> [u8; 16] {
    std::array::from_fn(|lane| a[lane].saturating_add(b[lane]))
}
