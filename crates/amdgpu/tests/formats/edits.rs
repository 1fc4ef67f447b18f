use amdgpu::{CodeObject, edit};
use proptest::prelude::*;

use crate::support::{HIP, Lab, assert_error, corrupted, seeded};

const SOURCE: &str = "CALLEE int twice(int x) { return 2 * x; } KERNEL NAME(int* p) { *p = twice(*p); }";

fn source(name: &str) -> String {
    SOURCE.replace("NAME", name)
}

#[test]
fn a_renamed_object_links_to_the_same_bytes_as_one_compiled_with_the_real_name() {
    let lab = Lab::new();
    for flags in ["gfx942", "gfx1201 -ffunction-sections"] {
        let placeholder = lab.compile(&source("PLACEHOLDER"), flags);
        // The lengths cross those at which MessagePack changes a string's encoding.
        for name in ["k".into(), "medium".repeat(6), "long".repeat(100)] {
            let rename =
                |text: &str| text.contains("PLACEHOLDER").then(|| text.replace("PLACEHOLDER", &name));
            let renamed = edit::rename(&placeholder, rename).unwrap();
            assert!(!String::from_utf8_lossy(&renamed).contains("PLACEHOLDER"));
            assert!(lab.link(&[renamed], "") == lab.build(&source(&name), flags), "{flags}, {name}");
        }
    }
}

#[test]
fn a_name_that_is_the_tail_of_another_is_renamed_alone() {
    let lab = Lab::new();
    let with = |name| format!("KERNEL big_tail(int* p) {{ *p = 1; }} KERNEL {name}(int* p) {{ *p = 2; }}");
    let rename = |text: &str| Some(format!("head{}", text.strip_prefix("tail")?));
    let renamed = edit::rename(&lab.compile(&with("tail"), "gfx942"), rename).unwrap();
    assert!(lab.link(&[renamed], "") == lab.build(&with("head"), "gfx942"));
}

#[test]
fn merged_metadata_is_that_of_a_single_compile() {
    let lab = Lab::new();
    let shared = "__attribute__((global, weak)) void shared(int* p) { *p = 0; }";
    let (a, b) = ("KERNEL a(int* p) { *p = 1; }", "KERNEL b(int* p) { *p = 2; }");
    let together = CodeObject::parse(&lab.build(&[shared, a, b].concat(), "gfx942")).unwrap();
    let notes = lab.run("llvm-readelf --notes linked.co");

    let sources = [[shared, a].concat(), String::new(), [shared, b].concat()];
    let mut objects = [0, 1, 2].map(|unit| lab.compile(&sources[unit], &format!("gfx942 -cuid={unit}")));
    assert_eq!(CodeObject::parse(&lab.link(&objects, "")).unwrap().kernels, together.kernels);
    edit::merge_metadata(&mut objects).unwrap();
    assert_eq!(CodeObject::parse(&lab.link(&objects, "")).unwrap().kernels, together.kernels);
    assert_eq!(lab.run("llvm-readelf --notes linked.co"), notes);
}

#[test]
fn unsuitable_objects_are_refused() {
    let lab = Lab::new();
    let original = ["gfx942", "gfx90a"].map(|target| lab.compile(&source("k"), target));
    let mut objects = original.clone();
    assert_error(edit::merge_metadata(&mut objects), "targets or code object versions differ");
    assert!(objects == original);
    assert_error(edit::rename(&lab.link(&original[..1], ""), |_| None), "a linked file");
    assert_error(edit::rename(&original[0], |_| Some("a\0b".into())), "zero byte");
    assert_error(edit::embed_fat_binary(b"text", b""), "ELF file");
}

fn host_object(lab: &Lab, source: &str, fat_binary: &[u8]) -> Vec<u8> {
    lab.write_source("host.hip", source);
    lab.write("fat", fat_binary);
    lab.run(&format!("{HIP} --offload-host-only -Xclang -fcuda-include-gpubinary -Xclang fat -c host.hip"));
    lab.read("host.o")
}

#[test]
fn embedding_gives_the_bytes_that_clang_writes() {
    let lab = Lab::new();
    let placeholder = host_object(&lab, &source("k"), b"placeholder");
    for size in [3, 4096, 10_001] {
        let fat_binary = Vec::from_iter((1..=255).cycle().take(size));
        let embedded = edit::embed_fat_binary(&placeholder, &fat_binary).unwrap();
        assert!(embedded == host_object(&lab, &source("k"), &fat_binary), "{size} bytes");
    }
    let without_kernels = host_object(&lab, "int f() { return 1; }", b"placeholder");
    assert!(edit::embed_fat_binary(&without_kernels, b"unused").unwrap() == without_kernels);
}

#[test]
fn editing_a_damaged_object_never_panics() {
    let lab = Lab::new();
    proptest!(seeded(3000), |(bytes in corrupted(lab.compile(&source("k"), "gfx942")))| {
        if let Ok(renamed) = edit::rename(&bytes, |_| None) {
            prop_assert!(renamed.len() < 100 * bytes.len());
        }
        let mut objects = [bytes.clone(), bytes.clone()];
        prop_assert!(edit::merge_metadata(&mut objects).is_ok() || objects[0] == bytes);
    });
    proptest!(seeded(3000), |(bytes in corrupted(host_object(&lab, &source("k"), b"placeholder")))| {
        if let Ok(embedded) = edit::embed_fat_binary(&bytes, b"real") {
            prop_assert!(embedded.len() < 100 * bytes.len());
        }
    });
}
