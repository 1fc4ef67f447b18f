//! `wavekiln inspect`, `diff` and `verify`.

use crate::support::{LIGHT, Project, clang};

fn compile(project: &Project, output: &str, flags: &str) {
    project.source(
        "k.cpp",
        "__global__ void stage(int* p) { __shared__ int s[64]; s[p[0]] = N; p[1] = s[p[2]]; }",
    );
    project.run(&format!("mkdir -p out; {} -x hip {LIGHT} {flags} -c k.cpp -o {output}", clang()));
}

#[test]
fn inspect_reads_every_kind_of_file() {
    let project = Project::new();
    compile(&project, "out/k.o", "-DN=1 -fPIC --offload-arch=gfx942 --offload-compress");
    compile(&project, "out/k.bundle", "-DN=1 --offload-arch=gfx942 --offload-device-only");
    compile(
        &project,
        "out/k.hsaco",
        "-DN=1 --offload-arch=gfx942 --offload-device-only --no-gpu-bundle-output",
    );
    project.run(&format!(
        "llvm-ar qcs out/k.a out/k.o; {} -shared out/k.o -o out/k.so; echo text > out/notes",
        clang()
    ));
    let found: Vec<serde_json::Value> =
        serde_json::from_str(&project.run("wavekiln inspect out --json").stdout).unwrap();
    assert_eq!(found.len(), 5);
    for object in found.iter().map(|found| &found["object"]) {
        let kernel = &object["kernels"][0];
        assert_eq!(
            (&object["target"], &kernel["name"], &kernel["lds"]),
            (&"gfx942".into(), &"_Z5stagePi".into(), &256.into())
        );
    }
    let table = project.run("wavekiln inspect out/k.a").stdout;
    assert!(table.contains("VGPRs") && table.contains("out/k.a(k.o)") && table.contains(" 256 "), "{table}");
    project.fails("wavekiln inspect out/notes", &["out/notes"]);
    project.fails("head -c 900 out/k.bundle > short; wavekiln inspect short", &["short"]);
}

#[test]
fn diff_exits_1_on_a_difference_and_2_on_trouble() {
    let project = Project::new();
    compile(&project, "a.o", "-DN=1 --offload-arch=gfx942");
    compile(&project, "b.o", "-DN=2 --offload-arch=gfx942 --offload-arch=gfx90a");
    assert_eq!(
        project
            .fails(
                "wavekiln diff a.o b.o",
                &["gfx942: `_Z5stagePi`: instructions differ", "gfx90a", "2 differences"]
            )
            .code,
        Some(1)
    );
    assert_eq!(project.fails("mkdir empty; wavekiln diff empty empty", &["no AMD GPU code"]).code, Some(2));
}

#[test]
fn verify_names_the_missing_target() {
    let project = Project::new();
    compile(
        &project,
        "out/a.o",
        "-DN=1 --offload-arch=gfx11-generic --offload-arch=gfx90a:xnack+ --offload-arch=gfx90a:xnack-",
    );
    project.run("wavekiln verify out --arch gfx1101,gfx90a");
    compile(&project, "out/b.o", "-DN=1 --offload-arch=gfx1101 --offload-arch=gfx90a:xnack+");
    project.run("wavekiln verify out --arch gfx1101,gfx90a-xnack+");
    let expected = [
        "gfx1201: missing from `out/a.o`",
        "gfx90a: missing from `out/b.o`, which has gfx1101, gfx90a:xnack+",
    ];
    assert_eq!(project.fails("wavekiln verify out --arch gfx1201,gfx90a", &expected).code, Some(1));
}
