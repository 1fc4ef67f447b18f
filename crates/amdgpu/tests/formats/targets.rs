use amdgpu::{CodeObject, Target};
use proptest::prelude::*;

use crate::support::{HIP, Lab, assert_error, seeded, target};

#[test]
fn spellings_of_one_target_are_equal() {
    for spelling in ["gfx90a:sramecc+:xnack-", "GFX90A:XNACK-:SRAMECC+", "gfx90a-xnack--sramecc+"] {
        assert_eq!(target(spelling).to_string(), "gfx90a:sramecc+:xnack-");
    }
    assert_eq!(target("gfx9-4-generic:xnack-").file_name(), "gfx9-4-generic-xnack-");
    assert_eq!(serde_json::from_str::<Target>(r#""gfx90a-xnack-""#).unwrap(), target("gfx90a:xnack-"));
    assert_eq!(serde_json::to_string(&target("gfx90a-xnack-")).unwrap(), r#""gfx90a:xnack-""#);
}

#[test]
fn errors_name_the_way_out() {
    for (list, expected) in [
        ("gfx94x", "did you mean `gfx942`?"),
        ("gfx999", "did you mean"),
        ("1100", "did you mean `gfx1100`?"),
        ("all", "name a processor"),
        ("gfx1100:xnack+", "has no `xnack` setting"),
        ("gfx90a:xnack", "write `xnack+`"),
        ("gfx90a:xnack+:xnack-", "set twice"),
        ("gfx90a:fast+", "unknown feature"),
        (" ,;''", "is empty"),
        ("gfx90a:xnack+ gfx90a", "`gfx90a` and `gfx90a:xnack+`"),
    ] {
        assert_error(Target::parse_list(list), expected);
    }
}

#[test]
fn lists_are_sorted_and_keep_both_xnack_variants() {
    let list =
        Target::parse_list("\"gfx942;GFX90A:xnack-\", 'gfx90a:xnack+'\tgfx90a-xnack- gfx1300,").unwrap();
    assert_eq!(list, ["gfx1300", "gfx90a:xnack+", "gfx90a:xnack-", "gfx942"].map(target));
}

#[test]
fn generic_targets_and_open_features_cover_more_gpus() {
    for (code, gpu, runs) in [
        ("gfx11-generic", "gfx1151", true),
        ("gfx11-generic", "gfx1201", false),
        ("gfx1100", "gfx11-generic", false),
        ("gfx9-generic", "gfx906:sramecc+:xnack-", true),
        ("gfx9-generic", "gfx90a", false),
        ("gfx12-generic", "gfx1250", false),
        ("gfx90a", "gfx90a:xnack+", true),
        ("gfx90a:xnack-", "gfx90a:xnack+", false),
        ("gfx90a:xnack-", "gfx90a", false),
    ] {
        assert_eq!(target(code).runs_on(&target(gpu)), runs, "{code} on {gpu}");
    }
    assert_eq!(["gfx11-generic", "gfx1100"].map(|id| target(id).min_code_object_version()), [6, 4]);
    assert_eq!(["gfx90a", "gfx9-4-generic", "gfx1030"].map(|id| target(id).wave_size()), [64, 64, 32]);
}

#[test]
fn the_table_agrees_with_llvm() {
    let lab = Lab::new();
    let listing = lab.try_run("clang++ --target=amdgcn-amd-amdhsa -nogpulib --print-supported-cpus");
    let listing = String::from_utf8([listing.stdout, listing.stderr].concat()).unwrap();
    let names = Vec::from_iter(listing.split_whitespace().filter(|word| word.starts_with("gfx")));
    assert!(names.len() > 40, "{listing}");
    for name in names {
        let object = lab.assemble("", &format!("{name} --amdhsa-code-object-version=6"));
        assert_eq!(CodeObject::parse(&object).unwrap().target, target(name));
        for feature in ["xnack", "sramecc"] {
            let id = format!("{name}:{feature}+");
            let clang = lab.try_run(&format!("{HIP} --offload-arch={id} -### -c unit.s"));
            assert_eq!(id.parse::<Target>().is_ok(), clang.status.success(), "{id}");
        }
    }
}

#[test]
fn the_mixes_refused_are_those_that_clang_refuses() {
    let lab = Lab::new();
    lab.write("empty.hip", "");
    let ids = ["gfx90a", "gfx90a:xnack+", "gfx90a:xnack-", "gfx90a:sramecc+", "gfx90a:sramecc+:xnack-"];
    for (index, a) in ids.iter().enumerate() {
        for b in &ids[..index] {
            let clang = lab.try_run(&format!("{HIP} --offload-arch={a},{b} -### -c empty.hip"));
            assert_eq!(Target::parse_list(&format!("{a},{b}")).is_ok(), clang.status.success(), "{a},{b}");
        }
    }
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn what_parses_survives_a_round_trip(
        text in "(gfx|GFX|\\PC)(90a|11-generic|[0-9a-fé-]{0,5})([:-](xnack|sramecc|é)[+-]?){0,3}",
    ) {
        if let Ok(parsed) = text.parse::<Target>() {
            prop_assert_eq!(&target(&parsed.to_string()), &parsed);
            prop_assert_eq!(&target(&parsed.file_name()), &parsed);
            prop_assert!(parsed.runs_on(&parsed));
        }
    }
}
