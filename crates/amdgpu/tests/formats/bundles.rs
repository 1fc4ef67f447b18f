use std::io::Write;

use amdgpu::Target;
use amdgpu::bundle::{self, Format};
use md5::{Digest, Md5};
use proptest::prelude::*;

use crate::support::{HIP, Lab, assert_error, corrupted, seeded, target};

const FORMATS: [Format; 3] = [Format::Plain, Format::Compressed2, Format::Compressed3];

type Entries = Vec<(Target, Vec<u8>)>;

fn write(entries: &Entries, format: Format) -> Vec<u8> {
    let borrowed = Vec::from_iter(entries.iter().map(|(target, code)| (target.clone(), code.as_slice())));
    bundle::write(&borrowed, format).unwrap()
}

/// The payloads look like the start of a bundle.
fn decoys() -> Entries {
    vec![
        (target("gfx1100"), b"CCOB\x03\0\x01\0".repeat(9)),
        (target("gfx942"), b"__CLANG_OFFLOAD_BUNDLE__\0".into()),
    ]
}

#[test]
fn every_format_matches_the_hip_driver() {
    let lab = Lab::new();
    lab.write_source("k.hip", "KERNEL k(int* p) { *p = 1; }");
    let driver = format!("{HIP} --offload-device-only --offload-arch=gfx90a:xnack-,gfx1100 k.hip -o fat");
    lab.run(&driver);
    let plain = lab.read("fat");
    let entries = bundle::read(&plain).unwrap();
    let reversed = entries.iter().rev().cloned().collect();
    assert!(write(&reversed, Format::Plain) == plain);

    for (format, number, sizes_and_hash) in
        [(Format::Compressed2, 2, 12..24), (Format::Compressed3, 3, 16..32)]
    {
        lab.run(&format!("env COMPRESSED_BUNDLE_FORMAT_VERSION={number} {driver} --offload-compress"));
        let (ours, theirs) = (write(&entries, format), lab.read("fat"));
        assert!(bundle::read(&theirs).unwrap() == entries);
        // The stream itself varies with the release of zstd.
        assert_eq!((&ours[..8], &ours[sizes_and_hash.clone()]), (&theirs[..8], &theirs[sizes_and_hash]));
        assert!(ours.len().abs_diff(theirs.len()) < theirs.len() / 20);

        lab.write("ours", ours);
        let id = "hipv4-amdgcn-amd-amdhsa--gfx90a:xnack-";
        lab.run(&format!("clang-offload-bundler -unbundle -type=o -targets={id} -input=ours -output=entry"));
        assert!(lab.read("entry") == entries[1].1);
    }
}

#[test]
fn format_1_ends_where_its_stream_ends() {
    let plain = write(&decoys(), Format::Plain);
    let mut zlib = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::default());
    zlib.write_all(&plain).unwrap();
    let mut joined = Vec::new();
    for (method, stream) in [(0, zlib.finish().unwrap()), (1, zstd::encode_all(&plain[..], 3).unwrap())] {
        let size = (plain.len() as u32).to_le_bytes();
        joined.extend([b"CCOB", &[1, 0, method, 0], &size, &Md5::digest(&plain)[..8], &stream].concat());
    }
    joined.extend(plain);
    assert_eq!(bundle::read(&joined).unwrap(), [decoys(), decoys(), decoys()].concat());
}

#[test]
fn a_short_bundle_is_an_error() {
    for format in FORMATS {
        let whole = write(&decoys(), format);
        for length in 0..whole.len() {
            assert_error(bundle::read(&whole[..length]), "damaged offload bundle");
        }
    }
}

#[test]
fn a_claimed_size_is_not_trusted() {
    let mut bytes = write(&decoys(), Format::Compressed3);
    for (size, expected) in
        [(15u64 << 30, "do not match"), (1, "do not match"), (u64::MAX, "limit of 16 GiB")]
    {
        bytes[16..24].copy_from_slice(&size.to_le_bytes());
        assert_error(bundle::read(&bytes), expected);
    }
}

#[test]
fn entries_must_be_for_distinct_gpus() {
    assert_error(bundle::write(&[], Format::Plain), "is empty");
    assert_error(
        bundle::write(&[(target("gfx942"), b"a"), (target("gfx942"), b"b")], Format::Plain),
        "same GPU",
    );
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn joined_bundles_read_back(parts in prop::collection::vec((0..3usize, any::<Vec<u8>>(), 0..9usize), 1..4)) {
        let (mut joined, mut expected) = (Vec::new(), Vec::new());
        for (format, payload, padding) in parts {
            let entries = [decoys(), vec![(target("gfx950"), payload)]].concat();
            joined.extend([write(&entries, FORMATS[format]), vec![0; padding]].concat());
            expected.extend(entries);
        }
        prop_assert_eq!(bundle::read(&joined).unwrap(), expected);
    }

    #[test]
    fn a_corrupt_compressed_bundle_never_gives_wrong_code(bytes in corrupted(write(&decoys(), Format::Compressed3))) {
        prop_assert!(bundle::read(&bytes).ok().is_none_or(|entries| entries == decoys()));
    }

    #[test]
    fn a_corrupt_table_gives_no_more_entries(table in corrupted(write(&decoys(), Format::Plain)[..200].into())) {
        let bytes = [&table, &write(&decoys(), Format::Plain)[200..]].concat();
        prop_assert!(bundle::read(&bytes).unwrap_or_default().len() <= 2);
    }
}
