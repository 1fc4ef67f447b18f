//! Memory and scratch space follow the number of jobs, not the size of the library.

use std::{fs, path::Path, time::Duration};

use super::{HALF, PURE_HALF, build};
use crate::support::Project;

/// The largest value that `measure` gives for a build's process while it runs.
fn peak(project: &Project, options: &str, measure: impl Fn(u32) -> usize) -> usize {
    let line = format!("exec {} --verbose=0", build("out", options));
    let mut child = project.command("bash").args(["-c", &line]).spawn().unwrap();
    let mut peak = 0;
    while child.try_wait().unwrap().is_none() {
        peak = peak.max(measure(child.id()));
        std::thread::sleep(Duration::from_millis(5));
    }
    assert!(child.wait().unwrap().success());
    peak
}

fn megabytes(pid: u32) -> usize {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let peak =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse().ok());
    peak.unwrap_or(0) / 1024
}

fn files_in(folder: &Path) -> usize {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .map(
            |entry| {
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) { files_in(&entry.path()) } else { 1 }
            },
        )
        .sum()
}

#[test]
fn a_hundred_logic_files_take_little_more_memory_than_ten() {
    let project = Project::with_logic(1, &[PURE_HALF]);
    let logic = project.read(&format!("logic/{PURE_HALF}"));
    // Parsed, each table takes over a megabyte.
    let rows: String = (0..3000).map(|size| format!("{size}, 1, 1, 1]\n    - [0, 1.0]\n  - - [")).collect();
    let logic = logic.replacen("\n- - - [", &format!("\n- - - [{rows}"), 1);
    assert!(logic.contains(&rows));
    let peaks = [10, 100].map(|count| {
        for units in 1..count {
            let gpu = format!("- {{Architecture: gfx1100, CUCount: {units}}}");
            project.write(&format!("logic/navi31_{units}.yaml"), logic.replace("- gfx1100", &gpu));
        }
        peak(&project, "", megabytes)
    });
    assert_eq!(project.library_files("out").len(), 202);
    assert!(peaks[0] > 0 && peaks[1] < peaks[0] + 25, "{peaks:?} MB");
}

#[test]
fn scratch_files_do_not_grow_with_the_kernels() {
    let project = Project::with_logic(100, &[HALF]);
    let scratch = project.cache.join("v2/scratch");
    let most = peak(&project, "-j1", |_| files_in(&scratch));
    project.says("wavekiln inspect out", &["100 kernels"]);
    assert!((1..40).contains(&most), "{most} scratch files");
    assert_eq!(files_in(&scratch), 0);
}

#[test]
fn a_build_that_cannot_write_says_so_and_leaves_no_bad_entry() {
    let project = Project::with_logic(4, &[HALF]);
    project.run(&build("out", "--generate-manifest-and-exit"));
    // A limit on the size of files does to a write what a full disk does, and needs no privileges.
    project.fails(&format!("trap '' XFSZ; ulimit -f 64; {}", build("out", "")), &["File too large"]);
    assert!(project.library_files("out").is_empty());

    project.run(&build("out", ""));
    project.run(&build("clean", "--cache clean-cache"));
    assert_eq!(project.library_files("out"), project.library_files("clean"));
}
