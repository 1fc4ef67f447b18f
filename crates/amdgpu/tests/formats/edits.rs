use amdgpu::edit;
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
fn a_shortened_debug_string_leaves_the_others_in_place() {
    let lab = Lab::new();
    lab.write("object.o", lab.compile(&source("a_long_placeholder"), "gfx942 -g"));
    let before = lab.run("llvm-dwarfdump object.o");
    lab.write(
        "object.o",
        edit::shorten_debug_string(&lab.read("object.o"), "a_long_placeholder", "k").unwrap(),
    );
    assert!(before.contains("\"a_long_placeholder\""));
    assert_eq!(lab.run("llvm-dwarfdump object.o"), before.replace("\"a_long_placeholder\"", "\"k\""));
}

#[test]
fn unsuitable_objects_are_refused() {
    let lab = Lab::new();
    let original = [lab.compile(&source("k"), "gfx942")];
    assert_error(edit::shorten_debug_string(&original[0], "k", "longer"), "too long");
    assert_error(edit::rename(&lab.link(&original, ""), |_| None), "a linked file");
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
        if let Ok(shortened) = edit::shorten_debug_string(&bytes, "kernel", "k") {
            prop_assert!(shortened.len() < 100 * bytes.len());
        }
    });
    proptest!(seeded(3000), |(bytes in corrupted(host_object(&lab, &source("k"), b"placeholder")))| {
        if let Ok(embedded) = edit::embed_fat_binary(&bytes, b"real") {
            prop_assert!(embedded.len() < 100 * bytes.len());
        }
    });
}
