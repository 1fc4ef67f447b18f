//! What goes wrong for the users of other tools, where no other file of tests has the case.

use std::process::{Child, Stdio};

use engine::record::Record;
use rustix::process::{Signal, kill_process};

use crate::support::{LIGHT, Project, clang, library_command as build, wait_until};

fn record(project: &Project) -> Record {
    serde_json::from_str(&project.run("wavekiln report --json").stdout).unwrap()
}

/// Starts a build whose device pass of `src/0.cpp` waits, and returns once it has begun. No later pass will wait.
fn start_stuck(project: &Project, options: &str) -> Child {
    project.source(
        "src/0.cpp",
        "#ifdef __HIP_DEVICE_COMPILE__\n#include \"gate.hpp\"\n#endif\nvoid f0() { launch<0>(); }",
    );
    project.run("mkfifo include/gate.hpp");
    let mut command = project.command("bash");
    let command = command.args(["-c", &format!("exec {} 2>log", build(options))]).stdout(Stdio::null());
    let child = command.spawn().unwrap();
    let is_waiting = |pid: &_| {
        std::fs::read_to_string(format!("/proc/{pid}/wchan")).is_ok_and(|place| place == "wait_for_partner")
    };
    wait_until("a compiler opens the header", || project.actions().iter().any(is_waiting));
    project.run("rm include/gate.hpp; touch include/gate.hpp");
    child
}

#[test]
fn twenty_large_jobs_stay_within_the_memory_budget() {
    let project = Project::new();
    project.run(
        "echo '/*' > include/large.hpp; truncate -s 250M include/large.hpp; echo '*/' >> include/large.hpp",
    );
    for n in 0..20 {
        let large = "#ifdef __HIP_DEVICE_COMPILE__\n#include \"large.hpp\"\n#endif";
        project.source(&format!("src/{n}.cpp"), &format!("{large}\nvoid f{n}() {{ launch<1>(); }}"));
    }
    project.run(&build("--out x.a -j20 --memory 1G"));
    let record = record(&project);
    let large = Vec::from_iter(record.jobs_run().filter(|step| step.usage.memory > 250 << 20));
    let at_once = large.iter().map(|step| {
        let running = large
            .iter()
            .filter(|other| (other.start..other.start + other.usage.seconds).contains(&(step.start + 0.01)));
        running.map(|other| other.usage.memory).sum::<u64>()
    });
    let most = at_once.max().unwrap();
    assert!(large.len() >= 20 && (500 << 20..=1 << 30).contains(&most), "{} jobs, {most} bytes", large.len());
}

#[test]
fn a_compiler_that_the_kernel_kills_runs_again_alone() {
    let project = Project::with_sources(1);
    let mut child = start_stuck(&project, "--out x.a -j1 --explain");
    project.actions().into_iter().for_each(|pid| kill_process(pid, Signal::KILL).unwrap());
    assert!(child.wait().unwrap().success());
    assert!(project.read("log").contains("killed for lack of memory"));
    assert_eq!(project.same_kernels("x.a", "x.a"), 1);
}

#[test]
fn after_a_kill_two_builds_share_only_the_rest() {
    let project = Project::with_sources(4);
    let mut child = start_stuck(&project, "--out x.a --batch 1 -j8");
    wait_until("the other sources are built", || project.read("log").matches("] built").count() == 3);
    child.kill().unwrap();
    child.wait().unwrap();
    let [first, second] = ["a", "b"].map(|out| build(&format!("--out {out}/x.a --batch 1 --explain")));
    let ran = project.run(&format!("{first} & {second}; wait $!"));
    let mut passes = ran.passes();
    // The host pass may or may not have ended before the kill.
    passes.retain(|pass| *pass != "host pass src/0.cpp");
    assert_eq!((passes, ran.steps("archive")), (vec!["device pass src/0.cpp for gfx942"], 1));
    assert_eq!(project.files("a"), project.files("b"));
}

#[test]
fn two_builds_of_one_library_compile_each_pass_once() {
    let project = Project::with_sources(6);
    let [first, second] = ["a", "b"].map(|out| build(&format!("--out {out}/x.a -j2 --explain")));
    let ran = project.run(&format!("{first} & {second}; wait $!"));
    assert_eq!(ran.passes().len(), 12, "{}", ran.stderr);
    assert_eq!(project.files("a"), project.files("b"));
}

#[test]
fn with_a_history_the_longest_job_starts_first() {
    let project = Project::with_sources(3);
    let slow = "constexpr int slow() { int x = 0; for (int i = 0; i < 600000; ++i) x ^= i; return x; } static_assert(slow() != -1);";
    project.source("src/2.cpp", slow);
    let command = build("--out x.a --batch 1 -j1") + " -fconstexpr-steps=99000000";
    let first_job = || {
        project.run(&command);
        record(&project).jobs_run().find(|step| step.label.contains(" pass ")).unwrap().label.clone()
    };
    assert!(first_job().contains("src/0.cpp"));
    project.edit("include/hip.hpp", "x * 31", "x * 37");
    assert!(first_job().contains("src/2.cpp"));
}

#[test]
fn more_than_two_gigabytes_of_gpu_code_are_refused_before_the_link() {
    let project = Project::new();
    for (n, megabytes) in [300, 300, 300, 350, 300, 300, 300].into_iter().enumerate() {
        project.source(
            &format!("src/{n}.cpp"),
            &format!("__device__ char table{n}[{megabytes} << 20] = {{1}};"),
        );
    }
    let advice = [
        "`x.so` cannot be linked",
        "The largest are:\n    350 MB  3.cpp.o",
        "--offload-compress",
        "--split-by-arch",
    ];
    assert_eq!(project.fails(&build("--out x.so -j2 --explain"), &advice).steps("link"), 0);
}

#[test]
fn eight_thousand_objects_link_and_a_failed_link_loses_none() {
    let project = Project::new();
    let folder = format!("{}/it's \"here\"", "long".repeat(60));
    (0..8000)
        .for_each(|n| project.write(&format!("{folder}/k {n}.cpp"), format!("int f{n}() {{ return {n}; }}")));
    project.run("find long* -type f > list");
    let command = format!("wavekiln lib @list --arch gfx942 --batch 1000 --out x.so --explain -- {LIGHT}");
    project.fails(&format!("{command} -lmissing"), &["unable to find library -lmissing"]);
    assert_eq!(project.run(&command).passes(), [""; 0]);
    assert_eq!(project.run("llvm-nm -D x.so | grep -c ' T _Z'").stdout, "8000\n");
}

#[test]
fn a_touched_compiler_is_a_hit_and_a_changed_one_a_miss() {
    let project = Project::with_sources(1);
    project.run(
        "real=$(realpath \"$ROCM_PATH/llvm/bin/clang++\"); mkdir -p llvm/bin; ln -s \"${real%/*}\"/* llvm/bin
         ln -s \"${real%/bin/*}/lib\" llvm; rm llvm/bin/clang++; cp \"$real\" llvm/bin/clang++",
    );
    let command = build("--out x.a --explain --compiler llvm/bin/clang++");
    project.run(&command);
    project.says(&format!("touch llvm/bin/clang++; {command}"), &["all from the cache"]);
    let ran = project.run(&format!("echo >> llvm/bin/clang++; {command}"));
    assert!(ran.passes().len() == 2 && ran.stderr.contains("llvm/bin/clang++` changed"), "{}", ran.stderr);
}

#[test]
fn joined_bundles_are_read_by_their_sizes_and_a_cut_one_is_an_error() {
    let project = Project::new();
    for (n, flag) in [(1, ""), (2, "--offload-compress"), (3, "")] {
        let magic =
            format!("__device__ char magic{n}[] = \"__CLANG_OFFLOAD_BUNDLE__\\1\\0\\0\\0CCOB\\2\\0\\1\";");
        project.source("k.cpp", &format!("{magic} void f{n}() {{ launch<{n}>(); }}"));
        project
            .run(&format!("{} -x hip --offload-arch=gfx942 {LIGHT} {flag} -fPIC -c k.cpp -o {n}.o", clang()));
    }
    project.says(&format!("{} -shared ?.o -o k.so; wavekiln inspect k.so", clang()), &["gfx942: 3 kernels"]);
    project.says(
        "llvm-objcopy --dump-section .hip_fatbin=joined k.so; wavekiln inspect joined",
        &["gfx942: 3 kernels"],
    );
    for length in [30, 5000, project.bytes("joined").len() - 900] {
        project.fails(
            &format!("head -c {length} joined > cut; wavekiln inspect cut"),
            &["`cut`", "shorter than its header"],
        );
    }
}

#[test]
fn every_spelling_of_a_target_list_is_one_list() {
    let project = Project::with_sources(1);
    let command = |list: &str| format!("wavekiln lib src/0.cpp --out x.a --arch {list} -- {LIGHT}");
    project.run(&command("gfx942,gfx90a:xnack-"));
    for list in ["'gfx90a-xnack-;gfx942'", "'GFX942 gfx90a:xnack- gfx942'", "'\"gfx942; gfx90a:xnack-\"'"] {
        project.says(&command(list), &["all from the cache"]);
    }
    project.fails(&command("gfx94x"), &["gfx94x", "gfx942"]);
    project.fails(&command("' ; '"), &["gfx942"]);
}
