//! The promises under edits, kills and other hostile conditions. `TRUST_STEPS` makes the seeded tests longer.

use std::{process::Stdio, time::Duration};

use crate::support::{Project, WAVEKILN, library_command as build, wait_until};

fn steps(usual: usize) -> usize {
    std::env::var("TRUST_STEPS").map_or(usual, |steps| steps.parse().unwrap())
}

#[test]
fn after_any_edits_a_build_equals_a_clean_one() {
    let project =
        Project::with_family("batch = 2\nparameters.steps = [1, 2]\n[library.l]\nsources = ['src/*.cpp']");
    project.run("mkdir early; cp -r \"$ROCM_PATH\"/amdgcn/bitcode .; touch include/value.hpp");
    project.edit("wavekiln.toml", "'-nogpuinc', ", "'-nogpuinc', '-Iearly', ");
    project.edit(
        "include/hip.hpp",
        "#pragma once",
        "#pragma once\n#include <value.hpp>\n#ifndef VALUE\n#define VALUE 31\n#endif",
    );
    project.edit("include/hip.hpp", "x * 31", "x * VALUE + FLAG");
    project.source("src/0.cpp", "void f0() { launch<9>(); }");
    let (mut random, mut flag, mut targets) = (fastrand::Rng::with_seed(7), 0, "gfx942");
    let command = |flag: u32, targets: &str, options: &str| {
        format!("wavekiln build --device-libraries bitcode --arch {targets} {options} -- -DFLAG={flag}")
    };
    for step in 0..steps(24) {
        let (number, slot) = (random.u32(1..4), random.u32(1..4));
        let any_file = |folder: &str| {
            let files =
                project.try_run(&format!("find '{folder}' -type f ! -name '.wavekiln*' | sort")).stdout;
            let files = Vec::from_iter(files.lines());
            files
                .get(step * 7919 % files.len().max(1))
                .map_or("nothing".to_owned(), |file| format!("'{file}'"))
        };
        let value = format!("#define VALUE {number}\n");
        let edit = random.u32(0..13);
        match edit {
            0 => project.source(&format!("src/{slot}.cpp"), &format!("void f{slot}() {{ launch<{slot}{number}>(); }}")),
            1 => drop(project.run(&format!("rm -f src/{slot}.cpp"))),
            2 => drop(project.run(&format!("touch -r include/value.hpp time; echo '{value}' > include/value.hpp; touch -r time include/value.hpp"))),
            3 => project.write("early/value.hpp", format!("#ifdef __HIP_DEVICE_COMPILE__\n{value}#endif")),
            4 => drop(project.run("rm -f early/value.hpp")),
            5 => flag = number,
            6 => targets = ["gfx942", "gfx942,gfx1100", "gfx1100"][number as usize - 1],
            7 => drop(project.run(&format!("sed -i 's/steps = .*/steps = [1, {number}, 1{slot}]/' wavekiln.toml"))),
            8 => drop(project.run(&format!("cp \"$ROCM_PATH\"/amdgcn/bitcode/oclc_finite_only_{}.bc bitcode/oclc_finite_only_off.bc", ["on", "off"][step % 2]))),
            9 => drop(project.run(&format!("rm -f {}", any_file("build")))),
            10 => drop(project.run(&format!("echo >> build/l/libl.a || true; truncate -s -1 {}", any_file(&project.cache.to_string_lossy())))),
            11 => drop(project.run(&format!("rm -f {}", any_file(&project.cache.to_string_lossy())))),
            _ => {
                // Whether this build sees the edit is open. The next must.
                let during = format!("sleep 0.{:02}; echo '{value}' > include/value.hpp", random.u32(..30));
                project.run(&format!("echo '#define VALUE 9{step}' > include/value.hpp; ({during}) & {} || true; wait", command(flag, targets, "")));
            }
        }
        project.run(&command(flag, targets, ""));
        project.run(&format!(
            "rm -rf clean clean.cache/*/{{results,blobs,history}}/*; {}",
            command(flag, targets, "--out clean --cache clean.cache")
        ));
        assert_eq!(project.files("build"), project.files("clean"), "step {step}, after edit {edit}");
    }
}

#[test]
fn kills_at_random_moments_leave_whole_files_no_process_and_no_scratch() {
    let (project, mut random) = (Project::with_sources(4), fastrand::Rng::with_seed(3));
    let started = std::time::Instant::now();
    project.run(&build("--out clean/x.a --cache clean.cache"));
    let length = started.elapsed();
    for _ in 0..steps(12) {
        let mut child = project.command("bash");
        let mut child = child
            .args(["-c", &format!("exec {}", build("--out out/x.a"))])
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        std::thread::sleep(length.mul_f64(random.f64() * 0.7));
        child.kill().unwrap();
        child.wait().unwrap();
        wait_until("its children have ended", || project.actions().is_empty());
        if project.path("out/x.a").exists() {
            assert_eq!(project.bytes("out/x.a"), project.bytes("clean/x.a"));
            project.run("rm out/x.a; wavekiln cache clean");
        }
    }
    project.run(&build("--out out/x.a"));
    assert_eq!(project.files("out"), project.files("clean"));
    assert_eq!(project.run(&format!("find '{}'/*/scratch -mindepth 1", project.cache.display())).stdout, "");
}

#[test]
fn eight_builds_share_a_cache_that_is_being_pruned() {
    let project = Project::with_sources(5);
    project.run(&build("--out clean/x.a --cache clean.cache"));
    project.run(&format!(
        "for n in 1 2 3 4 5 6 7 8; do (sleep 0.$n; {}) & pids+=($!); done
         (until [[ -e done ]]; do wavekiln cache clean; sleep 0.05; done) &
         status=0; for pid in ${{pids[@]}}; do wait $pid || status=1; done; touch done; wait; exit $status",
        build("--out $n/x.a --batch $((n % 2 * 4 + 1)) --cache-size 1K")
    ));
    for n in 1..=8 {
        assert_eq!(project.same_kernels("clean/x.a", &format!("{n}/x.a")), 5);
    }
}

#[test]
fn a_cache_on_another_file_system_works_and_a_failed_write_is_named() {
    let project = Project::with_sources(2);
    let memory = tempfile::tempdir_in("/dev/shm").unwrap();
    project.run(&build("--out a/x.a"));
    project.run(&build(&format!("--out b/x.a --cache {}", memory.path().display())));
    assert_eq!(project.files("a"), project.files("b"));
    // Not even root can write below a file.
    project.fails(
        &build("--out c/x.a --cache src/0.cpp"),
        &["cannot use the cache", "src/0.cpp", "WAVEKILN_CACHE"],
    );
    project.fails(
        &format!("trap '' XFSZ; ulimit -f 2; {}", build("--out d/x.a --cache small")),
        &["File too large"],
    );
    project.run(&build("--out d/x.a --cache small"));
    assert_eq!(project.files("a"), project.files("d"));
}

#[test]
fn a_read_only_cache_is_read_and_what_a_killed_write_left_is_removed() {
    let project = Project::with_sources(2);
    project.run(&build("--out a/x.a --batch 1"));
    project.source("src/2.cpp", "void f2() { launch<2>(); }");
    // Root has to give up its right to write anywhere.
    let as_user =
        if rustix::process::geteuid().is_root() { "setpriv --bounding-set -dac_override" } else { "" };
    let ran = project.run(&format!(
        "mkdir tmp; chmod -R a-w \"$WAVEKILN_CACHE\"; trap 'chmod -R u+w \"$WAVEKILN_CACHE\"' EXIT; TMPDIR=$PWD/tmp {as_user} {}",
        build("--out b/x.a --batch 1 --explain")
    ));
    assert!(ran.stderr.contains("cannot be written") && ran.passes().len() == 2, "{}", ran.stderr);
    project.run("rmdir tmp");

    // The limit's signal ends the build in the middle of its only large write.
    project.source("src/3.cpp", "char large[1 << 20] = {1};");
    project.run(&build("--out a/x.a --batch 1"));
    let killed = project.try_run(&format!(
        "ulimit -c 0 -f 500; env --default-signal=XFSZ {}",
        build("--out b/x.a --batch 1")
    ));
    assert!(killed.code != Some(0) && project.run("ls -A b").stdout.contains(".wavekiln-"));
    assert_eq!(project.same_kernels("b/x.a", "b/x.a"), 3);
    project.run(&build("--out b/x.a --batch 1"));
    assert_eq!(project.files("a"), project.files("b"));
}

#[test]
fn a_compiler_that_crashes_or_hangs_is_named_and_ended() {
    let project = Project::with_sources(2);
    project.source("src/1.cpp", "#pragma clang __debug crash");
    project.fails(&build("--out x.a"), &["pass src/1.cpp", "failed (signal"]);
    project.run("mkfifo include/never.hpp");
    project.source("src/1.cpp", "#include \"never.hpp\"");
    project.fails(
        &build("--out x.a --time-limit 3"),
        &["src/1.cpp for gfx942 was stopped after 3 s", "--time-limit"],
    );
    assert!(project.actions().is_empty() && !project.path("x.a").exists());
}

#[test]
fn paths_with_spaces_quotes_and_other_letters_stay_text() {
    let project = Project::with_family(
        "parameters.steps = [1, 2]\noutputs = ['library']\n[library.l]\nsources = ['*/*.cpp']\nshared = true",
    );
    let folder = "it's \"a\" $pfad; #ü";
    (0..2).for_each(|n| {
        project.source(&format!("{folder}/{n} `é'.cpp"), &format!("void f{n}() {{ launch<{n}>(); }}"))
    });
    let mut command = project.command(WAVEKILN);
    let output = command
        .args(["build", "--out", &format!("{folder}/out"), "--cache", &format!("{folder}/cache")])
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    project.says("wavekiln inspect */out/l/libl.so */out/k/libk.a", &["gfx942: 4 kernels"]);
    std::thread::sleep(Duration::from_millis(200));
    project.edit("include/hip.hpp", "x * 31", "x * 37");
    assert!(!String::from_utf8_lossy(&command.output().unwrap().stderr).contains("all from the cache"));
}

#[test]
fn a_compiler_that_finds_the_disk_full_is_not_tried_in_other_ways() {
    let project = Project::with_sources(3);
    project.edit("include/hip.hpp", "#pragma once", "#pragma once\n#error No space left on device");
    let ran = project.try_run(&build("--out x.a --explain"));
    assert!(
        ran.stderr.contains("hint: make room") && !ran.stderr.contains("pass src/0.cpp:"),
        "{}",
        ran.stderr
    );
}
