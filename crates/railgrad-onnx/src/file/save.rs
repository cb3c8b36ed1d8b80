//! Writing a model again, with new values for its tensors.

use super::elements::{self, EXTERNAL};
use super::proto::{EntryProto, ModelProto};
use super::{File, bytes_of, each_tensor};
use prost::Message;
use railgrad::io::raw;
use railgrad::{Result, Tensor};
use std::io::Write;
use std::path::Path;

/// Tensors past this size go into a file of their own, which leaves the graph room in its file.
const MAX_INLINE_BYTES: u64 = 1900 << 20;

/// A tensor below this size stays in the graph, where shape inference can read it.
const LEAST_EXTERNAL_BYTES: usize = 1024;

impl File {
    /// Saves the model with the `tensors` in place of its own.
    pub fn save(&self, path: &Path, tensors: &[Tensor]) -> Result<()> {
        self.save_within(path, tensors, MAX_INLINE_BYTES)
    }

    pub(crate) fn save_within(&self, path: &Path, tensors: &[Tensor], inline: u64) -> Result<()> {
        let mut proto = self.proto.clone();
        if tensors.iter().map(|tensor| bytes_of(tensor) as u64).sum::<u64>() > inline {
            let name = unused_data_name(path);
            raw::save_with(path.with_file_name(&name), |writer| {
                write_external(&mut proto, tensors, &name, writer)
            })?;
        }
        raw::save_with(path, |writer| {
            each_tensor(&mut proto, &mut |proto| {
                let Some(position) = proto.position.take() else { return Ok(()) };
                let mut bytes = Vec::new();
                elements::write(&mut bytes, proto, &tensors[position as usize])?;
                proto.raw_data = Some(bytes.into());
                Ok(())
            })?;
            Ok(writer.write_all(&proto.encode_to_vec())?)
        })
    }
}

/// Data is never written over, since the old model needs it until the new one is in place.
fn unused_data_name(model: &Path) -> String {
    let stem = model.file_name().unwrap_or_default().to_string_lossy();
    let mut name = format!("{stem}.data");
    for number in 2.. {
        if model.with_file_name(&name).symlink_metadata().is_err() {
            break;
        }
        name = format!("{stem}.{number}.data");
    }
    name
}

fn write_external(
    model: &mut ModelProto,
    tensors: &[Tensor],
    name: &str,
    writer: &mut dyn Write,
) -> Result<()> {
    let mut offset = 0;
    each_tensor(model, &mut |proto| {
        let tensor = &tensors[proto.position() as usize];
        if bytes_of(tensor) < LEAST_EXTERNAL_BYTES {
            return Ok(());
        }
        let mut bytes = Vec::new();
        elements::write(&mut bytes, proto, tensor)?;
        writer.write_all(&bytes)?;
        proto.position = None;
        proto.data_location = Some(EXTERNAL);
        proto.external_data = vec![
            EntryProto::new("location", name),
            EntryProto::new("offset", offset),
            EntryProto::new("length", bytes.len()),
        ];
        offset += bytes.len() as u64;
        Ok(())
    })
}
