//! `wavekiln lib`: its inputs, outputs and refusals.

use crate::support::{LIGHT, Project, clang};

fn project() -> Project {
    let project = Project::new();
    (1..4).for_each(|n| {
        project.source(&format!("src/k {n}.cpp"), &format!("void run{n}() {{ launch<{n} + OFFSET>(); }}"))
    });
    project.write("main.cpp", "void run1(); void run3(); int main() { run3(); run1(); }");
    project
}

fn grids(launches: &str) -> Vec<&str> {
    launches.lines().filter_map(|line| line.split(' ').nth(1)).collect()
}

#[test]
fn a_shared_library_from_a_response_file_runs() {
    let project = project();
    project.write("list.txt", "\u{feff}src/k 1.cpp\r\n\r\n\"src/k 2.cpp\" 'src/k 3.cpp'\r\nsrc/k 1.cpp");
    let ran = project.run(&format!("wavekiln lib @list.txt -o libk.so --check 2 -- --offload-arch=gfx942 --offload-compress -DOFFSET=0 {LIGHT}"));
    assert!(
        ran.stderr.contains(
            "checked 2 sources against the plain compile: the host code and 2 kernels are the same"
        ),
        "{}",
        ran.stderr
    );
    assert_eq!(grids(&project.run_with("-L. -lk").1), ["grid=4,1,1", "grid=2,1,1"]);
    // ROCm 6 loads format 2, which clang 22 no longer writes by default.
    assert!(project.bytes("libk.so").windows(6).any(|bytes| bytes == b"CCOB\x02\x00"));
}

#[test]
fn a_compilation_database_gives_each_source_its_own_flags_and_targets() {
    let project = project();
    let entry = |n: i32, flags: &str| {
        let command = format!(
            "{} -x hip -O3 -nogpuinc -I ../include {flags} -MD -MF k.d -o k{n}.o -c '../src/k {n}.cpp'",
            clang()
        );
        serde_json::json!({ "directory": project.path("build"), "file": format!("../src/k {n}.cpp"), "command": command })
    };
    let other = serde_json::json!({ "directory": project.root, "file": "main.cpp", "arguments": ["g++", "-c", "main.cpp"] });
    let both = "-DOFFSET=10 --offload-arch=gfx942 --offload-arch=gfx90a:xnack+";
    let entries = [entry(1, both), entry(2, both), entry(3, "-DOFFSET=20 --offload-arch=gfx942"), other];
    project.write("build/compile_commands.json", serde_json::to_string(&entries).unwrap());

    let build = "wavekiln lib --compile-commands build -o libk.a";
    project.fails(build, &["g++", "--only"]);
    project.fails(&format!("{build} --only 'nothing*'"), &["matches no source"]);
    let ran = project.run(&format!("{build} --only '*/src/*' --explain"));
    assert!(ran.way("build/../src/k 3.cpp").starts_with("alone, because no other source with its flags"));
    assert_eq!(grids(&project.run_with("libk.a").1), ["grid=24,1,1", "grid=12,1,1"]);

    project.run(&format!("{build} --only 'k*' --split-by-arch"));
    let totals = |library: &str| {
        project.run(&format!("wavekiln inspect {library} | grep ^gfx | cut -d' ' -f1,2")).stdout
    };
    assert_eq!(
        [totals("libk_gfx942.a"), totals("libk_gfx90a-xnack+.a")],
        ["gfx942: 3\n", "gfx90a:xnack+: 2\n"]
    );
}

#[test]
fn one_source_can_be_in_two_libraries_of_one_program() {
    let project = Project::new();
    project.source("k.cpp", "static void go() { launch<N>(); } void NAME() { go(); }");
    project.write("main.cpp", "void one(); void two(); int main() { one(); two(); }");
    for _cold_then_warm in 0..2 {
        for (name, n) in [("one", 1), ("two", 2)] {
            project.run(&format!(
                "wavekiln lib k.cpp --arch gfx942 -o lib{name}.a -- -DNAME={name} -DN={n} {LIGHT}"
            ));
        }
        assert_eq!(grids(&project.run_with("libone.a libtwo.a").1), ["grid=2,1,1", "grid=3,1,1"]);
    }
}

#[test]
fn sources_with_one_name_and_long_paths_all_reach_the_archive() {
    let project = Project::new();
    let folder = |n| format!("{}/it's \"{n}\"", "long".repeat(50));
    (0..20).for_each(|n| {
        project.source(&format!("{}/k.cpp", folder(n)), &format!("void run{n}() {{ launch<{n}>(); }}"))
    });
    project.run(&format!("wavekiln lib long*/*/k.cpp --arch gfx942 -o x.a -- {LIGHT}"));
    assert_eq!(project.run("llvm-ar t x.a").stdout, "k.cpp.o\n".repeat(20));
    assert_eq!(project.same_kernels("x.a", "x.a"), 20);
}

#[test]
fn keep_going_builds_every_other_source_and_reports_every_failure() {
    let project = project();
    project.source("src/bad1.cpp", "int first = nothing;");
    project.source("src/bad2.cpp", "int second = nothing;");
    let build = |sources: &str| {
        format!(
            "wavekiln lib {sources} -o x.a --arch gfx942 -j1 --batch 1 --explain --keep-going -- -DOFFSET=0 {LIGHT}"
        )
    };
    project.fails(&build("src/*.cpp"), &["bad1.cpp:2:", "bad2.cpp:2:"]);
    assert_eq!(project.run(&build("src/k*.cpp")).passes().len(), 0);
}

#[test]
fn bad_input_is_refused_with_the_way_out() {
    let project = project();
    for (arguments, expected) in [
        ("src/*.cpp -o x.o --arch gfx942", "must end in `.a` or `.so`"),
        ("missing.cpp -o x.a --arch gfx942", "`missing.cpp` does not exist"),
        ("src/*.cpp -o x.a", "--arch gfx942"),
        ("src/*.cpp -o x.a --arch gfx94x", "gfx942"),
        ("src/*.cpp -o x.a --arch gfx942 -- -fno-such-flag", "-fno-such-flag"),
        ("src/*.cpp -o x.a --arch gfx942 -- -fgpu-rdc", "build without it"),
        ("src/*.cpp -o x.a --arch gfx11-generic -- -mcode-object-version=4", "version 6"),
        ("src/*.cpp -o x.a --arch gfx942 --rocm /nowhere", "/nowhere/include/hip/hip_runtime.h"),
        ("src/*.cpp -o x.a --arch gfx942 --memory lots", "not a size"),
    ] {
        project.fails(&format!("wavekiln lib {arguments}"), &[expected]);
    }
}

#[test]
fn doctor_finds_each_layout_of_the_device_libraries() {
    let project = Project::new();
    project.run("mkdir rocm; ln -s \"$ROCM_PATH\"/{include,lib,share,llvm} rocm");
    project.fails(
        "wavekiln doctor --rocm rocm",
        &["rocm/amdgcn/bitcode/ocml.bc", "rocm/lib64/amdgcn/bitcode/ocml.bc", "HIP_DEVICE_LIB_PATH"],
    );
    project.run("mkdir rocm/lib64; ln -s \"$ROCM_PATH/amdgcn\" rocm/lib64");
    let ran = project.run("wavekiln doctor --rocm rocm");
    assert!(ran.stdout.contains("rocm/lib64/amdgcn/bitcode") && ran.stdout.contains("clang version"));
    assert!(ran.stderr.contains("compiled and linked a test program"));
}
