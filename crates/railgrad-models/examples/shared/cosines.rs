//! How `embed` and `embed_image` show their embeddings.

use railgrad::Tensor;
use std::fmt::Display;
use std::io::{self, Write, stdout};

/// Prints how near each of the `embeddings` is to the first, beside its input.
pub fn print(
    embeddings: &Tensor,
    inputs: impl Iterator<Item = impl Display>,
    seconds: f64,
) -> io::Result<()> {
    let cosines = embeddings.cosine_similarity(&embeddings.narrow(0, 0, 1), 1);
    for (cosine, input) in cosines.data().iter().zip(inputs) {
        writeln!(stdout(), "{cosine:6.3}  {input}")?;
    }
    let width = embeddings.dim_size(1);
    eprintln!("cosines to the first, of embeddings of {width} numbers, in {:.1} ms", 1e3 * seconds);
    Ok(())
}
