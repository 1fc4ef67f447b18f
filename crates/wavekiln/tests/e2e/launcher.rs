//! `wavekiln cc`.

use crate::support::{LIGHT, Project, Ran, clang};

fn project() -> Project {
    let project = Project::new();
    project.write("include/device.hpp", "constexpr int width = 3;");
    project.source("k.cpp", "#ifdef __HIP_DEVICE_COMPILE__\n#include \"device.hpp\"\n#endif\n#warning careful\nvoid run() { launch<3>(); }");
    project
}

fn cc(project: &Project, arguments: &str) -> Ran {
    project.run(&format!("wavekiln cc --explain {} -x hip {LIGHT} {arguments}", clang()))
}

#[test]
fn a_hit_gives_the_object_the_warnings_and_a_whole_depfile() {
    let project = project();
    let arguments = "--offload-arch=gfx942 -MD -MP -MF k.d -c k.cpp -o k.o";
    project.run(&format!("{} -x hip {LIGHT} --offload-arch=gfx942 -c k.cpp -o plain.o", clang()));
    assert_eq!(cc(&project, arguments).passes().len(), 2);
    let first = project.bytes("k.o");
    project.run("rm k.d; touch -d 2001-01-01 k.o");
    let hit = cc(&project, arguments);
    assert_eq!(
        (hit.passes().len(), hit.stderr.matches("k.cpp:5:2: warning: careful").count()),
        (0, 2),
        "{}",
        hit.stderr
    );
    assert!(project.bytes("k.o") == first && project.same_kernels("plain.o", "k.o") == 1);
    project.run("test k.o -nt k.cpp");
    assert_eq!(
        project.read("k.d"),
        "k.o: k.cpp \\\n  include/hip.hpp \\\n  include/device.hpp\ninclude/hip.hpp:\ninclude/device.hpp:\n"
    );
    assert_eq!(
        cc(&project, &format!("--offload-arch=gfx1201 {arguments}")).passes(),
        ["device pass k.o for gfx1201"]
    );
    project.run("wavekiln verify k.o --arch gfx942,gfx1201");
}

#[test]
fn a_define_counts_if_only_a_pragma_sees_it() {
    let project = Project::new();
    project.source("k.cpp", "#define FACTOR (BASE * 2)\n__global__ void sum(int* p) {\n#pragma unroll FACTOR\nfor (int i = 0; i < *p; ++i) p[1] ^= p[i * i];\n}");
    let compile = |defines: &str| {
        cc(&project, &format!("--offload-arch=gfx942 {defines} -c k.cpp -o k.o")).passes().len()
    };
    assert_eq!([compile("-DBASE=1"), compile("-DBASE=1 -DUNUSED"), compile("-DBASE=4")], [2, 0, 2]);
    project.run(&format!("{} -x hip {LIGHT} --offload-arch=gfx942 -DBASE=4 -c k.cpp -o plain.o", clang()));
    assert_eq!(project.same_kernels("plain.o", "k.o"), 1);
}

#[test]
fn parallel_compiles_of_one_source_keep_their_own_defines() {
    let project = Project::new();
    project.source("k.cpp", "void run() { launch<N>(); }");
    project.run(&format!(
        "seq 16 | xargs -P16 -I@ wavekiln cc {} -x hip {LIGHT} --offload-arch=gfx942 -DN=@ -c k.cpp -o @.o",
        clang()
    ));
    for n in 1..=16 {
        assert!(
            project.run(&format!("wavekiln inspect {n}.o")).stdout.contains(&format!("_Z4fillILi{n}EEvPi"))
        );
    }
}

#[test]
fn saved_temporaries_are_cached_too() {
    let project = project();
    for (mode, folder) in [("--save-temps", "."), ("--save-temps=obj", "obj")] {
        let arguments = format!("--offload-arch=gfx942 {mode} -c k.cpp -o obj/k.o");
        let list = || {
            project
                .run(&format!("cd {folder}; ls k-* k.cpp-*; cat k-*gfx942.s | grep -v cuid; rm k-* k.cpp-*"))
                .stdout
        };
        project.run(&format!("mkdir -p obj; {} -x hip {LIGHT} {arguments}; mv obj/k.o plain.o", clang()));
        let plain = list();
        cc(&project, &arguments);
        assert_eq!(list(), plain);
        assert_eq!(cc(&project, &arguments).steps("step"), 0);
        assert_eq!((list(), project.same_kernels("plain.o", "obj/k.o")), (plain, 1));
    }
}

#[test]
fn other_commands_run_unchanged_and_failures_keep_their_status() {
    let project = project();
    assert_eq!(cc(&project, "--offload-arch=gfx942 -fgpu-rdc -c k.cpp -o rdc.o").passes().len(), 0);
    assert!(project.path("rdc.o").exists());
    assert!(cc(&project, "--offload-arch=gfx942 --offload-host-only -E k.cpp").stdout.contains("void run()"));
    cc(&project, "--offload-arch=gfx942 -c k.cpp -o /dev/null");
    project.run("test -c /dev/null");
    project.write("main.cpp", "int main() { return 7; }");
    assert_eq!(
        project.try_run("wavekiln cc g++ -c main.cpp; wavekiln cc g++ main.o -o main; ./main").code,
        Some(7)
    );
    assert_eq!(
        project.run(&format!("wavekiln cc --explain {} -c main.cpp", clang())).passes(),
        ["host pass main.o"]
    );

    project.source("bad.cpp", "int broken = nothing;");
    let compile = |arguments: &str| {
        format!("wavekiln cc {} -x hip {LIGHT} --offload-arch=gfx942 -c {arguments}", clang())
    };
    project.fails(&compile("bad.cpp"), &["bad.cpp:2:14: error: use of undeclared identifier"]);
    project.fails(&compile("k.cpp -fno-such-flag"), &["unknown argument"]);
    project.fails("wavekiln cc no-such-compiler -c k.cpp", &["cannot run `no-such-compiler`"]);
}

#[test]
fn a_wrapper_such_as_hipcc_and_a_response_file_are_seen_through() {
    let project = project();
    project.write(
        "hipcc",
        format!("#!/bin/sh\nexec {} -x hip {LIGHT} $HIPCC_COMPILE_FLAGS_APPEND \"$@\"\n", clang()),
    );
    project.run("chmod +x hipcc; echo --offload-arch=gfx942 -c k.cpp > arguments");
    let compile = |prefix: &str| {
        project.run(&format!("{prefix} wavekiln cc --explain ./hipcc @arguments")).passes().len()
    };
    assert_eq!([compile(""), compile(""), compile("HIPCC_COMPILE_FLAGS_APPEND=-O1")], [2, 0, 2]);
    project.run("echo --offload-arch=gfx90a >> arguments");
    assert_eq!(compile(""), 1);
}

#[test]
fn under_cmake_and_ninja_a_device_only_header_is_a_dependency() {
    let project = project();
    project.write(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.21)\nproject(p CXX)\nadd_library(k k.cpp)\ntarget_include_directories(k PRIVATE include)
        target_compile_options(k PRIVATE -xhip -nogpuinc --offload-arch=gfx942 --rocm-path=$ENV{ROCM_PATH})",
    );
    project.run("CXX=$ROCM_PATH/llvm/bin/clang++ cmake -G Ninja -B build '-DCMAKE_CXX_COMPILER_LAUNCHER=wavekiln;cc'; ninja -C build");
    assert!(project.run("ninja -C build").stdout.contains("no work to do"));
    project.write("include/device.hpp", "constexpr int width = 4;");
    let rebuilt = project.run("WAVEKILN_EXPLAIN=1 ninja -C build").stdout;
    assert!(rebuilt.contains("explain: device pass") && !rebuilt.contains("explain: host pass"), "{rebuilt}");
    assert!(project.run("ninja -C build").stdout.contains("no work to do"));
}
