//! Nothing is dropped or ignored: what cannot be built is named.

use std::fs;

use super::{FALLBACK, HALF, PURE_HALF, build};
use crate::support::Project;

#[test]
fn unsupported_and_contradictory_arguments_are_refused_by_name() {
    let project = Project::with_logic(1, &[PURE_HALF]);
    let unsupported = "--package-library --build-client --client-config --global-parameters \
                       --generate-sources-and-exit --write-master-solution-index";
    for flag in unsupported.split_whitespace() {
        project.fails(&build("out", flag), &[flag]);
    }
    for (options, said) in [
        ("--num-merged-files=2", "--num-merged-files"),
        ("--no-merge-files", "--lazy-library-loading needs --merge-files"),
        ("--no-merge-files --short-file-names", "--short-file-names is not supported"),
        ("--architecture=gfx94x", "gfx942"),
        ("--architecture=gfx942", "Tensile 4.36.0 does not support gfx942"),
        ("--architecture=gfx1030", "add files with `navi21`"),
        ("--tensile=logic", "TENSILE_DIR"),
        ("--python=no-python", "--python"),
        ("--cxx-compiler=no-compiler", "--cxx-compiler"),
        ("--assembler=no-assembler", "--assembler"),
    ] {
        project.fails(&build("out", options), &[said]);
    }
    assert!(!project.path("out").exists());
}

#[test]
fn faults_in_a_logic_file_name_the_file_and_the_place() {
    let project = Project::with_logic(2, &[PURE_HALF]);
    let file = format!("logic/{PURE_HALF}");
    let good = project.read(&file);
    let cases = [
        (good.replacen("DepthU: ", "DepthU: [", 1), "line "),
        (String::new(), "neither a list"),
        (good.replace("- [1, ", "- [7, "), "names solution 7, but it has only 2"),
        (
            good.replacen("ReplacementKernel: false", "ReplacementKernel: true", 1),
            "solution 0 sets `ReplacementKernel`",
        ),
        (good.replacen("KernelLanguage: Assembly", "Language: Assembly", 1), "rejects solution 0"),
    ];
    for (text, said) in cases {
        project.write(&file, text);
        project.fails(&build("out", ""), &[PURE_HALF, said]);
    }
    project.write(&file, &good);
    project.set_parameter(PURE_HALF, "DepthU", "512");
    project.fails(&build("out", ""), &["Tensile rejects solution 0", PURE_HALF, "LDS"]);

    fs::File::create(project.path(&file)).unwrap().set_len(1 << 30).unwrap();
    project.fails(&build("out", ""), &[PURE_HALF, "larger than 256 MiB"]);
    assert!(!project.path("out").exists());
}

#[test]
fn an_assembler_that_lacks_an_instruction_is_named_with_the_solution() {
    let project = Project::with_logic(1, &[HALF]);
    let line = build("out", r#"--assembler="$ROCM_PATH/llvm/bin/clang++""#);
    project.fails(&line, &["solution 0", HALF, "lacks HasWMMA", "--assembler"]);
}

#[test]
fn a_dead_worker_and_bad_assembly_are_named_with_the_solution() {
    let project = Project::with_logic(1, &[PURE_HALF]);
    project.alter_tensile("os.kill(os.getpid(), 9)");
    project.fails(&build("out", "--tensile tensile"), &["solution 0", PURE_HALF, "SIGKILL"]);
    project.alter_tensile(r"text += 'v_unheard_of v0\n'");
    project.fails(
        &build("out", "--tensile tensile"),
        &["cannot assemble solution 0", PURE_HALF, "v_unheard_of"],
    );
    assert!(!project.path("out").exists());
}

#[test]
fn the_manifest_verify_and_diff_find_what_is_missing_or_changed() {
    let project = Project::with_logic(2, &[HALF, FALLBACK]);
    project.run(&build("out", "--generate-manifest-and-exit"));
    let promised = project.read("out/library/TensileManifest.txt");
    assert!(project.library_files("out").is_empty());
    project.fails(&build("out", "--verify-manifest"), &["TensileLibrary_lazy_gfx1100.dat"]);
    project.run(&build("out", ""));
    assert_eq!(project.read("out/library/TensileManifest.txt"), promised);
    project.says(&build("out", "--verify-manifest"), &["6 files exist"]);
    project.fails("wavekiln verify out --arch gfx1030", &["no master catalog for gfx1030"]);

    // A table that picks the other solution for some sizes.
    let file = format!("logic/{HALF}");
    project.write(&file, project.read(&file).replacen("- [1, ", "- [0, ", 1));
    project.run(&build("retuned", ""));
    let stem = "TensileLibrary_Type_HH_HPA_Contraction_l_Ailk_Bljk_Cijk_Dijk_gfx1100";
    project
        .fails("wavekiln diff out retuned", &[&format!("`{stem}.dat` differs at"), ".index", "1 difference"]);

    let [catalog, code_object] = ["dat", "co"].map(|extension| format!("out/library/{stem}.{extension}"));
    fs::copy(project.path("out/library/Kernels.so-000-gfx1100.hsaco"), project.path(&code_object)).unwrap();
    project.fails("wavekiln verify out", &["needs `Cijk_Ailk_Bljk_HHS_BH_MT"]);
    project.write(&catalog, &fs::read(project.path(&catalog)).unwrap()[..100]);
    project.fails("wavekiln verify out", &["is not a whole catalog"]);
    fs::remove_file(project.path(&catalog)).unwrap();
    project.fails("wavekiln verify out", &[&format!("`{stem}.dat`, which is missing")]);
}
