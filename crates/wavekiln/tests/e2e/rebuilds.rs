//! What a change rebuilds, and what it does not.

use rustix::process::{Pid, Signal, kill_process};

use crate::support::{LIGHT, Project, Ran, WAVEKILN, wait_until};

fn project_with(count: usize) -> Project {
    let project = Project::new();
    project.write(
        "include/common.hpp",
        "#ifdef __gfx1201__\n#include \"rdna.hpp\"\n#endif\n#if __has_include(<extra.hpp>)\nint extra();\n#endif\nint common();",
    );
    project.write("include/rdna.hpp", "");
    for n in 0..count {
        project.source(
            &format!("src/s{n}.cpp"),
            &format!("#include <common.hpp>\nvoid run{n}() {{ launch<{n}>(); }}"),
        );
    }
    project
}

fn build(project: &Project, options: &str) -> Ran {
    project.run(&format!("wavekiln lib src/*.cpp -o out/libx.a --explain {options} -- -Ifirst {LIGHT}"))
}

#[test]
fn exactly_the_affected_passes_run_again() {
    for count in [1, 3] {
        let project = project_with(count);
        let device = |target: &str| {
            Vec::from_iter((0..count).map(|n| format!("device pass src/s{n}.cpp for {target}")))
        };
        assert_eq!(build(&project, "--arch gfx942,gfx90a").passes().len(), 3 * count);
        assert!(build(&project, "--arch 'GFX90A;gfx942 gfx942'").stderr.contains("all from the cache"));
        let all = "--arch gfx942,gfx90a,gfx1201";
        assert_eq!(build(&project, all).passes(), device("gfx1201"));

        project.write("include/rdna.hpp", "int edited();");
        let ran = build(&project, all);
        assert_eq!(ran.passes(), device("gfx1201"));
        assert!(ran.stderr.contains("include/rdna.hpp` changed"), "{}", ran.stderr);

        project.run("touch include/*.hpp src/*.cpp; echo > include/unrelated.hpp");
        assert_eq!(build(&project, all).passes().len(), 0);
        for shadow in ["first/common.hpp", "src/hip.hpp", "include/extra.hpp"] {
            project.write(
                shadow,
                if shadow == "src/hip.hpp" {
                    project.read("include/hip.hpp")
                } else {
                    project.read("include/common.hpp")
                },
            );
            assert_eq!(build(&project, all).passes().len(), 4 * count, "{shadow}");
        }
    }
}

#[test]
fn new_defines_that_leave_a_targets_text_as_it_was_repeat_no_device_pass() {
    let project = project_with(3);
    project.source("src/s2.cpp", "#include <common.hpp>\nvoid run2() { launch<STEPS>(); }");
    let device_passes = |defines: &str| {
        let ran = project
            .run(&format!("wavekiln lib src/*.cpp -o x.a --arch gfx942 --explain -- {LIGHT} {defines}"));
        Vec::from_iter(ran.passes().into_iter().filter(|pass| pass.starts_with("device")).map(String::from))
    };
    assert_eq!(device_passes("-DSTEPS=2").len(), 3);
    assert_eq!(device_passes("-DSTEPS=2 -DOTHER"), [""; 0]);
    assert_eq!(device_passes("-DSTEPS=5 -DOTHER"), ["device pass src/s2.cpp for gfx942"]);
    project.says("wavekiln inspect x.a", &["_Z4fillILi5EEvPi"]);
}

#[test]
fn an_edit_compiles_only_its_source_and_gives_a_clean_builds_bytes() {
    let project = project_with(8);
    project.write(
        "include/common.hpp",
        "__device__ __attribute__((noinline)) inline int far(int x) { return x * x; }
        template <int N> __global__ void calls(int* p) { *p = far(*p + N); }
        template <int N> __global__ void unlaunched() {}",
    );
    build(&project, "--arch gfx942 -j2");
    for (n, body) in [
        (8, "launch<8>();"),
        (5, "launch<50>();"),
        (2, "calls<1><<<1, 1>>>(nullptr);"),
        (6, "launch<60>(); launch<1>();"),
        (7, "calls<2><<<1, 1>>>(nullptr); launch<1>();"),
        (3, "if (false) unlaunched<3><<<1, 1>>>();"),
        (4, "_Pragma(\"clang fp contract(off)\") launch<4>();"),
    ] {
        project
            .source(&format!("src/s{n}.cpp"), &format!("#include <common.hpp>\nvoid run{n}() {{ {body} }}"));
        let ran = build(&project, "--arch gfx942 -j2");
        assert_eq!(
            ran.passes(),
            [format!("device pass src/s{n}.cpp for gfx942"), format!("host pass src/s{n}.cpp")]
        );
        let rebuilt = project.bytes("out/libx.a");
        project.run("rm -rf empty");
        build(&project, "--arch gfx942 -j2 --cache empty");
        assert!(project.bytes("out/libx.a") == rebuilt, "{body}");
    }
    project.run("mv src/s1.cpp .");
    assert_eq!(build(&project, "--arch gfx942").passes(), [""; 0]);
}

#[test]
fn an_overload_that_an_edit_removes_leaves_no_trace_in_another_source() {
    let project = Project::new();
    project.write(
        "include/step.hpp",
        "struct Cell { int v; }; template <class T> __device__ int step(T t) { return t.v; }
        template <class T> __global__ void each(T* cells, int* out) { *out = step(*cells); }",
    );
    project.source("src/a.cpp", "#include <step.hpp>\n__device__ int step(Cell c) { return -c.v; }");
    project.source(
        "src/b.cpp",
        "#include <step.hpp>\nvoid go(Cell* cells, int* out) { each<<<1, 1>>>(cells, out); }",
    );
    build(&project, "--arch gfx942 -j2");
    project.edit("src/a.cpp", "int step(", "int negated(");
    build(&project, "--arch gfx942 -j2");
    let rebuilt = project.bytes("out/libx.a");
    assert_eq!(build(&project, "--arch gfx942 -j2 --cache empty").ways(), [2, 0, 0]);
    assert!(project.bytes("out/libx.a") == rebuilt);
}

#[test]
fn a_kernel_that_loses_its_last_launch_stays_while_dead_code_has_it() {
    let project = project_with(4);
    project.source(
        "src/s0.cpp",
        "#include <common.hpp>\nvoid run0() { launch<0>(); if (false) fill<3><<<1, 1>>>(nullptr); }",
    );
    build(&project, "--arch gfx942");
    project.source("src/s3.cpp", "#include <common.hpp>\nvoid run3() { launch<30>(); }");
    build(&project, "--arch gfx942");
    let rebuilt = project.bytes("out/libx.a");
    build(&project, "--arch gfx942 --cache empty");
    assert!(project.bytes("out/libx.a") == rebuilt);
    project.plain_library("src/*.cpp", &format!("--offload-arch=gfx942 {LIGHT}"));
    assert_eq!(project.same_kernels("plain.a", "out/libx.a"), 5);
}

#[test]
fn dead_code_that_reorders_another_sources_kernels_does_so_after_an_edit_too() {
    let project = project_with(4);
    let source = |n: usize, body: &str| {
        project
            .source(&format!("src/s{n}.cpp"), &format!("#include <common.hpp>\nvoid run{n}() {{ {body} }}"));
    };
    source(3, "launch<30>(); launch<31>();");
    build(&project, "--arch gfx942");
    for body in ["launch<0>(); if (false) launch<31>();", "launch<0>();"] {
        for (n, body) in [(0, body), (3, &format!("launch<30>(); launch<31>(); // after {body}\n"))] {
            source(n, body);
            build(&project, "--arch gfx942");
            let rebuilt = project.bytes("out/libx.a");
            project.run("rm -rf empty");
            build(&project, "--arch gfx942 --cache empty");
            assert!(project.bytes("out/libx.a") == rebuilt, "{body}");
        }
    }
}

#[test]
fn another_library_takes_the_passes_of_the_sources_that_both_have() {
    let project = project_with(6);
    build(&project, "--arch gfx942");
    let ran = project
        .run(&format!("wavekiln lib src/s[135].cpp -o liby.a --explain --arch gfx942 -- -Ifirst {LIGHT}"));
    assert_eq!(ran.passes(), [""; 0]);
    project.plain_library("src/s[135].cpp", &format!("--offload-arch=gfx942 {LIGHT}"));
    assert_eq!(project.same_kernels("plain.a", "liby.a"), 3);
}

#[test]
fn the_bytes_depend_on_neither_the_folder_nor_the_jobs_nor_the_batches_nor_the_cache() {
    let (first, second) = (project_with(7), project_with(7));
    for project in [&first, &second] {
        project.source("src/file.cpp", "static const char* file() { return __FILE__; } const char* name() { launch<9>(); return file(); }");
        for name in ["a", "b"] {
            project.source(
                &format!("src/{name}.cpp"),
                &format!("#pragma pack(1)\nvoid {name}() {{ launch<3>(); }}"),
            );
        }
    }
    assert_eq!(build(&first, "--arch gfx942,gfx1201 -j1").ways(), [7, 3, 0]);
    for options in ["-j64", "-j4", "-j1 --batch 2", "-j2 --batch 3", "-j2 --memory 100M"] {
        second.run("rm -rf empty");
        build(&second, &format!("--arch gfx1201,gfx942 --cache empty {options}"));
        assert!(first.bytes("out/libx.a") == second.bytes("out/libx.a"), "{options}");
    }

    let moved = format!(
        "mv '{}' moved; cd moved; rm -r out; WAVEKILN_CACHE='{}'",
        first.root.display(),
        first.cache.display()
    );
    let ran = second.run(&format!(
        "{moved} wavekiln lib src/*.cpp -o elsewhere/libx.a --arch gfx942,gfx1201 -- -Ifirst {LIGHT}"
    ));
    assert!(ran.stderr.contains("all from the cache"), "{}", ran.stderr);
    assert!(second.bytes("moved/elsewhere/libx.a") == second.bytes("out/libx.a"));
}

#[test]
fn a_device_library_and_the_environment_are_part_of_the_key() {
    let project = project_with(1);
    project.run("cp -rL \"$ROCM_PATH/amdgcn/bitcode\" bitcode");
    let options = "--arch gfx942 --device-libraries bitcode";
    build(&project, options);
    project.run("touch bitcode/*");
    assert_eq!(build(&project, options).passes().len(), 0);
    project.run("cp bitcode/oclc_unsafe_math_on.bc bitcode/oclc_unsafe_math_off.bc");
    let ran = build(&project, options);
    assert_eq!(ran.passes(), ["device pass src/s0.cpp for gfx942"]);
    assert!(ran.stderr.contains("oclc_unsafe_math_off.bc` changed"), "{}", ran.stderr);
    let ran = project.run(&format!(
        "CPATH=more wavekiln lib src/*.cpp -o out/libx.a --explain {options} -- -Ifirst {LIGHT}"
    ));
    assert_eq!(ran.passes().len(), 2);
}

#[test]
fn a_changed_output_is_restored_and_a_right_one_is_left_alone() {
    let project = project_with(2);
    build(&project, "--arch gfx942");
    let (right, modified) =
        (project.bytes("out/libx.a"), || project.path("out/libx.a").metadata().unwrap().modified().unwrap());
    let before = modified();
    build(&project, "--arch gfx942");
    assert_eq!(modified(), before);
    project.write("out/libx.a", vec![0; right.len()]);
    build(&project, "--arch gfx942");
    assert!(project.bytes("out/libx.a") == right);
}

#[test]
fn the_cache_can_be_measured_pruned_and_emptied() {
    let project = project_with(2);
    build(&project, "--arch gfx942");
    let bytes = || {
        serde_json::from_str::<serde_json::Value>(&project.run("wavekiln cache stats --json").stdout).unwrap()
            ["bytes"]
            .as_u64()
            .unwrap()
    };
    assert!(bytes() > 100 << 10);
    assert!(project.run("wavekiln cache stats").stdout.contains("of 20 GB"));
    project.run("wavekiln cache prune --cache-size 100K");
    assert!((1..=100 << 10).contains(&bytes()));
    project.run("wavekiln cache clean");
    assert_eq!(bytes(), 0);
    assert_eq!(build(&project, "--arch gfx942").passes().len(), 4);
}

#[test]
fn an_interruption_or_a_kill_ends_every_child() {
    for (signal, code) in [(Signal::TERM, Some(130)), (Signal::KILL, None)] {
        let project = Project::new();
        // The compiler never finishes this.
        project.source(
            "slow.cpp",
            "constexpr long spin() { long n = 0; for (;;) n ^= 1; } static_assert(spin());",
        );
        let mut command = project.command(WAVEKILN);
        command
            .args([
                "lib",
                "slow.cpp",
                "--arch",
                "gfx942",
                "-o",
                "x.a",
                "-j2",
                "--",
                "-fconstexpr-steps=4000000000",
            ])
            .args(LIGHT.split(' '));
        let mut child = command.stderr(std::process::Stdio::null()).spawn().unwrap();
        let wait_for = |count| wait_until("the compilers start or end", || project.actions().len() == count);
        wait_for(2);
        kill_process(Pid::from_child(&child), signal).unwrap();
        assert_eq!(child.wait().unwrap().code(), code);
        wait_for(0);

        project.source("slow.cpp", "void run() { launch<1>(); }");
        project.run(&format!("wavekiln lib slow.cpp --arch gfx942 -o x.a -- {LIGHT}"));
        assert_eq!(std::fs::read_dir(project.cache.join("v2/scratch")).unwrap().count(), 0);
    }
}

#[test]
fn make_gets_its_tokens_back() {
    let project = project_with(6);
    project.write(
        "Makefile",
        format!("all:\n\t+wavekiln lib src/*.cpp -o x.a --arch gfx942 --batch 1 -j8 -- {LIGHT}\n"),
    );
    let ran = project.run("make -j3");
    assert!(ran.stderr.contains("6 sources in `x.a`") && !ran.stderr.contains("jobserver"), "{}", ran.stderr);
}
