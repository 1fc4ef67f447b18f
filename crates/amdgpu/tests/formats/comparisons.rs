use amdgpu::{Change, compare};

use crate::support::{Lab, changes, found};

pub const EVERY_REFERENCE: &str = r#"
DEVICE int variable = 31;
DEVICE int first, second;
DEVICE __attribute__((weak, visibility("default"))) int preemptible = 41;
static DEVICE const int table[8] = {1, 5, 7, 9, 11, 2, 3, 51};
CALLEE int inner(int x) { return x * 6100 + table[x]; }
CALLEE int recursive(int x) { return x < 2 ? inner(x) : recursive(x - 1) ^ recursive(x - 2); }
CALLEE int indirect(int x) { return x * 7100; }
static DEVICE int (*const pointers[2])(int) = {inner, indirect};
KERNEL k(int* p) {
    const int local[] = {3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5, 8, 9, 7, 9, 3, 81};
    *p = recursive(p[1]) + variable + first + preemptible + "text"[p[2]] + pointers[p[3]](1) + local[p[4]];
}"#;

/// Moves all that follows it, and leaves a string beside the other's.
const NEIGHBOUR: &str = r#"
DEVICE int other = 1;
static DEVICE const char bytes[3] = {1, 2, 3};
CALLEE int helper(int x) { return bytes[x] + other; }
KERNEL NAME(int* p) { *p = helper(p[1]) + "some words"[p[2]]; }"#;

const ENCODINGS: [&str; 5] = ["gfx942", "gfx1030", "gfx1100", "gfx1201", "gfx1250"];

fn neighbour(name: &str) -> String {
    format!("namespace {name}_ns {{ {} }}", NEIGHBOUR.replace("NAME", name))
}

#[test]
fn a_change_of_place_is_no_difference() {
    let lab = Lab::new();
    for target in ENCODINGS {
        let alone = [lab.compile(EVERY_REFERENCE, target)];
        let linked = lab.link(&alone, "");
        let batch = [neighbour("before"), EVERY_REFERENCE.into(), neighbour("after")].concat();
        assert_eq!(changes(&linked, &lab.build(&batch, target)), [], "{target}, in a batch");
        assert_eq!(changes(&linked, &alone[0]), [], "{target}, not linked");
        assert_eq!(changes(&linked, &lab.link(&alone, "--strip-all")), [], "{target}, stripped");
        assert_eq!(changes(&linked, &lab.link(&alone, "--emit-relocs")), [], "{target}, with relocations");
    }
}

#[test]
fn a_change_in_anything_that_a_kernel_reaches_is_a_difference() {
    let lab = Lab::new();
    for target in ["gfx942", "gfx1201", "gfx1250"] {
        let original = lab.build(EVERY_REFERENCE, target);
        for (from, to) in [
            ("31", "32"),
            ("41", "42"),
            ("51", "52"),
            ("6100", "6200"),
            ("7100", "7200"),
            ("81", "82"),
            ("text", "texT"),
            ("+ first", "+ second"),
            ("preemptible", "renamed"),
            ("{inner, indirect}", "{indirect, inner}"),
        ] {
            let changes = changes(&original, &lab.build(&EVERY_REFERENCE.replace(from, to), target));
            assert!(matches!(changes[..], [Change::Instructions { .. }]), "{target}, {to}: {changes:?}");
        }
    }
}

#[test]
fn a_table_counts_even_when_the_code_holds_an_address_outside_it() {
    let lab = Lab::new();
    let table = "const int table[] = {101, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5, 8, 9, 7, 9, 3, 201};";
    let sources = [
        format!("KERNEL k(int* p, long i) {{ {table} *p = table[INDEX]; }}"),
        format!(
            "static DEVICE const int before[8] = {{1, 2}}; static DEVICE {table}
             KERNEL k(int* p, long i) {{ p[0] = before[i]; p[1] = table[INDEX]; }}"
        ),
    ];
    for source in &sources {
        for index in ["i - 4", "i + 4", "i - 100", "i + 100"] {
            let source = source.replace("INDEX", index);
            let original = lab.build(&source, "gfx942");
            for (from, to) in [("101", "102"), ("201", "202"), (index, "i - 3")] {
                assert_ne!(
                    changes(&original, &lab.build(&source.replace(from, to), "gfx942")),
                    [],
                    "{source}: {to}"
                );
            }
        }
    }
    let source = sources[0].replace("INDEX", "i - 4");
    let moved = format!("KERNEL other(int* p) {{ *p = 1; }} {source}");
    assert_eq!(changes(&lab.build(&source, "gfx942"), &lab.build(&moved, "gfx942")), []);
}

#[test]
fn the_strings_of_an_assertion_may_be_laid_out_in_any_order() {
    let lab = Lab::new();
    let rocm = std::env::var("ROCM_PATH").expect("`ROCM_PATH` is set");
    let compile = |name: &str, condition: &str| {
        let source = format!("extern \"C\" __global__ void {name}(int* p) {{ assert({condition}); }}");
        lab.write("unit.hip", format!("#include <hip/hip_runtime.h>\n#include <cassert>\n{source}"));
        let flags =
            "--offload-arch=gfx1201 --offload-device-only --no-gpu-bundle-output -O3 -S -Xclang -emit-obj";
        lab.run(&format!("clang++ -x hip --rocm-path={rocm} {flags} -cuid={name} unit.hip -o unit.o"));
        lab.read("unit.o")
    };
    let original = compile("k", "*p > 1");
    assert_eq!(changes(&original, &lab.link(&[compile("other", "p[1]"), original.clone()], "")), []);
    assert_ne!(changes(&original, &compile("k", "* p >1")), []);
}

/// Like Tensile's kernels, this one has no `.size`.
const ASSEMBLY: &str = "
.globl k
.p2align 8
.type k,@function
k:  s_mov_b32 s0, 1
label:
    s_endpgm
// padding
.rodata
.p2align 6
.amdhsa_kernel k
  .amdhsa_next_free_vgpr 1
  .amdhsa_next_free_sgpr 1
  .amdhsa_ieee_mode 1
.end_amdhsa_kernel
.amdgpu_metadata
amdhsa.version: [1, 2]
amdhsa.kernels:
  - { .name: k, .symbol: k.kd, .kernarg_segment_size: 0, .kernarg_segment_align: 8, .wavefront_size: 64,
      .group_segment_fixed_size: 0, .private_segment_fixed_size: 0, .sgpr_count: 1, .vgpr_count: 1,
      .max_flat_workgroup_size: 256 }
.end_amdgpu_metadata
";

#[test]
fn each_part_of_a_kernel_is_reported_by_itself() {
    let lab = Lab::new();
    let original = lab.assemble(ASSEMBLY, "gfx900");
    let after = |from, to| changes(&original, &lab.assemble(&ASSEMBLY.replace(from, to), "gfx900"));
    assert_eq!(after("// padding", ".p2align 8"), []);
    assert_eq!(after("s0, 1", "s0, 1000"), [Change::Instructions { size_a: 8, size_b: 12 }]);
    assert_eq!(after("s_endpgm", "s_trap 2"), [Change::Instructions { size_a: 8, size_b: 8 }]);
    assert_eq!(after("ieee_mode 1", "ieee_mode 0"), [Change::Descriptor]);
    assert_eq!(after("size: 256", "size: 64"), [Change::Metadata]);
}

#[test]
fn kernels_match_as_sets_of_versions_for_each_target() {
    let lab = Lab::new();
    let old = lab.assemble(ASSEMBLY, "gfx900");
    let new = lab.assemble(&ASSEMBLY.replace("s0, 1", "s0, 1000"), "gfx900");
    assert_eq!(compare(&found(&[&old, &new, &old]), &found(&[&new, &old])), []);

    let differences = compare(&found(&[&old, &new]), &found(&[&old]));
    assert_eq!(
        serde_json::to_string(&differences).unwrap(),
        r#"[{"target":"gfx900","kernel":"k","change":"instructions","size_a":12,"size_b":8}]"#
    );

    let differences = compare(&found(&[&old]), &found(&[&lab.assemble(ASSEMBLY, "gfx906")]));
    assert_eq!(
        Vec::from_iter(differences.iter().map(ToString::to_string)),
        ["gfx900: `k`: missing from the second build", "gfx906: `k`: missing from the first build"]
    );
}
