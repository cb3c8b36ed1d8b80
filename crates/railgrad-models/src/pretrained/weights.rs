//! A checkpoint's tensors, from which layers are built until none is left.

use crate::failure::{ensure, error};
use crate::pretrained::source::Source;
use railgrad::nn::{self, Buffer, EmbeddingOptions, Module, Param};
use railgrad::quant::QuantizedMatrix;
use railgrad::{DType, Result, SimdLevel, StateDict, Tensor, io, simd_level};
use std::collections::{BTreeMap, BTreeSet};

/// The files that may hold the weights, in the order in which they are looked for.
pub(crate) const FILES: [&str; 4] = [
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
];

/// Whether a file holds weights, or a shard of them, in a form other than the first of [`FILES`].
pub(crate) fn is_superseded(name: &str) -> bool {
    let is_shard = |(start, end): &(&str, &str)| {
        let numbers = name.strip_prefix(start).and_then(|rest| rest.strip_suffix(end));
        let numbers = numbers.and_then(|numbers| numbers.split_once("-of-"));
        numbers.is_some_and(|(nth, count)| nth.parse::<u32>().and(count.parse::<u32>()).is_ok())
    };
    FILES[1..].contains(&name)
        || [("model-", ".safetensors"), ("pytorch_model-", ".bin")].iter().any(is_shard)
}

#[derive(Default)]
pub(crate) struct Weights {
    tensors: StateDict,
    quantized: BTreeMap<String, QuantizedMatrix>,
}

impl From<StateDict> for Weights {
    fn from(tensors: StateDict) -> Self {
        Self { tensors, ..Self::default() }
    }
}

impl Weights {
    pub fn load(source: &Source) -> Result<Self> {
        let found = source.first_of(&FILES)?;
        let (name, path) =
            found.ok_or_else(|| error!(Io, "it has none of {}, and weights in other formats, such as ONNX or TensorFlow's, do not load", FILES.join(", ")))?;
        if name.ends_with(".json") {
            let shards: BTreeMap<String, String> = source.config(name)?.required("weight_map")?;
            for shard in shards.values().collect::<BTreeSet<_>>() {
                source.file(shard)?;
            }
        }
        Ok(io::load(path)?.into())
    }

    pub fn insert(&mut self, name: String, tensor: Tensor) {
        self.tensors.insert(name, tensor);
    }

    /// Adds the weight of a linear layer or a table, whose `name` is final and whose shape is right.
    pub fn insert_quantized(&mut self, name: String, matrix: QuantizedMatrix) {
        self.quantized.insert(name, matrix);
    }

    /// The same tensors under the names that `rename` gives, without those for which it gives none.
    pub fn renamed(self, rename: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let mut tensors = StateDict::new();
        for (old, tensor) in self.tensors {
            if let Some(new) = rename(&old) {
                let is_new = tensors.insert(new, tensor).is_none();
                ensure!(is_new, Format, "the weights have `{old}` under two names");
            }
        }
        Ok(Self { tensors, ..self })
    }

    /// Keeps in `f16` each matrix of `f32` that loses nothing by it: that halves the memory, and the
    /// time to read it, and changes no result.
    pub fn halve_exact_matrices(&mut self) {
        /// The elements that are compared at once.
        const BLOCK: usize = 1 << 18;
        // Older CPUs take longer to widen `f16` than to read twice as much.
        if !matches!(simd_level(), SimdLevel::Neon | SimdLevel::Avx2 | SimdLevel::Avx512) {
            return;
        }
        let is_exact = |part: &Tensor| part.to_dtype(DType::F16).to_dtype(DType::F32).equal(part);
        for matrix in self.tensors.values_mut().filter(|x| x.rank() == 2 && x.dtype() == DType::F32)
        {
            if matrix.flatten().split(BLOCK, 0).iter().all(is_exact) {
                *matrix = matrix.to_dtype(DType::F16);
            }
        }
    }

    pub fn has(&self, name: &str) -> bool {
        self.tensors.contains_key(name) || self.quantized.contains_key(name)
    }

    /// Takes the tensors of a head that is not run, whose names start with one of `prefixes`. A copy
    /// of the `tied` table under the head's name is dropped, so that it stays tied when that is tuned.
    pub fn take_head(&mut self, prefixes: &[&str], tied: Option<[&str; 2]>) -> StateDict {
        if let Some([table, copy]) = tied
            && let (Some(table), Some(tensor)) = (self.tensors.get(table), self.tensors.get(copy))
            && table.equal(tensor)
        {
            self.tensors.remove(copy);
        }
        let is_head = |name: &String| prefixes.iter().any(|prefix| name.starts_with(prefix));
        self.tensors.extract_if(.., |name, _| is_head(name)).collect()
    }

    /// The tensor of that name, in the file's dtype.
    fn take(&mut self, name: &str, dims: &[usize]) -> Result<Tensor> {
        let tensor =
            self.tensors.remove(name).ok_or_else(|| error!(Format, "the weights lack `{name}`"))?;
        let (shape, dtype) = (tensor.shape(), tensor.dtype());
        ensure!(
            dtype.is_float(),
            Unsupported,
            "`{name}` holds {dtype}, and quantised weights are not implemented, but for those of GGUF files"
        );
        ensure!(
            shape.dims() == dims,
            Shape,
            "`{name}` has shape {shape}, but config.json calls for {dims:?}"
        );
        Ok(tensor)
    }

    /// A tensor in `f32`, the dtype of all activations.
    pub fn widened(&mut self, name: &str, dims: &[usize]) -> Result<Tensor> {
        Ok(self.take(name, dims)?.to_dtype(DType::F32))
    }

    /// A large weight, which stays in halves: that halves the memory, and the time to read it.
    /// Hold it in a [`Param::widening`], since halves would round most of a training step away.
    pub fn matrix(&mut self, name: &str, dims: [usize; 2]) -> Result<Tensor> {
        let tensor = self.take(name, &dims)?;
        Ok(if tensor.dtype() == DType::F64 { tensor.to_dtype(DType::F32) } else { tensor })
    }

    /// The same as a parameter, unless it is quantised: then that stays so.
    fn weight(&mut self, name: &str, dims: [usize; 2]) -> Result<Param> {
        match self.quantized.remove(name) {
            Some(matrix) => Ok(Param::quantized(matrix)),
            None => self.matrix(name, dims).map(Param::widening),
        }
    }

    pub fn vector(&mut self, name: &str, len: usize) -> Result<Param> {
        self.widened(name, &[len]).map(Param::new)
    }

    /// The weight and the bias under `name`.
    fn affine(&mut self, name: &str, len: usize) -> Result<(Option<Param>, Option<Param>)> {
        let weight = self.vector(&format!("{name}.weight"), len)?;
        Ok((Some(weight), Some(self.vector(&format!("{name}.bias"), len)?)))
    }

    /// A layer whose weight is packed as it is taken, so that only one matrix at a time is held twice.
    pub fn linear(
        &mut self,
        name: &str,
        [inputs, outputs]: [usize; 2],
        biased: bool,
    ) -> Result<nn::Linear> {
        let weight = self.weight(&format!("{name}.weight"), [outputs, inputs])?;
        let bias = biased.then(|| self.vector(&format!("{name}.bias"), outputs)).transpose()?;
        Ok(packed(nn::Linear::from_params(weight, bias)))
    }

    /// As [`linear`](Self::linear) with a bias, where the file has the weight as `[inputs, outputs]`.
    pub fn transposed_linear(&mut self, name: &str, dims: [usize; 2]) -> Result<nn::Linear> {
        let weight = Param::widening(self.matrix(&format!("{name}.weight"), dims)?);
        let bias = self.vector(&format!("{name}.bias"), dims[1])?;
        Ok(packed(nn::Linear::from_transposed(weight, Some(bias))))
    }

    /// A table whose `padding` row, if it has one, is not learned.
    pub fn embedding(
        &mut self,
        name: &str,
        dims: [usize; 2],
        padding: Option<i64>,
    ) -> Result<nn::Embedding> {
        let table = self.weight(&format!("{name}.weight"), dims)?;
        let padding = padding.filter(|id| (-(dims[0] as i64)..dims[0] as i64).contains(id));
        let options =
            padding.into_iter().fold(EmbeddingOptions::new(), EmbeddingOptions::padding_idx);
        Ok(nn::Embedding::from_param_with(table, options))
    }

    /// A language model's table of tokens, and its `lm_head`. Tied ones may be saved under either
    /// name, or both. Where those differ they stay apart, as they do in transformers.
    pub fn table_and_head(
        &mut self,
        name: &str,
        dims: [usize; 2],
        padding: Option<i64>,
        is_tied: bool,
    ) -> Result<(nn::Embedding, nn::Linear)> {
        let own = format!("{name}.weight");
        if is_tied && let Some(head) = self.tensors.remove("lm_head.weight") {
            let table = self.tensors.entry(own).or_insert_with(|| head.clone());
            if !table.equal(&head) {
                self.tensors.insert("lm_head.weight".into(), head);
            }
        }
        let table = self.embedding(name, dims, padding)?;
        // A table is read by rows, and a product by dots reads it as quickly where it lies.
        let head = match is_tied && !self.has("lm_head.weight") {
            true => nn::Linear::from_params(table.weight.tied(), None),
            false => self.linear("lm_head", [dims[1], dims[0]], false)?,
        };
        Ok((table, head))
    }

    pub fn layer_norm(&mut self, name: &str, width: usize, eps: f64) -> Result<nn::LayerNorm> {
        let mut norm = nn::LayerNorm::new(width).eps(eps);
        (norm.weight, norm.bias) = self.affine(name, width)?;
        Ok(norm)
    }

    pub fn batch_norm(&mut self, name: &str, channels: usize) -> Result<nn::BatchNorm> {
        let mut norm = nn::BatchNorm::new(channels);
        (norm.weight, norm.bias) = self.affine(name, channels)?;
        norm.running_mean =
            Buffer::new(self.widened(&format!("{name}.running_mean"), &[channels])?);
        norm.running_var = Buffer::new(self.widened(&format!("{name}.running_var"), &[channels])?);
        // Old files do not count.
        if let Some(count) = self.tensors.remove(&format!("{name}.num_batches_tracked")) {
            norm.num_batches_tracked = Buffer::new(count.to_dtype(DType::I64));
        }
        Ok(norm)
    }

    /// Checks that all tensors have been taken. One that is left belongs to a part that is missing here.
    pub fn finish(self) -> Result<()> {
        let (count, first) =
            (self.tensors.len(), self.tensors.into_keys().take(4).collect::<Vec<_>>());
        ensure!(
            count == 0,
            Unsupported,
            "the model that config.json describes has no place for {count} of the weights, such as {first:?}"
        );
        Ok(())
    }
}

fn packed(mut layer: nn::Linear) -> nn::Linear {
    layer.pack_weights();
    layer
}
