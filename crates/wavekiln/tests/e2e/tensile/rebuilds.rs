//! Only what changed is made again, and the result is always that of a clean build.

use std::fs;

use super::{FALLBACK, HALF, PURE_HALF, assert_says, build};
use crate::support::Project;

fn assert_equals_a_clean_stock_build(project: &Project, options: &str) {
    project.run(&build("clean", &format!("--stock --cache clean-cache {options}")));
    assert_eq!(project.library_files("out"), project.library_files("clean"));
}

#[test]
fn an_edit_writes_one_kernel_even_when_it_renames_all() {
    let project = Project::with_logic(3, &[HALF, PURE_HALF]);
    project.add_logic(1, &[FALLBACK]);
    project.says(&build("out", ""), &["6 assembly kernels written, 3 checked"]);
    project.says(&build("out", ""), &["all from the cache"]);

    // Every solution had the same value, so the parameter now enters every name.
    let before = project.library_files("out");
    project.set_parameter(HALF, "MaxOccupancy", "20");
    let printed = project.says(&build("out", "--explain"), &["1 assembly kernel written"]);
    assert!(!printed.contains("device pass"), "{printed}");
    let kernels = project.run("wavekiln inspect --full-names out").stdout;
    assert_eq!((kernels.matches("_MO40").count(), kernels.matches("_MO20").count()), (6, 1));
    assert_ne!(project.library_files("out"), before);

    // A logic file goes, and an output is damaged.
    fs::remove_file(project.path(&format!("logic/{PURE_HALF}"))).unwrap();
    project.write("out/library/TensileLibrary_lazy_gfx1100.dat", "damaged");
    assert!(!project.run(&build("out", "")).stderr.contains("written"));
    assert_equals_a_clean_stock_build(&project, "");
}

#[test]
fn a_new_target_and_a_kernel_in_two_files_cost_only_what_is_new() {
    let project = Project::with_logic(2, &[HALF]);
    let for_other_gpu =
        project.read(&format!("logic/{HALF}")).replace("- gfx1100", "- {Architecture: gfx1100, CUCount: 42}");
    project
        .write("logic/navi31_few_units.yaml", for_other_gpu.replace("SolutionIndex: ", "SolutionIndex: 1"));
    project.says(&build("out", ""), &["4 solutions", "2 assembly kernels written"]);
    assert_eq!(project.library_files("out").keys().filter(|name| name.ends_with(".co")).count(), 2);
    project.says("wavekiln verify out --arch gfx1100", &["3 catalogs: every entry"]);

    project.add_logic(1, &["navi21/*_Ailk_Bljk_HB.yaml"]);
    project.says(&build("out", "--architecture=gfx1030_gfx1100"), &["1 assembly kernel written"]);
}

#[test]
fn the_folder_the_jobs_the_machine_and_the_way_a_file_was_saved_change_no_byte() {
    let (first, second) = (
        Project::with_logic(2, &[HALF, PURE_HALF, FALLBACK]),
        Project::with_logic(2, &[FALLBACK, PURE_HALF, HALF]),
    );
    first.run(&format!("PYTHONHASHSEED=1 {}", build("out", "-j1")));

    let file = format!("logic/{HALF}");
    second.write(&file, format!("\u{feff}{}", second.read(&file).trim_end().replace('\n', "\r\n")));
    second.write("gpu/bin/rocm_agent_enumerator", "#!/bin/sh\necho gfx1100\n");
    second.run("chmod +x gpu/bin/*");
    second.run(&format!(
        r#"PYTHONHASHSEED=2 PATH="$PWD/gpu/bin:$PATH" {}"#,
        build("another/folder", "--jobs=-1")
    ));
    assert_eq!(first.library_files("out"), second.library_files("another/folder"));
}

#[test]
fn a_changed_tensile_is_seen_and_odd_assembly_goes_to_the_real_assembler() {
    let project = Project::with_logic(2, &[PURE_HALF]);
    project.alter_tensile("pass");
    project.says(
        &build("out", "--tensile tensile --explain"),
        &["the substitutions for `writer`: they were not verified"],
    );
    let before = project.library_files("out");

    project.alter_tensile(r"text += '.rept 2\ns_nop 1\n.endr\n'");
    project.says(&build("out", "--tensile tensile"), &["2 left to the real assembler"]);
    assert_ne!(project.library_files("out"), before);
    assert_equals_a_clean_stock_build(&project, "--tensile tensile");
}

#[test]
fn a_difference_from_the_stock_way_turns_the_fast_way_off() {
    let project = Project::with_logic(4, &[PURE_HALF]);
    project.alter_tensile(r"text += 's_nop %d\n' % (deepcopy.__module__ == 'copy')");
    for _ in 0..2 {
        project.says(
            &build("out", "--tensile tensile"),
            &["writes another text for solution", PURE_HALF, "the stock way"],
        );
    }
    assert_equals_a_clean_stock_build(&project, "--tensile tensile");
}

#[test]
fn a_target_without_logic_gets_a_fallback_library_that_loads() {
    let project = Project::with_logic(1, &[FALLBACK]);
    project.says(
        &build("out", "--architecture=gfx1030 --keep-build-tmp"),
        &["no logic for gfx1030, which gets fallback kernels only"],
    );
    assert_says(&project.gemms("out", "gfx1030", 40, "SSS_NN"), &["Cijk_Ailk_Bljk_SB_MT", "status 0"]);
    let source =
        "out/build_tmp/TensileLibrary_Type_SS_Contraction_l_Ailk_Bljk_Cijk_Dijk_fallback_gfx1030.hsaco.hip";
    assert_says(&project.read(source), &["__global__"]);
}
