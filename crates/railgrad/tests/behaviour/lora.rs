//! Low-rank adapters: where they go, what they compute, and their folders.

use crate::support::assert_close;
use railgrad::nn::{Linear, LoraOptions, Param};
use railgrad::prelude::*;
use railgrad::{ErrorKind, no_grad};

#[derive(Module)]
struct Net {
    table: nn::Embedding,
    proj: Linear,
    #[module(rename = "mlp.proj")]
    transposed: Linear,
    out_proj: Linear,
    head: Linear,
}

impl Net {
    fn new() -> Self {
        railgrad::manual_seed(1);
        let table = nn::Embedding::new(5, 4);
        let head = Linear::from_params(table.weight.tied(), None);
        let transposed = Linear::from_transposed(Param::new(Tensor::randn([6, 3])), None);
        let mut net =
            Self { table, proj: Linear::new(4, 6), transposed, out_proj: Linear::new(3, 4), head };
        net.pack_weights();
        net
    }

    fn logits(&self) -> Tensor {
        let x = self.proj.forward(&self.table.forward(&Tensor::from([[0, 3, 4]])));
        self.head.forward(&self.out_proj.forward(&self.transposed.forward(&x.tanh())))
    }

    fn learned(&self) -> Vec<String> {
        let learned =
            self.named_parameters().into_iter().filter(|(_, param)| param.requires_grad());
        learned.map(|(name, _)| name).collect()
    }

    fn tune(&mut self) {
        self.train();
        let mut optimizer = optim::Adam::new(self.parameters(), 0.05);
        for _ in 0..3 {
            optimizer.zero_grad();
            self.logits().square().mean().backward(None);
            optimizer.step();
        }
        self.eval();
    }
}

#[test]
fn targets_match_whole_parts_at_the_end_and_the_rest_is_frozen() {
    let mut net = Net::new();
    let before = net.logits();
    net.add_lora(LoraOptions::new(["proj"]).rank(2)).unwrap();
    assert_eq!(
        net.learned(),
        [
            "proj.lora_A.weight",
            "proj.lora_B.weight",
            "mlp.proj.lora_A.weight",
            "mlp.proj.lora_B.weight"
        ]
    );
    assert_close(&net.logits(), &before);
    net.remove_lora();
    net.add_lora(LoraOptions::new(["all-linear"])).unwrap();
    assert_eq!(net.learned().len(), 6);
}

#[test]
fn an_adapter_adds_its_scaled_product_and_drops_out_only_in_training() {
    let mut layers = vec![Linear::new(4, 3)];
    let x = Tensor::randn([50, 4]);
    let base = layers[0].forward(&x).detach();
    layers.add_lora(LoraOptions::new(["0"]).rank(2).alpha(6.0).dropout(0.5)).unwrap();
    let [.., down, up] = &layers.parameters()[..] else { unreachable!() };
    nn::init::ones(up);
    let expected = base + x.matmul(&down.get().t()).matmul(&up.get().t()) * 3;
    assert!(!layers[0].forward(&x).allclose(&expected));
    layers.eval();
    assert_close(&layers[0].forward(&x), &expected);
    assert_close(&no_grad(|| layers[0].forward(&x)), &expected);
}

#[test]
fn tuning_leaves_the_packed_base_and_a_copy_alone_and_merging_keeps_the_output() {
    let mut net = Net::new();
    let base = net.state_dict();
    let before = net.logits();
    net.add_lora(LoraOptions::new(["proj"]).rank(2).alpha(4.0)).unwrap();
    let copy = net.deep_copy();
    net.tune();
    let tuned = net.logits();
    assert!(!tuned.allclose(&before) && net.proj.weight.is_packed());
    assert!(base.iter().all(|(name, x)| net.state_dict()[name].equal(x)));
    net.merge_lora().unwrap();
    assert!(net.state_dict().keys().eq(base.keys()) && net.proj.weight.is_packed());
    assert_close(&net.logits(), &tuned);
    assert_close(&copy.logits(), &before);
}

#[test]
fn merging_widens_a_weight_that_is_half_only_to_save_memory() {
    let half = || Tensor::ones_with([1, 1], DType::BF16);
    let mut layers =
        [Param::widening(half()), Param::new(half())].map(|x| Linear::from_params(x, None));
    layers.add_lora(LoraOptions::new(["0", "1"])).unwrap();
    layers.merge_lora().unwrap();
    assert_eq!(layers.map(|layer| layer.weight.dtype()), [DType::F32, DType::BF16]);
}

#[test]
fn a_refusal_names_its_cause_and_changes_nothing() {
    let mut net = Net::new();
    let learned = net.learned();
    for (options, cause) in [
        (LoraOptions::new(["proj", "out_prj"]), "the nearest are [\"out_proj\""),
        (LoraOptions::new(["table"]), "is no `Linear`"),
        (LoraOptions::new(["proj"]).rank(0), "rank"),
        (LoraOptions::new(["proj"]).alpha(f64::NAN), "alpha"),
        (LoraOptions::new(["proj"]).dropout(1.5), "1.5"),
    ] {
        let message = net.add_lora(options).unwrap_err().to_string();
        assert!(message.contains(cause) && net.learned() == learned, "{message}");
    }
    assert_eq!(net.merge_lora().unwrap_err().kind(), ErrorKind::Value);
    net.add_lora(LoraOptions::new(["proj", "head"])).unwrap();
    assert!(net.add_lora(LoraOptions::new(["head"])).unwrap_err().to_string().contains("already"));
    assert!(net.merge_lora().unwrap_err().to_string().contains("tied to table.weight"));
    assert_eq!(net.learned().len(), 6);
}

#[cfg(feature = "io")]
#[test]
fn a_folder_holds_adapters_of_several_ranks_and_whatever_else_was_learned() {
    let folder = tempfile::tempdir().unwrap();
    let mut net = Net::new();
    net.add_lora(LoraOptions::new(["mlp.proj"]).rank(2).alpha(5.0)).unwrap();
    net.add_lora(LoraOptions::new(["out_proj"]).rank(3)).unwrap();
    net.proj.unfreeze();
    net.out_proj.bias.unfreeze();
    net.tune();
    net.save_lora(&folder).unwrap();
    let saved = railgrad::io::load(folder.path().join("adapter_model.safetensors")).unwrap();
    assert!(saved.len() == 7 && saved.contains_key("base_model.model.out_proj.base_layer.bias"));
    let mut loaded = Net::new();
    loaded.load_lora(&folder).unwrap();
    assert_eq!(loaded.learned(), net.learned());
    assert_close(&loaded.logits(), &net.logits());
}

#[cfg(feature = "io")]
#[test]
fn a_folder_that_does_not_fit_or_needs_more_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let mut net = Net::new();
    net.add_lora(LoraOptions::new(["proj"])).unwrap();
    net.save_lora(&folder).unwrap();
    let message = vec![Linear::new(4, 6)].load_lora(&folder).unwrap_err().to_string();
    assert!(message.contains("no place for mlp.proj.lora_A.weight"), "{message}");
    let mut other = Net { proj: Linear::new(4, 7), ..Net::new() };
    assert_eq!(other.load_lora(&folder).unwrap_err().kind(), ErrorKind::Shape);
    for (setting, cause) in [
        (r#""use_dora": true"#, "use_dora"),
        (r#""from_the_future": [1]"#, "from_the_future"),
        (r#""init_lora_weights": "pissa""#, "pissa"),
        (r#""alpha_pattern": {".*proj": 3}"#, "regular expressions"),
        (r#""r": 4"#, "has rank 8"),
        (r#""lora_alpha": "8""#, "must be a number"),
        ("", "adapter_config.json"),
    ] {
        let config = format!(r#"{{"peft_type": "LORA", {setting}}}"#);
        std::fs::write(folder.path().join("adapter_config.json"), config).unwrap();
        let mut fresh = Net::new();
        let message = fresh.load_lora(&folder).unwrap_err().to_string();
        assert!(message.contains(cause) && fresh.learned() == Net::new().learned(), "{message}");
    }
}
