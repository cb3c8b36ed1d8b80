//! Arithmetic, basic reductions, products, shapes, softmax and losses.

use crate::harness::{between, normal, table};
use railgrad::nn::{CrossEntropyOptions, Reduction};
use railgrad::prelude::*;

table! {
    add: [normal([2, 1]), normal([3])] => |[a, b]| a + b;
    add_scaled: [normal([2, 3]), normal([])] => |[a, b]| a.add_scaled(b, -2.5);
    sub: [normal([2, 3]), normal([2, 1])] => |[a, b]| a - b;
    mul: [normal([2, 3]), normal([3])] => |[a, b]| a * b;
    mul_of_nothing: [normal([2, 0]), normal([2, 1])] => |[a, b]| a * b;
    div: [normal([3]), between(0.5, 2.0, [2, 3])] => |[a, b]| a / b;
    numbers_on_either_side: [between(0.5, 2.0, [3])] => |[x]| (1.0 - x) * 3 + 2 / x - x / 0.1;
    owned_operands: [normal([2, 3]), normal([3])] => |[a, b]| -((a * b) * (a + 1.0) - b.exp()) / (a.exp() + 1);
    compound_assignment: [normal([2, 3]), between(0.5, 2.0, [3])] => |[a, b]| {
        let mut x = a * 1;
        x *= b;
        x += a;
        x /= b;
        x -= 2;
        x
    };
    rounded_div: [between(1.0, 9.0, [4]), between(0.5, 2.0, [4])] => |[a, b]| a.floor_divide(b) + a.trunc_divide(b);
    pow: [between(0.5, 2.0, [2, 3]), normal([3])] => |[a, b]| a.pow(b);
    pow_of_numbers: [between(0.5, 2.0, [3])] => |[x]| x.pow(0) + x.pow(2) + x.pow(-0.5) + x.pow(2.7) + x.rpow(1.5);
    abs: [normal([5])] => |[x]| x.abs();
    sign: [normal([5])] => |[x]| x.sign();
    sqrt: [between(0.5, 2.0, [2, 3])] => |[x]| x.sqrt();
    exp: [normal([2, 3])] => |[x]| x.exp();
    log: [between(0.5, 2.0, [2, 3])] => |[x]| x.log();
    relu: [normal([2, 3])] => |[x]| x.relu();
    tanh: [normal([2, 3])] => |[x]| x.tanh();
    sigmoid: [normal([])] => |[x]| x.sigmoid();
    to_dtype: [normal([3])] => |[x]| x.to_dtype(DType::F64).exp();
    maximum: [normal([2, 3]), normal([3])] => |[a, b]| a.maximum(b);
    minimum: [normal([2, 3]), normal([3])] => |[a, b]| a.minimum(b);
    where_cond: [normal([2, 3]).gt(0), normal([3]), normal([2, 1])] => |[c, a, b]| c.where_cond(a, b);
    clamp: [normal([9]), normal([9]), normal([9])] => |[x, low, high]| x.clamp(low, high);
    clamp_to_numbers: [normal([9])] => |[x]| x.clamp(-0.5, 0.5) + x.clamp_min(0.1) * x.clamp_max(0.2);
    sum: [normal([2, 3, 2])] => |[x]| x.sum_dims([0, -1], false) * x.sum();
    mean: [normal([2, 3, 2])] => |[x]| x.mean_dims(1, true) * x.mean();
    extremes: [normal([3, 4])] => |[x]| x.amax_dims(0, false) * x.amin_dims(1, true) + x.max() * x.min();
    matmul: [normal([3, 4]), normal([4, 2])] => |[a, b]| a.matmul(b);
    matmul_of_vectors: [normal([3]), normal([2, 3, 3])] => |[v, m]| v.matmul(m) * m.matmul(v) + v.matmul(v);
    matmul_of_batches: [normal([2, 1, 2, 3]), normal([3, 3, 2])] => |[a, b]| a.matmul(b);
    matmul_with_one_matrix: [normal([2, 2, 3]), normal([2, 3])] => |[a, b]| b.t().matmul(&a.matmul(&b.t()));
    linear: [normal([2, 2, 3]), normal([4, 3]), normal([4])] => |[x, w, b]| x.linear(w, Some(b));
    cat: [normal([2, 1]), normal([2, 0]), normal([2, 3])] => |[a, b, c]| Tensor::cat(&[a, b, c, a], 1).tanh();
    stack: [normal([2, 3]), normal([2, 3])] => |[a, b]| Tensor::stack(&[a, b], 1).tanh();
    reshape: [normal([2, 3, 2])] => |[x]| x.reshape((-1, 4)).unsqueeze(1).tanh().squeeze().flatten();
    other_reshapes: [normal([2, 3, 2])] => |[x]| x.view((1, 3, 2, 2)).tanh().squeeze_dims(0).flatten_dims(0, 1);
    permute: [normal([2, 3, 4])] => |[x]| x.permute([2, 0, 1]).tanh().transpose(0, 1).contiguous();
    copy: [normal([2, 3])] => |[x]| x.copy().square();
    expand: [normal([3, 1])] => |[x]| x.expand([2, -1, 2]).tanh();
    narrow_and_select: [normal([3, 4])] => |[x]| x.narrow(1, 1, 2) * x.select(1, -1).unsqueeze(1) + x.sum();
    pieces: [normal([4, 3])] => |[x]| {
        &x.split(3, 0)[1] * &x.chunk(2, 0)[0] * &x.unbind(0)[2] + &x.split_with_sizes(&[1, 3], 0)[0]
    };
    iterators: [normal([2, 3]), normal([2])] => |[x, w]| {
        let pieces = x.windows(2).map(|pair| pair * w).chain(x.iter_elements().map(|e| e.exp()));
        pieces.chain(x.iter_dim(1).rev()).chain(x.chunks(4)).collect_shape([4, 7]).tanh()
    };
    other_iterators: [normal([2, 3])] => |[x]| {
        let pieces = x.iter().chain(x.chunks_exact(4)).chain(x.windows_step(2, 3)).chain(x.iter_range(1, 3));
        pieces.chain([x.chunks_exact(4).remainder(), x.element_view(5)]).collect_shape([19]).tanh()
    };
    softmax: [normal([3, 4])] => |[x]| x.softmax(0) + x.softmax(-1);
    log_softmax: [normal([3, 4])] => |[x]| x.log_softmax(0) + x.log_softmax(-1);
    cross_entropy: [normal([4, 3]), Tensor::from([2, 0, -100, 1])] => |[x, classes]| x.cross_entropy(classes);
    cross_entropy_with_options: [normal([2, 3, 2]), Tensor::from([[2, 0], [1, 2]])] => |[x, classes]| {
        let options = CrossEntropyOptions::new().weight(&Tensor::from([1.0, 2.0, 0.5])).ignore_index(1);
        x.cross_entropy_with(classes, options.label_smoothing(0.2).reduction(Reduction::None))
    };
    cross_entropy_of_probabilities: [normal([2, 3]), between(0.0, 1.0, [2, 3])] => |[x, p]| x.cross_entropy(p);
    mse_loss: [normal([2, 3]), normal([3])] => |[x, target]| x.mse_loss(target);
}
