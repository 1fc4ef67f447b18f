//! Prefetch patching against a model that counts cache lines one by one, and lets the assembler encode them.

use amdgpu::prefetch;
use proptest::prelude::*;

use crate::support::{Lab, assert_error, corrupted, seeded};

#[derive(Clone, Copy, Debug)]
enum Item {
    /// Instructions of 4 bytes, and then one of 12.
    Code(i64),
    Block {
        is_aligned: bool,
    },
    Label {
        name: u8,
        mode: u8,
    },
    Prefetch {
        name: u8,
        is_backward: bool,
        offset: i64,
        lines: i64,
    },
}

fn item() -> impl Strategy<Value = Item> {
    let prefetch = (0..3u8, any::<bool>(), prop_oneof![Just(0), -3..6i64], prop_oneof![1..4i64, 1..=32i64]);
    prop_oneof![
        3 => (0..120i64).prop_map(Item::Code),
        1 => any::<bool>().prop_map(|is_aligned| Item::Block { is_aligned }),
        3 => (0..3u8, 0..2u8).prop_map(|(name, mode)| Item::Label { name, mode }),
        3 => prefetch.prop_map(|(name, is_backward, offset, lines)| Item::Prefetch { name, is_backward, offset, lines }),
    ]
}

fn function(name: &str, body: &str) -> String {
    format!(".type {name},@function\n{name}:\n{body}\ns_endpgm\n.size {name}, .-{name}\n")
}

fn instruction(offset: i64, lines: i64) -> String {
    format!("s_prefetch_inst_pc_rel {offset}, null, {}", lines - 1)
}

/// The address of each item, of the final instruction, and of the end.
fn addresses(items: &[Item], start: i64) -> Vec<i64> {
    let mut addresses = vec![start];
    for (index, item) in items.iter().enumerate() {
        addresses.push(match *item {
            Item::Code(count) => addresses[index] + 4 * count + 12,
            Item::Block { is_aligned: true } => (addresses[index] + 63) / 64 * 64,
            Item::Prefetch { .. } => addresses[index] + 8,
            _ => addresses[index],
        });
    }
    addresses.push(addresses[items.len()] + 4);
    addresses
}

fn expected(items: &[Item], addresses: &[i64], site: usize) -> String {
    let Item::Prefetch { name, is_backward, offset, lines } = items[site] else { unreachable!() };
    let (pc, end) = (addresses[site + 1], addresses[items.len() + 1]);
    let first_instruction = |from: usize| {
        let found =
            (from..items.len()).find(|&at| matches!(items[at], Item::Code(_) | Item::Prefetch { .. }));
        addresses[found.unwrap_or(items.len())]
    };
    let label = (site..items.len()).find_map(|at| match items[at] {
        Item::Label { name: other, mode } if other == name => {
            let block = (0..at).rfind(|&before| mode == 1 && matches!(items[before], Item::Block { .. }));
            Some(first_instruction(block.unwrap_or(at)))
        }
        _ => None,
    });
    let (target, is_backward) = label.map_or((pc, false), |label| (label + 128 * offset, is_backward));
    if !is_backward && target < pc {
        return instruction(0, lines);
    }
    let starts = (0..lines).map(|line| (target & !127) + 128 * if is_backward { -line } else { line });
    let starts: Vec<_> = starts.filter(|&start| if is_backward { start > pc } else { start < end }).collect();
    match starts.last() {
        None => "s_nop 0\ns_nop 0".to_owned(),
        Some(&lowest) => instruction(if is_backward { lowest } else { target } - pc, starts.len() as i64),
    }
}

/// The functions follow each other unaligned, from a start that is aligned to a line.
fn program(functions: &[Vec<Item>], is_patched: bool) -> String {
    let (mut text, mut start) = (".text\n.p2align 7\n".to_owned(), 0);
    for (number, items) in functions.iter().enumerate() {
        let addresses = addresses(items, start);
        let lines = items.iter().enumerate().map(|(index, item)| match *item {
            Item::Code(count) => "s_nop 1\n".repeat(count as usize) + "v_fma_f32 v0, v1, v2, 0x12345678",
            Item::Block { is_aligned } => {
                format!(".p2align {}\n.LBB{number}_{index}: ; a block", if is_aligned { 6 } else { 2 })
            }
            Item::Label { name, mode } => format!("\t; [ck_label] name=l{name} mode={mode}"),
            Item::Prefetch { .. } if is_patched => expected(items, &addresses, index),
            Item::Prefetch { name, is_backward, offset, lines } => {
                let direction = if is_backward { "backward" } else { "forward" };
                format!(
                    "; [ck_prefetch] name=l{name} dir={direction} offset={offset}\n{}",
                    instruction(0, lines)
                )
            }
        });
        text += &function(&format!("f{number}"), &lines.collect::<Vec<_>>().join("\n"));
        start = addresses[items.len() + 1];
    }
    text
}

fn patched(lab: &Lab, text: &str) -> amdgpu::Result<Vec<u8>> {
    let object = lab.assemble(&prefetch::annotate(text)?, "gfx1201");
    let mut linked = lab.link(std::slice::from_ref(&object), "");
    prefetch::patch(&mut linked, prefetch::sites(&object)?)?;
    assert!(prefetch::is_linked_from(&linked, &object)?);
    Ok(linked)
}

proptest! {
    #![proptest_config(seeded(24))]
    #[test]
    fn random_layouts_give_the_file_that_the_model_assembles(
        functions in prop::collection::vec(prop::collection::vec(item(), 0..30), 1..16)
    ) {
        let lab = Lab::new();
        let model = lab.link(&[lab.assemble(&program(&functions, true), "gfx1201")], "");
        prop_assert!(patched(&lab, &program(&functions, false)).unwrap() == model);
    }
}

#[test]
fn the_farthest_offset_is_encoded_and_the_next_is_refused() {
    let lab = Lab::new();
    let build = |body: String| patched(&lab, &format!(".p2align 7\n{}", function("far", &body)));
    let site = |padding: usize, lines: i64| {
        let marker = format!("; [ck_prefetch] name=a dir=backward offset={lines}");
        format!("{}{marker}\n{}\n; [ck_label] name=a", "s_nop 1\n".repeat(padding), instruction(0, 1))
    };
    let farthest = "s_nop 1\n".repeat(31) + &instruction((1 << 23) - 4, 1);
    assert!(build(site(31, 1 << 16)).unwrap() == build(farthest).unwrap());
    assert_error(build(site(30, 1 << 16)), "prefetch `a` in `far`: its region is 8388608 bytes away");
}

#[test]
fn a_bad_marker_names_its_function_and_label() {
    let good = instruction(0, 1);
    for (marker, next, reason) in [
        ("[ck_prefetch] name=a", instruction(0, 33), "it asks for 33 cache lines"),
        ("[ck_prefetch] name=a", instruction(0, 0), "it asks for 0 cache lines"),
        ("[ck_prefetch] name=a", instruction(64, 1), "must follow the marker"),
        ("[ck_prefetch] name=a", "s_nop 0".to_owned(), "must follow the marker"),
        ("[ck_prefetch] name = a offset=9999999999", good.clone(), "out of reach"),
        ("[ck_prefetch] dir=up name=a", good.clone(), "is malformed"),
        ("[ck_prefetch] name=a offset=2 * 3", good.clone(), "is malformed"),
        ("[ck_prefetch] name=a name=b", good.clone(), "is malformed"),
        ("[ck_label] name=a mode=2", good.clone(), "is malformed"),
    ] {
        let annotate = || prefetch::annotate(&function("f", &format!("; {marker}\n{next}")));
        assert_error(annotate(), "prefetch `a` in `f`: ");
        assert_error(annotate(), reason);
    }
    assert_error(prefetch::annotate(&function("f", ".rept 2\n; [ck_label] name=a\n.endr")), "inside `.rept`");
    let in_a_string = ".asciz \"; [ck_label] name=\"\n";
    assert_eq!(prefetch::annotate(in_a_string).unwrap(), in_a_string);
}

proptest! {
    #![proptest_config(seeded(2000))]
    #[test]
    fn annotating_only_ever_adds_lines(
        body in r"((; ?\[ck_(prefetch|label)\]( name=[aé]| dir=backward| offset=-?[0-9x]| mode=1|[ =é])*|s_prefetch_inst_pc_rel 0, null, [0-9]|\.LBB0_1:|s_nop 0)\r?\n){0,6}"
    ) {
        let text = function("f", &body);
        match prefetch::annotate(&text) {
            Ok(annotated) => {
                let own = annotated.split_inclusive('\n').filter(|line| !line.starts_with(".Lwavekiln"));
                prop_assert!(own.collect::<String>().starts_with(&text));
            }
            Err(error) => prop_assert!(error.to_string().contains("in `f`")),
        }
    }
}

#[test]
fn damaged_files_are_errors_or_stay_the_same_size() {
    let lab = Lab::new();
    let text = function("f", &format!("; [ck_prefetch] name=a\n{}", instruction(0, 2)));
    let object = lab.assemble(&prefetch::annotate(&text).unwrap(), "gfx1201");
    let linked = lab.link(std::slice::from_ref(&object), "");
    proptest!(seeded(2000), |(object in corrupted(object.clone()), mut damaged in corrupted(linked.clone()))| {
        let _ = prefetch::is_linked_from(&damaged, &object);
        let _ = prefetch::sites(&object).and_then(|sites| prefetch::patch(&mut damaged, sites));
        prop_assert_eq!(damaged.len(), linked.len());
    });
}
