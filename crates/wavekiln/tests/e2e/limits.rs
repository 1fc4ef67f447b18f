//! Input past a stated limit is refused within a gigabyte of memory.

use crate::support::Project;

#[track_caller]
fn refuses(project: &Project, arguments: &str, reason: &str) {
    project.fails(&format!("ulimit -d 1000000; wavekiln {arguments}"), &[reason]);
}

#[test]
fn a_bundle_that_claims_or_repeats_too_much() {
    let project = Project::new();
    let numbers = |numbers: &[u64]| Vec::from_iter(numbers.iter().flat_map(|number| number.to_le_bytes()));
    project.write("huge", [b"CCOB\x03\0\x01\0".to_vec(), numbers(&[40, 17 << 30, 0, 0])].concat());
    refuses(&project, "inspect huge", "over the limit of 16 GiB");
    let entries = numbers(&[0, 1 << 20, 0]).repeat(100_000);
    project.write("repeated", [b"__CLANG_OFFLOAD_BUNDLE__".to_vec(), numbers(&[100_000]), entries].concat());
    refuses(&project, "inspect repeated", "its entries overlap");
}

#[test]
fn logic_whose_aliases_or_nesting_explode() {
    let project = Project::new();
    let doubling: String = (1..60).map(|n| format!("- &a{n} [*a{0}, *a{0}]\n", n - 1)).collect();
    let aliases = format!("#{}\n- &a0 [word]\n{doubling}", "x".repeat(50 << 20));
    for (text, reason) in [(aliases, "aliases expand"), ("- ".repeat(1 << 20), "nested more than 64 deep")] {
        project.write("logic/navi31_a.yaml", text);
        refuses(&project, "tensile --architecture=gfx1100 logic out HIP", reason);
    }
}

#[test]
fn a_space_or_an_expression_that_is_too_large() {
    let parameters = |count: usize, values: &str| {
        (0..count).map(|n| format!("parameters.p{n} = {values}\n")).collect::<String>()
    };
    let chain =
        "constraints = ['p0 != p1', 'p1 != p2', 'p2 != p3', 'p3 != p4', 'p0 + p1 + p2 + p3 + p4 < 0']\n";
    for (rest, reason) in [
        (parameters(200, "[1, 2]"), "1000000"),
        (parameters(1, "{ min = 1, max = 1000000000000 }"), "1048576"),
        (parameters(5, "{ min = 1, max = 200 }") + chain, "500000000"),
        (parameters(1, "[1]") + &format!("constraints = ['{}1']", "(".repeat(100_000)), "nest"),
    ] {
        refuses(&Project::with_family(&format!("{rest}\nparameters.steps = [1]")), "build --list", reason);
    }
}
