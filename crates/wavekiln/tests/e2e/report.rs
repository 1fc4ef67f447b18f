//! `wavekiln report`.

use crate::support::{LIGHT, Project};

/// One target's pass of one source takes far longer than any other step.
fn built() -> Project {
    let project = Project::new();
    let slow = "#ifdef __gfx90a__\nconstexpr int slow() { int x = 0; for (int i = 0; i < 900000; ++i) x ^= i; return x; }\nstatic_assert(slow() != -1);\n#endif";
    project.source("<b>slow&.cpp", &format!("{slow}\nvoid slow_one() {{ launch<40>(); }}"));
    project.source("quick.cpp", "void quick() { launch<1>(); launch<2>(); }");
    let build = format!(
        "wavekiln lib *.cpp --arch gfx90a,gfx942 --batch 1 --out '<i>.a' -- {LIGHT} -fconstexpr-steps=99000000"
    );
    project.run(&build);
    project.edit("include/hip.hpp", "x * 31", "x * 37");
    project.run(&build);
    project
}

#[test]
fn the_longest_job_its_target_and_the_reasons_for_misses_are_named() {
    Project::new().fails("wavekiln report", &["no record of a build"]);
    let project = built();
    let report = project.says(
        "wavekiln report --trace trace.json",
        &["made 2 sources in `<i>.a`", "include/hip.hpp` changed", "Peak memory"],
    );
    let section = |heading: &str| report.split("\n\n").find(|section| section.starts_with(heading)).unwrap();
    let path = Vec::from_iter(
        section("Critical path").lines().skip(1).map(|line| line.rsplit("  ").next().unwrap()),
    );
    assert_eq!(
        path,
        ["device pass <b>slow&.cpp for gfx90a", "device link <b>slow&.cpp for gfx90a", "archive <i>.a"]
    );
    assert!(section("Costliest").lines().nth(1).unwrap().ends_with("<b>slow&.cpp"));

    let trace: serde_json::Value = serde_json::from_slice(&project.bytes("trace.json")).unwrap();
    let slices =
        Vec::from_iter(trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["ph"] == "X"));
    let end = |slice: &serde_json::Value| slice["ts"].as_u64().unwrap() + slice["dur"].as_u64().unwrap();
    assert_eq!(slices.len(), 11);
    for (place, slice) in slices.iter().enumerate() {
        assert!(
            slices[..place]
                .iter()
                .all(|it| it["tid"] != slice["tid"] || end(it) <= slice["ts"].as_u64().unwrap())
        );
    }
}

#[test]
fn the_page_draws_and_sorts_in_a_browser() {
    let project = built();
    project.run("wavekiln report --html report.html");
    let page = project.read("report.html");
    assert!(!page.contains("<b>") && !page.contains("<i>") && !page.contains("http"));
    let probe = "<script>
        const sizes = () => Array.from(table.tBodies[0].rows, (row) => row.cells[9].textContent).join(' ');
        const click = () => (table.tHead.rows[0].cells[9].firstChild.click(), sizes());
        const drawn = [...document.querySelectorAll('#timeline rect, #memory path')].filter((it) => it.getBoundingClientRect().width > 0);
        document.body.textContent = `|${click()}|${click()}|${drawn.length}|`;</script>";
    project.write("probe.html", page + probe);
    let sandbox = if rustix::process::geteuid().is_root() { "--no-sandbox" } else { "" };
    let ran = project.run(&format!(
        "chromium --headless {sandbox} --disable-gpu --disable-quic --no-first-run --disable-background-networking \
         --disable-component-update --disable-sync --user-data-dir=browser --dump-dom probe.html"
    ));
    let numbers = |part| {
        Vec::from_iter(
            ran.stdout.split('|').nth(part).unwrap().split(' ').map(|it| it.parse::<u32>().unwrap()),
        )
    };
    let (descending, ascending) = (numbers(1), numbers(2));
    assert!(descending.len() == 6 && ascending.is_sorted() && ascending[0] < ascending[5], "{}", ran.stdout);
    assert!(descending.iter().eq(ascending.iter().rev()));
    assert!(numbers(3)[0] >= 12);
}

/// Every release must read this.
#[test]
fn a_record_of_version_1_is_read() {
    let project = Project::new();
    project.write("record.json", include_str!("stored/record-1.json"));
    project.says(
        "wavekiln report record.json",
        &["Critical path: 9.50 s", "8.25 s  device pass a.cpp for gfx942\n       1.25 s  archive x.a"],
    );
}
