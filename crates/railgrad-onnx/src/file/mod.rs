//! An ONNX file in memory: its messages, with the elements of its tensors moved out into tensors.

mod census;
pub(crate) mod elements;
pub(crate) mod external;
pub(crate) mod proto;
mod save;
pub(crate) mod types;

use crate::failure::{ensure, error};
use external::{ExternalData, Locate};
use prost::Message;
use prost::bytes::Bytes;
use proto::{AttributeProto, GraphProto, ModelProto, TensorProto};
use railgrad::io::raw;
use railgrad::{DType, Result, Tensor};
use std::path::Path;

/// Protobuf's limit on a message. Larger models have external data.
const MAX_FILE_BYTES: u64 = 2 << 30;

pub(crate) struct File {
    pub proto: ModelProto,
    /// By the `position` of each `TensorProto`.
    pub tensors: Vec<Tensor>,
}

impl File {
    pub fn parse(bytes: Bytes, locate: Locate) -> Result<Self> {
        let is_pointer = bytes.starts_with(b"version https://git-lfs");
        ensure!(!is_pointer, Format, "it is a pointer of Git LFS; run `git lfs pull`");
        census::check(&bytes)?;
        let mut proto = ModelProto::decode(bytes).map_err(|cause| {
            // Its path through nested messages can be very long.
            let cause = cause.to_string();
            let cause = cause.rsplit(": ").next().unwrap_or_default();
            error!(Format, "it is damaged or not ONNX: {cause}")
        })?;
        ensure!(proto.graph.is_some(), Format, "it is not ONNX: it has no graph");
        let mut external = ExternalData::new(locate);
        let mut tensors = Vec::new();
        each_tensor(&mut proto, &mut |proto| {
            proto.position = Some(tensors.len() as u64);
            tensors.push(railgrad::try_ops(|| elements::extract(proto, &mut external))??);
            Ok(())
        })?;
        Ok(Self { proto, tensors })
    }

    pub fn tensor(&self, proto: &TensorProto) -> &Tensor {
        &self.tensors[proto.position() as usize]
    }
}

/// The bytes of a file. They lie in a tensor, whose huge pages fill several times sooner than a `Vec`'s.
pub(crate) fn read(path: &Path) -> Result<Bytes> {
    struct Contents(Tensor);
    impl AsRef<[u8]> for Contents {
        fn as_ref(&self) -> &[u8] {
            self.0.as_slice().expect("contiguous bytes")
        }
    }
    let file = std::fs::File::open(path)?;
    let size = file.metadata()?.len();
    ensure!(size <= MAX_FILE_BYTES, Format, "it is not ONNX, whose files end at 2 GiB");
    Ok(Bytes::from_owner(Contents(raw::read(file, DType::U8, [size as usize])?)))
}

/// The size of the elements, also where a view repeats them.
pub(crate) fn bytes_of(tensor: &Tensor) -> usize {
    tensor.numel().saturating_mul(tensor.dtype().size())
}

type Visit<'a> = &'a mut dyn FnMut(&mut TensorProto) -> Result<()>;

/// Shows `visit` every initializer and every tensor in an attribute. An error gets the tensor's name.
fn each_tensor(model: &mut ModelProto, visit: Visit) -> Result<()> {
    let visit: Visit = &mut |tensor| {
        visit(tensor).map_err(|cause| cause.context(format_args!("the tensor `{}`", tensor.name())))
    };
    model.graph.iter_mut().try_for_each(|graph| in_graph(graph, visit))?;
    model.functions.iter_mut().try_for_each(|function| {
        let of_nodes = function.node.iter_mut().flat_map(|node| &mut node.attribute);
        of_nodes.chain(&mut function.attribute_proto).try_for_each(|one| in_attribute(one, visit))
    })
}

fn in_graph(graph: &mut GraphProto, visit: Visit) -> Result<()> {
    graph.initializer.iter_mut().try_for_each(&mut *visit)?;
    let mut attributes = graph.node.iter_mut().flat_map(|node| &mut node.attribute);
    attributes.try_for_each(|attribute| in_attribute(attribute, visit))
}

fn in_attribute(attribute: &mut AttributeProto, visit: Visit) -> Result<()> {
    attribute.t.iter_mut().try_for_each(|tensor| visit(tensor))?;
    attribute.g.iter_mut().try_for_each(|graph| in_graph(graph, visit))
}
