use amdgpu::CodeObject;
use proptest::prelude::*;

use crate::comparisons::EVERY_REFERENCE;
use crate::support::{Lab, assert_error, corrupted, seeded, target};

const SOURCE: &str = r#"
KERNEL k(int* p, int i) {
    __attribute__((shared)) volatile int lds[32];
    volatile int scratch[16];
    asm volatile("" ::: "v40", "a7", "s50");
    *p = lds[i] + scratch[i];
}"#;

#[test]
fn resources_agree_with_llvm_readelf() {
    let lab = Lab::new();
    for version in 4..=6 {
        let bytes = lab.build(SOURCE, &format!("gfx90a:xnack- -mcode-object-version={version}"));
        let object = CodeObject::parse(&bytes).unwrap();
        assert_eq!((object.target, object.version), (target("gfx90a:xnack-"), version));
        assert_eq!(object.size, bytes.len() as u64);
        let [k] = &object.kernels[..] else { panic!("{:?}", object.kernels) };
        assert_eq!((k.name.as_str(), k.lds, k.agprs, k.wave_size), ("k", 128, 8, 64));

        let listing = lab.run("llvm-readelf --notes --symbols linked.co");
        let listing = Vec::from_iter(listing.split_whitespace()).join(" ");
        for expected in [
            format!(" {} FUNC ", k.code_size),
            format!(".vgpr_count: {} ", k.vgprs),
            format!(".sgpr_count: {} ", k.sgprs),
            format!(".private_segment_fixed_size: {} ", k.scratch),
            format!(".kernarg_segment_size: {} ", k.kernarg_size),
        ] {
            assert!(listing.contains(&expected), "no `{expected}` in {listing}");
        }
    }
}

#[test]
fn the_header_decides_version_and_target() {
    let original = Lab::new().build(SOURCE, "gfx90a:sramecc+");
    let with = |edits: &[(usize, u8)]| {
        let mut bytes = original.clone();
        edits.iter().for_each(|&(offset, value)| bytes[offset] = value);
        CodeObject::parse(&bytes)
    };
    let (abi_version, machine, features) = (8, 48, 49);
    assert_error(with(&[(abi_version, 0)]), "version 2 is not supported");
    assert_eq!(with(&[(abi_version, 1), (features, 1)]).unwrap().target, target("gfx90a:sramecc-:xnack+"));
    assert_eq!(
        with(&[(machine, 0xf0)]).unwrap().target,
        target("gfx90a:sramecc+"),
        "taken from the metadata"
    );
}

#[test]
fn damage_gives_an_error_or_a_result_and_never_a_panic() {
    let lab = Lab::new();
    let relocatable = lab.compile(EVERY_REFERENCE, "gfx942");
    for original in [lab.link(std::slice::from_ref(&relocatable), ""), relocatable] {
        for length in 0..original.len() {
            assert!(CodeObject::parse(&original[..length]).is_err(), "cut at {length}");
        }
        proptest!(seeded(5000), |(bytes in corrupted(original.clone()))| {
            if let Ok(object) = CodeObject::parse(&bytes) {
                prop_assert!(object.kernels.iter().all(|kernel| kernel.code_size <= object.size));
            }
        });
    }
}
