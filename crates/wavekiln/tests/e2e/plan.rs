//! `--plan` builds nothing, and says which way each source would take.

use crate::support::{LIGHT, Project, clang, library_command};

#[test]
fn a_plan_gives_each_sources_way_and_reason_and_the_build_follows_it() {
    let project = Project::with_sources(2);
    project.source("src/pragma.cpp", "\n#pragma clang fp contract(off)\nvoid p() {}");
    project.source("src/overload.cpp", "int mix(int x) { return x; }");
    project.source("src/time.cpp", "const char* now() { return __TIME__; }");
    let planned = project.run(&library_command("--out x.a -j2 --plan")).stdout;
    assert!(!project.path("x.a").exists());
    assert_eq!(
        planned.replace(&format!("{}/", project.root.display()), ""),
        "src/0.cpp: merged
src/1.cpp: merged
src/overload.cpp: forked, because it declares a name that its headers have too: `mix` at src/overload.cpp:2
src/pragma.cpp: forked, because it has a pragma: `#pragma clang fp contract(off)` at src/pragma.cpp:3
src/time.cpp: alone, because its meaning depends on where or when it is compiled: `__TIME__` at src/time.cpp:2

2 sources merged
1 source forked, because it has a pragma
1 source forked, because it declares a name that its headers have too
1 source alone, because its meaning depends on where or when it is compiled
"
    );
    let built = project.run(&library_command("--out x.a -j2 --explain"));
    for (source, way) in planned.lines().filter_map(|line| line.split_once(": ")) {
        assert_eq!(built.way(source), way);
    }
    assert!(built.stderr.contains("note: 3 of 5 sources could not be merged"), "{}", built.stderr);
    assert_eq!(
        project.run(&library_command("--out x.a -j2 --plan")).stdout,
        planned,
        "the cache changes no plan"
    );
}

#[test]
fn every_command_that_compiles_has_a_plan() {
    let project = Project::with_sources(2);
    project.write("k.cl", "kernel void k() {}");
    project.run("wavekiln init saxpy");
    project.add_logic(1, &["hip/hip_Cijk_Ailk_Bljk_SB.yaml"]);
    let before = project.files(".");
    for (command, expected) in [
        (
            library_command("--out x.a --split-by-arch --batch 1 --plan"),
            "2 sources alone, because the batch size is 1",
        ),
        ("wavekiln build saxpy -j2 --plan".to_owned(), " sources merged"),
        ("wavekiln pooling --arch gfx942 -j2 --plan".to_owned(), "480 sources merged"),
        ("wavekiln opencl k.cl --arch gfx942 --plan".to_owned(), "1 source alone, because it is OpenCL"),
        (
            "wavekiln tensile --plan --architecture gfx1100 --merge-files logic out HIP".to_owned(),
            "gfx1100.hsaco: ",
        ),
        (
            format!("wavekiln cc --plan {} -x hip {LIGHT} -c src/0.cpp", clang()),
            "1 source alone, because the launcher",
        ),
    ] {
        project.says(&command, &[expected]);
        assert_eq!(project.files("."), before, "{command}");
    }
}
