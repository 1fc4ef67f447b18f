//! The same library as TensileCreateLibrary's.

use std::collections::BTreeSet;

use super::{FALLBACK, HALF, LAZY, PURE_HALF, assert_says, build};
use crate::support::Project;

/// TensileCreateLibrary, told to probe only the processors in use, which saves half a minute and changes no output.
const UPSTREAM: &str = "
import sys
from Tensile import Common, TensileCreateLibrary
supported = Common.globalParameters['SupportedISA']
supported[:] = [isa for isa in supported if Common.gfxName(isa) in ' '.join(sys.argv)]
TensileCreateLibrary.TensileCreateLibrary()
";

/// Builds `ours` and `theirs`, and compares their kernels, catalogs and manifests. Returns what wavekiln printed.
fn build_both(project: &Project, options: &str) -> String {
    project.write("upstream.py", UPSTREAM);
    let options = format!("'{}'", options.replace(' ', "' '"));
    project.run(&format!(
        r#"export PYTHONPATH="$TENSILE_DIR" TENSILE_ROCM_OFFLOAD_BUNDLER_PATH="$ROCM_PATH/llvm/bin/clang-offload-bundler"
        "$TENSILE_PYTHON" upstream.py {} --jobs=1 logic theirs HIP"#,
        options.replace('"', "")
    ));
    let printed = project.run(&format!("wavekiln tensile {options} --explain logic ours HIP")).stderr;
    assert!(!printed.contains("real assembler") && !printed.contains("not verified"), "{printed}");

    project.says("wavekiln diff ours/library theirs/library", &["no differences"]);
    project.says("wavekiln verify ours", &["every entry leads to a file and a kernel"]);
    let manifest = |output: &str| {
        let listing = project.read(&format!("{output}/library/TensileManifest.txt"));
        BTreeSet::from_iter(listing.lines().map(|path| path.replace(&format!("/{output}/"), "/")))
    };
    assert_eq!(manifest("ours"), manifest("theirs"));
    printed
}

fn assert_same_launches(project: &Project, gpu: &str, compute_units: u32, kinds: &str, least_kernels: usize) {
    let [ours, theirs] = ["ours", "theirs"].map(|output| project.gemms(output, gpu, compute_units, kinds));
    assert_eq!(ours, theirs);
    let launches = Vec::from_iter(ours.lines().filter_map(|line| Some(line.split_once(" grid=")?.0)));
    let kernels = BTreeSet::from_iter(&launches);
    assert!(
        launches.len() >= 100 && kernels.len() >= least_kernels,
        "{} kernels on {gpu}:\n{ours}",
        kernels.len()
    );
}

#[test]
fn the_recipes_library_has_upstreams_kernels_catalogs_and_launches() {
    let project =
        Project::with_logic(3, &["navi31/*_Ailk_Bljk_HHS_BH*.yaml", "navi31/*_Alik_Bljk_I8II_BH.yaml"]);
    project.add_logic(
        1,
        &[
            FALLBACK,
            "navi21/*_Ailk_Bljk_HB.yaml",
            "arcturus/*_Alik_Bjlk_CB.yaml",
            "vega20/*_Ailk_Bljk_CB.yaml",
        ],
    );
    build_both(&project, &format!("{LAZY} --architecture=\"gfx1100;gfx1030;gfx908;gfx906:xnack-\""));

    // Where one logic file fills a code object, the order of its kernels is upstream's too, and so is every byte.
    let file = "TensileLibrary_Type_I8I_HPA_Contraction_l_Alik_Bljk_Cijk_Dijk_gfx1100.co";
    assert_eq!(project.library_files("ours")[file], project.library_files("theirs")[file]);
    assert_same_launches(&project, "gfx1100", 48, "HHS_NN III_TN SSS_NN", 5);
    assert_same_launches(&project, "gfx908:xnack-", 120, "CCC_TT SSS_NN", 2);
}

#[test]
fn fallback_files_share_a_front_end_and_keep_their_kernels() {
    let project = Project::with_logic(2, &["hip/hip_Cijk_Ailk_Bljk_[SDCH]B*.yaml", PURE_HALF]);
    build_both(&project, &format!("{LAZY} --architecture=gfx1100"));
    let printed = project.run("wavekiln report --json").stdout;
    let passes = printed.matches("\"label\":\"device code of TensileLibrary").count();
    let files =
        project.library_files("ours").keys().filter(|name| name.ends_with("fallback_gfx1100.hsaco")).count();
    assert!(printed.contains(" more for gfx1100") && passes < files, "{printed}");
}

#[test]
fn gfx90a_has_both_variants_its_104_cu_logic_trees_and_custom_and_hip_kernels() {
    let project = Project::with_logic(
        1,
        &["aldebaran*/*_Ailk_Bljk_HHS_BH.yaml", "aldebaran/*_Ailk_Bljk_DB.yaml", FALLBACK],
    );
    project.add_logic(
        2,
        &["aldebaran/equality/*_Ailk_Bljk_SB.yaml", "aldebaran/experimental/*_Ailk_Bljk_HB_dtree_42.yaml"],
    );
    build_both(&project, &format!("{LAZY} --architecture=gfx90a:xnack+_gfx90a:xnack-"));
    let names = Vec::from_iter(project.library_files("ours").into_keys()).join("\n");
    assert_says(
        &names,
        &["CU104_gfx90a.co", "Dijk_gfx90a-xnack+.hsaco", "Dijk_gfx90a-xnack-.hsaco", "Experimental"],
    );
    project.says("wavekiln inspect --full-names ours", &["DGEMM_Aldebaran_NN"]);
    assert_same_launches(&project, "gfx90a:xnack-", 104, "HHS_NN DDD_NN SSS_NN", 3);
    assert_same_launches(&project, "gfx90a:xnack+", 110, "HHS_NN DDD_NN SSS_NN", 3);

    project.says(
        &build("again", "--architecture='gfx90a-xnack-;gfx90a:xnack+;gfx90a:xnack-'"),
        &["all from the cache"],
    );
    assert_eq!(project.library_files("again"), project.library_files("ours"));
}

#[test]
fn one_yaml_catalog_for_all_processors_can_be_embedded() {
    let project = Project::with_logic(2, &[PURE_HALF, "navi21/*_Ailk_Bljk_SB.yaml"]);
    let options = "--merge-files --library-format=yaml --code-object-version=V4 --version=1.0";
    build_both(
        &project,
        &format!("{options} --architecture=gfx1100;gfx1030 --embed-library=all --embed-library-key=k"),
    );

    // Each block of numbers is a file, and the catalog's ends in a zero.
    let embedded = project.read("ours/library/all.cpp");
    let blocks = embedded.split("(\"k\", {").skip(1).map(|block| {
        let numbers = block
            .split_once('}')
            .unwrap()
            .0
            .split_terminator(',')
            .map(str::trim)
            .filter(|text| !text.is_empty());
        Vec::from_iter(numbers.map(|number| number.parse::<u8>().unwrap()))
    });
    let mut blocks = Vec::from_iter(blocks);
    assert_eq!(blocks[0].pop(), Some(0));
    let files = project
        .library_files("ours")
        .into_iter()
        .filter(|(name, _)| name != "all.cpp")
        .map(|(_, digest)| digest);
    assert_eq!(BTreeSet::from_iter(blocks.iter().map(engine::Digest::of)), files.collect());
}

#[test]
fn a_whole_catalog_for_each_processor() {
    let project = Project::with_logic(2, &[HALF]);
    project.add_logic(1, &[FALLBACK]);
    build_both(
        &project,
        "--merge-files --separate-architectures --code-object-version=V4 --architecture=gfx1100",
    );
    assert!(project.library_files("ours").contains_key("TensileLibrary_gfx1100.dat"));
}

#[test]
fn a_code_object_for_each_kernel() {
    let project = Project::with_logic(2, &[HALF]);
    project.add_logic(1, &[FALLBACK]);
    build_both(&project, "--no-merge-files --code-object-version=V4 --architecture=gfx1100");
    assert_eq!(project.library_files("ours").keys().filter(|name| name.starts_with("Cijk_")).count(), 3);
}
