//! Copying arrays from some ranks to all.
//!
//! The arrays of a rank form one stream of bytes: for each its dtype, rank, dims and elements. That is
//! broadcast in blocks, so many small arrays cost one message, and no array is too large for MPI's counts.

use super::link::{Link, bytes_of};
use crate::backend::bytes::{self, ByteOrder};
use crate::backend::dtype::DTYPES;
use crate::backend::{Array, Result};
use std::io::{self, Read};

/// Longer blocks hide more latency, and shorter ones stay in the cache between their two copies.
const BLOCK_BYTES: usize = 4 << 20;

const NATIVE: ByteOrder =
    if cfg!(target_endian = "big") { ByteOrder::Big } else { ByteOrder::Little };

/// The arrays of all ranks, in rank order. Those in `own` are row-major, and may be none.
pub(super) fn spread(link: &mut Link, call: &str, own: Vec<Array>) -> Result<Vec<Array>> {
    let heads: Vec<_> = own.iter().map(head).collect();
    let parts = heads.iter().zip(&own);
    let parts: Vec<&[u8]> =
        parts.flat_map(|(head, array)| [head, bytes::of(array).expect("row-major")]).collect();
    let lens = link.greet(call, parts.iter().map(|part| part.len() as u64).sum())?;

    let mut all = Vec::new();
    for (root, left) in lens.into_iter().enumerate() {
        if root == link.rank {
            send(link, &parts);
            all.extend(own.iter().cloned());
            continue;
        }
        let mut stream = Incoming { link, root, left, block: io::Cursor::default() };
        while !stream.is_done() {
            match stream.array() {
                Ok(array) => all.push(array),
                Err(error) => {
                    link.give_up(&error);
                    return Err(error);
                }
            }
        }
    }
    Ok(all)
}

fn head(array: &Array) -> Vec<u8> {
    let dtype = DTYPES.iter().position(|&dtype| dtype == array.dtype()).expect("a listed dtype");
    bytes_of([dtype, array.rank()].iter().chain(array.dims()).map(|&word| word as u64))
}

fn send(link: &Link, parts: &[&[u8]]) {
    let mut block = Vec::new();
    for &(mut part) in parts {
        while !part.is_empty() {
            let (now, later) = part.split_at(part.len().min(BLOCK_BYTES - block.len()));
            block.extend_from_slice(now);
            part = later;
            if block.len() == BLOCK_BYTES {
                link.broadcast(link.rank, &mut block);
                block.clear();
            }
        }
    }
    if !block.is_empty() {
        link.broadcast(link.rank, &mut block);
    }
}

/// The stream of another rank.
struct Incoming<'a> {
    link: &'a Link,
    root: usize,
    /// The bytes that come after `block`.
    left: u64,
    block: io::Cursor<Vec<u8>>,
}

impl Incoming<'_> {
    fn is_block_read(&self) -> bool {
        self.block.position() == self.block.get_ref().len() as u64
    }

    fn is_done(&self) -> bool {
        self.left == 0 && self.is_block_read()
    }

    fn word(&mut self) -> Result<usize> {
        let mut bytes = [0; 8];
        self.read_exact(&mut bytes)?;
        Ok(u64::from_le_bytes(bytes) as usize)
    }

    fn array(&mut self) -> Result<Array> {
        let dtype = DTYPES[self.word()?];
        let dims = (0..self.word()?).map(|_| self.word()).collect::<Result<Vec<_>>>()?;
        let len = crate::backend::shape::count(&dims)?;
        Array::from_buffer(bytes::read(self, dtype, len, NATIVE)?, &dims)
    }
}

impl Read for Incoming<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.is_block_read() && self.left > 0 {
            let len = self.left.min(BLOCK_BYTES as u64);
            self.left -= len;
            self.block.set_position(0);
            self.block.get_mut().resize(len as usize, 0);
            self.link.broadcast(self.root, self.block.get_mut());
        }
        self.block.read(out)
    }
}
