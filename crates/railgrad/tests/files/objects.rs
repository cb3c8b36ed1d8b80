//! Tensors among Python's objects: each is found and named, and nothing else is in the way.

use crate::{assert_refused, assert_same, dict, fixture, grid, load};
use railgrad::io::{self, StateDict};
use railgrad::{DType, Tensor};

fn grids(names: &[&str]) -> StateDict {
    names.iter().map(|&name| (name.to_owned(), grid(DType::F32))).collect()
}

/// The zip format with protocol 2, and the legacy format with protocol 5.
#[track_caller]
fn assert_both_give(stem: &str, expected: &StateDict) {
    assert_same(&load(&format!("{stem}.pt")), expected);
    assert_same(&load(&format!("{stem}.bin")), expected);
}

#[test]
fn keys_are_spelled_as_python_spells_them() {
    let numpy = ["-3", "18446744073709551615", "5", "größe", "0.1", "0.3", "2.0", "raw", "True"];
    let plain = ["False", "None", "0.5", "1e-05", "1e+16", "inf", "bytes"];
    let big = ["1180591620717411303424", "-1180591620717411303424"];
    let built = ["(1, 'a', (2.0,))", "(3, 4)", "train", "9", "torch.float16", "/data/a"];
    assert_both_give("keys", &grids(&[&numpy[..], &plain, &big, &built].concat()));
}

#[test]
fn no_name_is_made_up_or_given_twice() {
    assert_refused(io::load(fixture("undecodable_key.pt")), "`by_day.?.w`: the key at `?`");
    let rest = io::load_only(fixture("undecodable_key.pt"), |name| !name.starts_with("by_day."));
    assert_same(&rest.unwrap(), &grids(&["w"]));
    assert_refused(io::load(fixture("tensor_key.pt")), "`labels.?`");
    assert_refused(io::load(fixture("key_clash.pt")), "two tensors would both be called `1`");
}

#[test]
fn no_container_hides_a_tensor() {
    let objects = ["dataclass.shadow.w", "slots.value", "frozen.0", "restored.value"];
    let collections =
        ["namedtuple.1", "deque.0", "set.0", "frozenset.0", "counter.w", "max.0", "max.1"];
    let subclasses = ["stack.0", "stack.top", "mirrored.w", "scaled", "scaled.scale"];
    let parameter = ["parameter", "parameter.main_grad", "parameter.owner.0"];
    let ring = ["ring.0.w", "ring.0.other.w", "ring.1.w", "ring.1.other.w"];
    let names = [&objects[..], &collections, &subclasses, &parameter, &ring].concat();
    // Protocol 2 has no keywords, and pickles a `functools.partial` in their place.
    for (file, keyword) in
        [("containers.pt", "keyword.2.value"), ("containers.bin", "keyword.value")]
    {
        assert_same(&load(file), &grids(&[&names[..], &[keyword]].concat()));
    }
}

#[test]
fn what_stands_beside_the_weights_does_not_block_them() {
    assert_both_give("bystanders", &grids(&["w"]));
    let mut expected = grids(&["w", "settings.mean", "ragged.0.0"]);
    expected.insert("long.zeros".into(), Tensor::zeros([20_000]));
    assert_same(&load("bystanders.npz"), &expected);
}

#[test]
fn pickled_arrays_load_in_any_protocol_and_layout() {
    let expected = load("arrays.safetensors");
    assert_both_give("arrays", &expected);
    assert_same(&load("arrays.pth"), &expected);
    let long = Tensor::from(Vec::from_iter(0..22_500)).to_dtype(DType::U16);
    assert_same(&load("long_array.bin"), &dict([("long", long), ("w", grid(DType::F32))]));
}

#[test]
fn a_nested_module_or_optimizer_has_the_names_of_its_state_dict() {
    assert_both_give("modules", &load("modules.safetensors"));
}
