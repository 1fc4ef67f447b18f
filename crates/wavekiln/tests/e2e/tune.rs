//! `wavekiln tune` on the stand-in runtime. The programs make their timings up, so that the ranking is known.

use std::process::Stdio;

use crate::support::{Project, WAVEKILN, standin, wait_until};

/// Variant 1 is best for small sizes and 2 for large ones. The others would win, if their faults did not count.
const MAIN: &str = r#"#include <cstdio>
#include <cstdlib>
#include <unistd.h>
int main(int, char** argv) {
    const long n = std::atol(argv[1] + sizeof "-n");
    {{ name }}<<<1, 64>>>(nullptr);
    if ({{ steps }} == 3) std::abort();
    if ({{ steps }} == 4) return std::puts("{\"latency_ms\": 0.001, \"verification\": \"FAIL\"}"), 1;
    if ({{ steps }} == 5) return std::puts("=error: no such size"), 3;
    if ({{ steps }} == 6) sleep(1000);
    std::printf("noise\n{\"latency_ms\": %d}\n", (n < 1000) == ({{ steps }} == 1) ? 1 : 2);
    return 0;
}
"#;

fn project(steps: &str) -> Project {
    let project = Project::with_family(&format!(
        "main = 'main.hip'\nproblems = 'sizes.csv'\noutputs = ['library', 'code-objects']\nparameters.steps = {steps}"
    ));
    project.edit("include/hip.hpp", "extern \"C\" int printf(const char*, ...);", "");
    project.write("main.hip", MAIN);
    project.write("sizes.csv", "\u{feff}N\r\n10\r\n100000\r\n");
    project
}

fn tune(options: &str) -> String {
    format!("LD_LIBRARY_PATH='{}' wavekiln tune {options}", standin().display())
}

#[test]
fn faults_are_recorded_as_such_and_the_winners_are_chosen_by_size() {
    let project = project("[1, 2, 3, 4, 5]");
    project.fails("wavekiln build --tuned", &["run `wavekiln tune` first"]);
    project.says(
        &tune(""),
        &[
            "Stand-in gfx942, n=10: k_1, 1 ms",
            "n=100000: k_2, 1 ms",
            "10 new runs; in all 4 passed, 2 failed-check, 2 failed, 2 crashed",
        ],
    );
    let table = project.read("k.tuning.csv");
    for row in [
        "n=10,1,k_1,passed,1,\n",
        "n=10,2,k_2,passed,2,\n",
        "n=10,,k_4,failed-check,",
        "n=10,,k_5,failed,,'=error: no such size",
        "n=10,,k_3,crashed,",
    ] {
        assert!(table.contains(row), "{table}");
    }
    project.says(&tune(""), &["0 new runs"]);
    project.says(&tune("--retry"), &["6 new runs"]);
    project.edit("main.hip", "{{ steps }} == 3", "{{ steps }} == 9");
    project.says(&tune("--only k_3"), &["2 new runs; in all 2 passed;"]);
    assert_eq!(project.read("k.tuning.csv").lines().count(), 11);
}

#[test]
fn a_tuned_build_keeps_the_winners_and_chooses_by_size() {
    let project = project("[1, 2, 4]");
    project.run("wavekiln build --arch gfx942,gfx90a");
    project.run(&tune(""));
    project.says("wavekiln build --tuned --arch gfx942,gfx90a", &["`k` has no winner on gfx90a"]);
    assert_eq!(
        project.run("cd build/k; echo gfx9*/*").stdout.replace(".hsaco", ""),
        "gfx90a/k_1 gfx90a/k_2 gfx90a/k_4 gfx942/k_1 gfx942/k_2\n"
    );
    project.write("use.c", "#include <stdio.h>\n#include \"k.h\"\nint main(void) { for (int n = 3; n < 4000000; n *= 100) puts(k_choose(n) ? k_choose(n)->name : k_error()); }");
    project.link_c("use.c", "k");
    assert_eq!(project.run_on_standin("./use").0.stdout, "k_1\nk_1\nk_2\nk_2\n");
    assert!(
        project
            .run_on_standin("STANDIN_ARCH=gfx90a ./use")
            .0
            .stdout
            .starts_with("k: it was not tuned on gfx90a")
    );

    project.says(&tune(""), &["0 new runs"]);
    project
        .says(&tune("--programs build/k/bin --problems sizes.csv --results any.json"), &["n=10: k_1, 1 ms"]);
    project.fails(
        &tune("--programs build/k/bin --problems sizes.csv --results sizes.json"),
        &["would replace `sizes.csv`"],
    );
    project.fails(&format!("STANDIN_ARCH=gfx1100 {}", tune("")), &["no program has code for gfx1100"]);
    project.write("k.tuning.json", "{\"version\": 1, \"runs\": [");
    project.fails(&tune(""), &["`k.tuning.json` holds no tuning results"]);
    assert!(project.read("k.tuning.json").ends_with('['));
}

#[test]
fn a_killed_tuning_resumes_and_a_slow_run_is_stopped() {
    let project = project("[1, 6]");
    let mut tuner = project.command(WAVEKILN);
    let mut tuner =
        tuner.arg("tune").env("LD_LIBRARY_PATH", standin()).stderr(Stdio::null()).spawn().unwrap();
    wait_until("a result is saved", || project.path("k.tuning.json").exists());
    project.fails(&tune(""), &["another `wavekiln tune`"]);
    tuner.kill().unwrap();
    tuner.wait().unwrap();
    let printed =
        project.says(&tune("--time-limit 2"), &["k_6 with n=10: timed-out", "in all 2 passed, 2 timed-out"]);
    assert!(!printed.contains("k_1 with n=10:"), "{printed}");
}

/// Every release must read this.
#[test]
fn results_of_version_1_are_read() {
    let project = project("[1, 2]");
    project.write("k.tuning.json", include_str!("stored/tuning-1.json"));
    assert_eq!(project.run("wavekiln build --tuned --list").stdout, "k_2|steps=2|gfx942\n");
}
