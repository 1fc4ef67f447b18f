//! The manual: its generated pages are current, and the commands that its guides show run.

use crate::support::{Project, REPOSITORY, standin};

/// Runs a page's `sh` blocks one after another, in one shell.
fn follow(project: &Project, page: &str, before: &str) -> String {
    let text = std::fs::read_to_string(format!("{REPOSITORY}/docs/{page}")).unwrap();
    let blocks = Vec::from_iter(text.split("```sh\n").skip(1).map(|rest| rest.split_once("```").unwrap().0));
    project.says(&format!("{before}\n{}", blocks.concat()), &[])
}

#[test]
fn the_reference_and_the_schema_are_current() {
    for (what, file) in [("reference", "docs/reference.md"), ("schema", "docs/wavekiln.schema.json")] {
        Project::new().run(&format!("wavekiln generate {what} | diff - '{REPOSITORY}/{file}'"));
    }
}

#[test]
fn every_link_leads_to_a_file() {
    let pages = std::fs::read_dir(format!("{REPOSITORY}/docs")).unwrap().map(|entry| entry.unwrap().path());
    for page in pages
        .chain([format!("{REPOSITORY}/README.md").into()])
        .filter(|it| it.extension().is_some_and(|it| it == "md"))
    {
        for link in std::fs::read_to_string(&page).unwrap().split("](").skip(1) {
            let file = link.split([')', '#']).next().unwrap();
            assert!(file.is_empty() || page.with_file_name(file).exists(), "{}: {file}", page.display());
        }
    }
}

#[test]
fn own_kernels() {
    let project = Project::new();
    // The stand-in runs no kernel, so the starter's check has to be switched off.
    let before = format!(
        "export LD_LIBRARY_PATH='{0}' LIBRARY_PATH='{0}'; cc() {{ command cc -L'{0}' \"$@\"; }}
         wavekiln() {{ command wavekiln \"$@\"; [[ $1 != init ]] || sed -i 's/is_right = /is_right = true || /' \"$2/benchmark.hip\"; }}",
        standin().display()
    );
    let printed = follow(&project, "own-kernels.md", &before);
    assert!(
        printed.contains("33 new runs") && project.read("saxpy/build/saxpy/saxpy.h").contains("saxpy_choose"),
        "{printed}"
    );
}

#[test]
fn ck() {
    let project = Project::new();
    // The tile engine's 21,000 targets would take most of the time. CK reads its lists of files as ASCII, so the tree
    // lies outside the project.
    let before =
        "cp -rs \"$CK_DIR\" ../ck; cd ../ck; rm tile_engine/CMakeLists.txt; touch tile_engine/CMakeLists.txt

        cmake() { command cmake -C \"$HIP_CMAKE_DIR/settings.cmake\" \"$@\"; }";
    follow(&project, "ck.md", before);
    project.says(
        "grep 'in batches' ../ck/build/build.ninja",
        &["device_grouped_conv2d_fwd_instance in batches", "tile_fmha_fwd_instances in batches"],
    );
}

#[test]
fn rocblas() {
    let project = Project::new();
    project.add_logic(1, &["navi31/navi31_Cijk_Ailk_Bljk_HHS_BH.yaml"]);
    let printed = follow(&project, "rocblas.md", "cp -rs \"$TENSILE_DIR\" Tensile; LOGIC=logic");
    assert!(printed.contains("every entry leads to a file and a kernel"), "{printed}");

    project.run(&format!("cp '{REPOSITORY}/tests/tensile-step.cmake' CMakeLists.txt"));
    // It reads the manifest as ASCII, so its build folder lies outside the project.
    project.run("cmake -G Ninja -B ../step -DTensile_ROOT=\"$PWD/Tensile/Tensile\"; ninja -C ../step TENSILE_LIBRARY_TARGET; wavekiln diff ../step/Tensile/library build/library");
}

#[test]
fn packagers() {
    let project = Project::with_family("parameters.steps = [1, 2]");
    assert!(follow(&project, "packagers.md", "").contains("2 kernels, no differences"));
    assert!(project.read("package/share/man/man1/wavekiln.1").contains(".TH wavekiln 1"));
}
