//! The compressed form: magic, format, method, total size, plain size and hash, then a compressed plain bundle.
//!
//! The sizes have 32 bits in formats 1 and 2, and 64 in format 3. Format 1 has no total size.

use std::io::{self, Read};

use md5::{Digest, Md5};
use zstd::zstd_safe::CParameter;

use super::{MAX_DECOMPRESSED_SIZE, damaged, take, take_integer};
use crate::{Error, Result};

pub(super) const MAGIC: &[u8] = b"CCOB";
const ZLIB: u16 = 0;
const ZSTD: u16 = 1;
const HASH_SIZE: usize = 8;
/// Clang's default, which it pairs with long-distance matching.
const ZSTD_LEVEL: i32 = 3;

pub(super) fn write(plain: &[u8], format: u16) -> Result<Vec<u8>> {
    let width = size_width(format);
    let encode_size = |size: usize| match size as u64 {
        size if size > MAX_DECOMPRESSED_SIZE => Err(too_large(size)),
        size if width == 4 && size > u32::MAX.into() => Err(Error::Unsupported(format!(
            "a bundle of {size} bytes does not fit compressed format 2; use format 3, or split it by target"
        ))),
        size => Ok(size.to_le_bytes()),
    };
    let plain_size = encode_size(plain.len())?;

    let mut compressor = zstd::bulk::Compressor::new(ZSTD_LEVEL)?;
    compressor.set_parameter(CParameter::EnableLongDistanceMatching(true))?;
    let payload = compressor.compress(plain)?;

    let start = [MAGIC, &format.to_le_bytes(), &ZSTD.to_le_bytes()].concat();
    let total_size = encode_size(start.len() + 2 * width + HASH_SIZE + payload.len())?;
    Ok([&start, &total_size[..width], &plain_size[..width], &Md5::digest(plain)[..HASH_SIZE], &payload]
        .concat())
}

/// Takes one compressed bundle from the front of `input`, and returns the plain bundle in it.
pub(super) fn read(input: &mut &[u8]) -> Result<Vec<u8>> {
    let available = input.len();
    take(input, MAGIC.len() as u64)?;
    let format = take_integer(input, 2)? as u16;
    let method = take_integer(input, 2)? as u16;
    if !(1..=3).contains(&format) || !matches!(method, ZLIB | ZSTD) {
        return Err(Error::Unsupported(format!(
            "unknown bundle compression (format {format}, method {method}); rebuild without \
             `--offload-compress`, or with `COMPRESSED_BUNDLE_FORMAT_VERSION=3`"
        )));
    }
    let width = size_width(format) as u64;
    let total_size = if format == 1 { None } else { Some(take_integer(input, width)?) };
    let plain_size = take_integer(input, width)?;
    let hash = take(input, HASH_SIZE as u64)?;
    if plain_size > MAX_DECOMPRESSED_SIZE {
        return Err(too_large(plain_size));
    }

    // One byte over the stated size is enough to expose a wrong header.
    let limit = plain_size + 1;
    let plain = match total_size {
        Some(total_size) => {
            let payload_size = total_size.saturating_sub((available - input.len()) as u64);
            decompress(method, &mut take(input, payload_size)?, limit)
        }
        None => decompress(method, input, limit),
    }
    .map_err(|error| damaged(format!("it does not decompress ({error})")))?;
    if plain.len() as u64 != plain_size || Md5::digest(&plain)[..HASH_SIZE] != *hash {
        return Err(damaged("its contents do not match the size and hash in its header"));
    }
    Ok(plain)
}

/// Consumes exactly one stream. The buffer grows with the data that arrives, not with what a header claims.
fn decompress(method: u16, input: &mut &[u8], limit: u64) -> io::Result<Vec<u8>> {
    let mut plain = Vec::new();
    if method == ZLIB {
        flate2::bufread::ZlibDecoder::new(input).take(limit).read_to_end(&mut plain)?;
    } else {
        zstd::Decoder::with_buffer(input)?.single_frame().take(limit).read_to_end(&mut plain)?;
    }
    Ok(plain)
}

fn size_width(format: u16) -> usize {
    if format >= 3 { 8 } else { 4 }
}

fn too_large(size: u64) -> Error {
    let limit = MAX_DECOMPRESSED_SIZE >> 30;
    Error::Unsupported(format!(
        "a compressed bundle of {size} bytes is over the limit of {limit} GiB; split it by target"
    ))
}
