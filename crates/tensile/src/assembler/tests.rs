//! The real assembler is the reference throughout.

use std::process::Command;

use proptest::prelude::*;

use super::{Memory, NotUnderstood, Result, same_object};
use crate::seeded;

fn kernel(processor: &str, body: &str) -> String {
    let accumulators = if processor == "gfx90a" { ".amdhsa_accum_offset 4" } else { "" };
    format!(
        r#".amdgcn_target "amdgcn-amd-amdhsa--{processor}"
.text
.protected k
.globl k
.p2align 8
.type k,@function
.section .rodata,#alloc
.p2align 6
.amdhsa_kernel k
  .amdhsa_next_free_vgpr 4*4 // registers
  .amdhsa_next_free_sgpr 16
  {accumulators}
.end_amdhsa_kernel
.text
.amdgpu_metadata
---
amdhsa.version: [1, 1]
amdhsa.kernels: []
...
.end_amdgpu_metadata
k:
{body}
"#
    )
}

fn real(processor: &str, source: &str) -> Option<Vec<u8>> {
    let variable = "TENSILE_ROCM_ASSEMBLER_PATH";
    let clang =
        std::env::var_os(variable).unwrap_or_else(|| panic!("{variable}; run `scripts/sdk.sh tensile`"));
    let folder = tempfile::tempdir().unwrap();
    fs_err::write(folder.path().join("k.s"), source).unwrap();
    let mut command = Command::new(clang);
    command
        .args(["-target", "amdgcn-amd-amdhsa", &format!("-mcpu={processor}"), "-c", "k.s"])
        .current_dir(&folder);
    command.output().unwrap().status.success().then(|| fs_err::read(folder.path().join("k.o")).unwrap())
}

fn memoised(memory: &Memory, processor: &str, source: &str) -> Result<Vec<u8>> {
    let mut batch = memory.batch();
    batch.add(source)?;
    let answer =
        real(processor, &batch.question().unwrap()).ok_or(NotUnderstood("the question".to_owned()))?;
    batch.finish(&answer)?.remove(0)
}

#[track_caller]
fn assert_same(memory: &Memory, processor: &str, body: &str) {
    let source = kernel(processor, body);
    let ours = memoised(memory, processor, &source).unwrap();
    assert!(same_object(&ours, &real(processor, &source).unwrap()), "{body}");
}

const TYPICAL: &str = r"
.set vgprBase, 2
.set Offset, 4*vgprBase + 1 & 3
.macro _load dst:req, address, offset=
  ds_read_b64 \dst \address \offset ; a comment
.endm
.macro TWICE first second
  _load v[\first:\first+1], v[\second]
  _load v[\first+2:\first\()+3] v[\second] offset:Offset + 8
.endm
/* before */ start: s_mov_b32 s0, Offset /* after,
  over two lines */
TWICE vgprBase, 9
s_cbranch_scc0 later
.set vgprBase, vgprBase + 4
TWICE vgprBase 9
v_mul_f32 v[vgprBase], -0.5, v1
s_add_i32 s2, later, 0x4
.align32 16, 0xbf800001
s_branch start
.set Offset, UNDEF
later:
s_endpgm";

#[test]
fn macros_symbols_labels_and_padding_give_the_real_assemblers_object() {
    // One memory serves both processors, whose encodings differ.
    let memory = Memory::default();
    for processor in ["gfx90a", "gfx1030"] {
        assert_same(&memory, processor, TYPICAL);
    }
}

#[test]
fn an_instruction_is_asked_once() {
    let memory = Memory::default();
    assert_same(&memory, "gfx90a", "v_mov_b32 v3, v[1+1]\nhere: s_branch here");
    let mut batch = memory.batch();
    batch
        .add(&kernel("gfx90a", ".set Two, 2\nv_mov_b32  v3, v[Two]\ns_branch there\nthere: s_nop 0"))
        .unwrap();
    let question = batch.question().unwrap();
    assert!(
        question.contains("s_nop 0") && !question.contains("v_mov") && !question.contains("s_branch"),
        "{question}"
    );
}

#[test]
fn what_the_real_assembler_alone_can_do_is_not_understood() {
    let far_branch = format!("s_branch end\n{}end:", "s_nop 0\n".repeat(0x3f));
    assert_same(&Memory::default(), "gfx1030", &far_branch);
    for body in [
        &far_branch,
        ".if 1\ns_nop 0\n.endif",
        "s_mov_b32 s0, Later\n.set Later, 1",
        "s_mov_b32 s0, elsewhere",
        "a: s_nop 0\nb: s_mov_b32 s0, b - a",
        "s_branch k",
        ".macro M x=1\ns_nop \\x\n.endm\nM",
        ".macro M\nlabel\\@: s_nop 0\n.endm\nM",
        "1: s_branch 1b",
        "s_nop /* within */ 0",
    ] {
        let source = kernel("gfx1010", body);
        assert!(real("gfx1010", &source).is_some(), "{body}");
        assert!(memoised(&Memory::default(), "gfx1010", &source).is_err(), "{body}");
    }
}

#[test]
fn objects_that_differ_in_code_or_symbols_are_told_apart() {
    let object = |body| real("gfx90a", &kernel("gfx90a", body)).unwrap();
    let first = object("s_nop 0");
    assert!(same_object(&first, &first));
    assert!(!same_object(&first, &object("s_nop 1")) && !same_object(&first, &object("extra: s_nop 0")));
}

fn any_expression() -> impl Strategy<Value = String> {
    let operand = prop_oneof!["[1-9][0-9]{0,2}", "0x[0-9a-f]{1,8}", "0[0-7]{1,2}", Just("Seven".to_owned())];
    operand.prop_recursive(4, 12, 2, |inner| {
        prop_oneof![
            (inner.clone(), " ?[-+*&|^] ?", inner.clone())
                .prop_map(|(left, operator, right)| left + &operator + &right),
            (inner.clone(), "(/|%|<<|>>)[1-9]").prop_map(|(left, rest)| format!("({left}{rest})")),
            ("[-~]?", inner).prop_map(|(sign, inner)| format!("{sign}({inner})")),
        ]
    })
}

proptest! {
    #![proptest_config(seeded(4))]

    #[test]
    fn expressions_have_the_real_assemblers_values(expressions in prop::collection::vec(any_expression(), 200)) {
        let mut body = ".set Seven, 7\n.macro SET name, value\n.set \\name, \\value\n.endm\n".to_owned();
        for (place, expression) in expressions.iter().enumerate() {
            body += &format!(".set Direct{place}, {expression}\nSET Passed{place}, {expression}\n");
        }
        assert_same(&Memory::default(), "gfx90a", &body);
    }
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn damaged_text_is_refused_or_assembled_as_the_real_assembler_would(
        place in 0..TYPICAL.len(),
        removed in 0..3usize,
        inserted in "[-+ ,:;/*()\\[\\]\\\\.=\n1aé]{0,2}",
    ) {
        let body = format!("{}{inserted}{}", &TYPICAL[..place], &TYPICAL[(place + removed).min(TYPICAL.len())..]);
        let source = kernel("gfx90a", &body);
        if let Ok(ours) = memoised(&Memory::default(), "gfx90a", &source) {
            prop_assert!(real("gfx90a", &source).is_some_and(|theirs| same_object(&ours, &theirs)), "{}", body);
        }
    }
}
