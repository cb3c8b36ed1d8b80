//! JPEG and PNG files as upright RGB bytes.

use crate::failure::{ensure, error};
use railgrad::{Error, Result, Tensor};
use std::fmt::Display;
use std::io::{BufRead, Seek};
use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::options::DecoderOptions;

/// The most pixels in an image. A small file can claim far more than fit in memory.
const MAX_PIXELS: usize = 1 << 28;

/// The Exif tag that says how the stored image is turned.
const ORIENTATION: u32 = 0x112;

/// The bytes `[rows, columns, 3]` of a file. Grey is repeated, and alpha is dropped, as Pillow does.
pub(super) fn upright_rgb(mut file: impl BufRead + Seek) -> Result<Tensor> {
    let (pixels, orientation) = match file.fill_buf()? {
        [0xff, 0xd8, ..] => jpeg(file)?,
        [0x89, b'P', b'N', b'G', ..] => png(file)?,
        _ => return Err(error!(Format, "not a JPEG or PNG file")),
    };
    let colours = pixels.narrow(2, 0, if pixels.dim_size(2) < 3 { 1 } else { 3 });
    let stored = colours.expand([pixels.dim_size(0), pixels.dim_size(1), 3]);
    let turned = if matches!(orientation, Some(5..=8)) { stored.transpose(0, 1) } else { stored };
    Ok(match orientation {
        Some(2 | 6) => turned.flip(1),
        Some(3 | 7) => turned.flip([0, 1]),
        Some(4 | 8) => turned.flip(0),
        _ => turned,
    })
}

fn damaged(cause: impl Display) -> Error {
    error!(Format, "it is damaged or cut short: {}", cause.to_string().trim())
}

fn check_size(rows: usize, cols: usize) -> Result<()> {
    let fits = (1..=MAX_PIXELS).contains(&rows.saturating_mul(cols));
    ensure!(fits, Unsupported, "it has {cols}×{rows} pixels, and the limit is {MAX_PIXELS} in all");
    Ok(())
}

fn jpeg(file: impl BufRead + Seek) -> Result<(Tensor, Option<u32>)> {
    let any_size = DecoderOptions::default().set_max_width(usize::MAX).set_max_height(usize::MAX);
    let mut decoder = JpegDecoder::new_with_options(file, any_size.set_strict_mode(false));
    // Otherwise a file that is cut short is filled up with grey.
    decoder.set_incremental_mode(true);
    decoder.decode_headers().map_err(damaged)?;
    let (cols, rows) = decoder.output_dimensions().unwrap_or_default();
    check_size(rows, cols)?;
    let bytes = decoder.decode().map_err(damaged)?;
    let shape = [rows, cols, bytes.len() / (rows * cols)];
    Ok((Tensor::from_data(bytes, shape)?, decoder.exif().and_then(|exif| orientation(exif))))
}

fn png(file: impl BufRead + Seek) -> Result<(Tensor, Option<u32>)> {
    let mut decoder = png::Decoder::new(file);
    decoder.set_transformations(png::Transformations::normalize_to_color8());
    let mut reader = decoder.read_info().map_err(damaged)?;
    let [rows, cols] = [reader.info().height, reader.info().width].map(|side| side as usize);
    check_size(rows, cols)?;
    let shape = [rows, cols, reader.output_color_type().0.samples()];
    let mut bytes = vec![0; shape.iter().product()];
    let frame = reader.next_frame(&mut bytes).map_err(damaged)?;
    ensure!(frame.buffer_size() == bytes.len(), Format, "its first frame is not the whole image");
    // Only metadata can follow, and the image stands without it.
    _ = reader.finish();
    Ok((
        Tensor::from_data(bytes, shape)?,
        reader.info().exif_metadata.as_deref().and_then(orientation),
    ))
}

/// The orientation in Exif data, which is a TIFF header and then a directory of entries of 12 bytes.
fn orientation(exif: &[u8]) -> Option<u32> {
    let exif = exif.strip_prefix(b"Exif\0\0").unwrap_or(exif);
    let number = |at: usize, len: usize| {
        let bytes = exif.get(at..)?.get(..len)?.iter();
        let push = |sum: u32, &byte: &u8| sum << 8 | u32::from(byte);
        Some(if exif.starts_with(b"MM") { bytes.fold(0, push) } else { bytes.rev().fold(0, push) })
    };
    let directory = number(4, 4)? as usize;
    let mut entries = (0..number(directory, 2)? as usize).map(|entry| directory + 2 + 12 * entry);
    number(entries.find(|&entry| number(entry, 2) == Some(ORIENTATION))? + 8, 2)
}
