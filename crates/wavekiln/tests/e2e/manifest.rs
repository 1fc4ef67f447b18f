//! `wavekiln build` and `init`, and the examples.

use crate::support::{Project, REPOSITORY, clang};

const HEAD: &str = "arch = ['gfx942']\nflags = ['-nogpuinc', '-Iinclude']\n";
const KERNEL: &str = "#include \"hip.hpp\"\nstatic __device__ int step(int x) { return mix<{{ steps }}>(x); }
extern \"C\" __global__ void {{ name }}(int* p) { *p = step(*p); }\n";

impl Project {
    /// A family `k` of light kernels, with `rest` after its template.
    pub fn with_family(rest: &str) -> Self {
        let project = Self::new();
        project.write("wavekiln.toml", format!("{HEAD}[family.k]\ntemplate = 'k.hip'\n{rest}\n"));
        project.write("k.hip", KERNEL);
        project
    }

    fn with_example(name: &str) -> Self {
        let project = Self::new();
        project.run(&format!("find '{REPOSITORY}/examples/{name}' -maxdepth 1 -type f -exec cp {{}} . ';'"));
        project
    }

    /// Compiles a C program against a family's library, with the system's C compiler.
    pub fn link_c(&self, source: &str, family: &str) {
        self.run(&format!(
            "cc -std=c99 -Wall -Werror {source} -Ibuild/{family} -isystem \"$ROCM_PATH/include\" -Lbuild/{family} \
             -L'{}' -l{family} -lamdhip64 -Wl,-rpath,'$ORIGIN/build/{family}' -o use",
            crate::support::standin().display()
        ));
    }
}

#[test]
fn the_starter_builds_and_a_c_program_launches_from_its_library() {
    let project = Project::new();
    project.run("wavekiln init");
    project.fails("wavekiln init", &["wavekiln.toml` exists"]);
    let ran = project.run("wavekiln build --explain");
    assert!(ran.stderr.contains("14 variants of saxpy"), "{}", ran.stderr);
    assert!(!ran.stderr.contains("compiled alone, because it"), "{}", ran.stderr);
    project.run("wavekiln verify build/saxpy/libsaxpy.a --arch gfx942,gfx1201");
    project.link_c("use.c", "saxpy");
    for (gpu, available) in [("gfx942", 11), ("gfx1201", 14)] {
        let (ran, launches) = project.run_on_standin(&format!("STANDIN_ARCH={gpu} ./use"));
        assert_eq!((ran.code, ran.stdout.lines().count()), (Some(0), available), "{}", ran.stderr);
        assert!(launches.starts_with(
            "saxpy_256_4 grid=1024,1,1 block=256,1,1 lds=0 args=0:0000100000000000,8:00000040,"
        ));
    }
    let (ran, _) = project.run_on_standin("STANDIN_ARCH=gfx90a ./use");
    assert!(
        ran.stderr.contains("`saxpy_256_4` has no code for this GPU, gfx90a")
            && ran.stderr.contains("gfx1201 gfx942")
    );

    let plain =
        "-O3 --offload-arch=gfx942 --offload-device-only -c build/saxpy/sources/saxpy_512_4.hip -o plain.o";
    project.run(&format!(
        "{} {plain}; wavekiln build --only saxpy_512_4 --arch gfx942 --out one --batch 1",
        clang()
    ));
    assert_eq!(project.same_kernels("plain.o", "one/saxpy/libsaxpy.a"), 1);
    let differences = project.try_run("wavekiln diff plain.o build/saxpy/libsaxpy.a").stdout;
    assert!(
        !differences.lines().any(|line| line.contains("gfx942") && line.contains("saxpy_512_4")),
        "{differences}"
    );
}

#[test]
fn the_opencl_example_keeps_its_limits_and_loads_each_target_lazily() {
    let project = Project::with_example("histogram");
    project.says(
        "wavekiln build --explain",
        &[
            "histogram for gfx90a: copies=8: removed, because `copies <= 256 // wave_size` is false",
            "histogram_1024_bins_8_copies for gfx1100: rejected, because it has 32768 bytes of LDS and the limit is 16384",
            "5 variants of histogram (1 more past its limits)",
        ],
    );
    assert_eq!(project.run("cd build/histogram; ls gfx90a | wc -l; ls gfx1100 | wc -l").stdout, "4\n5\n");
    assert_eq!(project.same_kernels("build/histogram/gfx1100", "build/histogram/histogram_gfx1100.hipfb"), 5);
    assert!(project.bytes("build/histogram/histogram_gfx90a.hipfb").starts_with(b"CCOB"));

    project.write(
        "use.c",
        r#"#include <stdio.h>
        #include "histogram.h"
        int main(int argc, char** argv) {
            uint64_t zero = 0;
            void* arguments[] = {&zero, &zero, &zero};
            if (argc > 1) histogram_set_code_folder(argv[1]);
            if (histogram_find(1024, 8) || !histogram_find(1024, 4)) return 2;
            if (histogram_launch(histogram_find(1024, 4), (dim3){2, 1, 1}, (dim3){256, 1, 1}, arguments, 0, NULL)) puts(histogram_error());
        }"#,
    );
    project.link_c("use.c", "histogram");
    let run = |line: &str| project.run_on_standin(&format!("STANDIN_ARCH=gfx90a:xnack- {line}"));
    assert!(run("./use").0.stdout.contains("cannot open `"));
    project.run("rm build/histogram/histogram_gfx1100.hipfb; cp build/histogram/*.hipfb .");
    for line in ["./use", "./use build/histogram"] {
        assert!(run(line).1.starts_with("histogram_1024_bins_4_copies grid=2,1,1"), "{}", run(line).0.stdout);
    }
    project.run("truncate -s -100 histogram_gfx90a.hipfb");
    assert!(run("./use").0.stdout.contains("is damaged or from another build"));
}

#[test]
fn the_gemm_example_gives_programs_that_launch_cks_kernel() {
    let project = Project::with_example("gemm");
    assert_eq!(project.run("wavekiln build --list").stdout.lines().count(), 32);
    let ran = project.run("wavekiln build --only gemm_64x128x32_compv3 --only gemm_64x128x32_mem --explain");
    assert!(!ran.stderr.contains("gemm_64x128x32_mem: compiled alone"), "{}", ran.stderr);
    let (ran, launches) = project.run_on_standin("build/gemm/bin/gemm_64x128x32_compv3 -m=256 -n=256 -k=512");
    // The stand-in runs no kernel, so the check must fail.
    assert!(ran.stdout.contains(r#""verification": "FAIL""#), "{}{}", ran.stdout, ran.stderr);
    assert!(launches.contains("GemmPipelineAgBgCrCompV3") && launches.contains(" grid=8,1,1 block=256,1,1"));
}

#[test]
fn each_target_has_its_own_variants_and_texts_whatever_their_order() {
    let project = Project::with_family(
        "constraints = ['steps % 2 == 0 or target == \"gfx1100\"']\noutputs = ['code-objects', 'library']\nshared = true
        parameters = { steps = { min = 1, max = 4 }, kind = ['a\"b?'] }\nderived = { lanes = 'wave_size * steps' }\nname = 'k{{ steps }}'",
    );
    project.edit("k.hip", "step(*p)", "step(*p) + {{ lanes }}");
    assert_eq!(
        project.run("wavekiln build --list --arch gfx942,gfx1100 --only 'k[12]'").stdout,
        "k1|steps=1 kind=a\"b?|gfx1100\nk2|steps=2 kind=a\"b?|gfx1100,gfx942\n"
    );
    project.run("wavekiln build --arch gfx942,gfx1100 --out a; wavekiln build --arch 'gfx1100;gfx942' --out b --cache other -j1");
    assert_eq!(project.files("a"), project.files("b"));
    assert_eq!(
        project.run("cd a/k; echo gfx942/* gfx1100/*").stdout.replace(".hsaco", ""),
        "gfx942/k2 gfx942/k4 gfx1100/k1 gfx1100/k2 gfx1100/k3 gfx1100/k4\n"
    );
    assert!(
        project.read("a/k/sources/gfx942/k2.hip").contains("+ 128")
            && project.read("a/k/sources/gfx1100/k2.hip").contains("+ 64")
    );
    assert!(project.read("a/k/k.h").contains("const char* kind;"));
}

#[test]
fn a_code_object_has_the_kernel_that_only_its_own_dead_code_instantiates() {
    let project = Project::with_family(
        "outputs = ['code-objects']\nparameters = { steps = [1, 2, 3] }\nname = 'k{{ steps }}'",
    );
    project.source("k.hip", "inline void instantiate() { fill<{{ steps }}><<<1, 1>>>(nullptr); }");
    project.run("wavekiln build");
    for steps in 1..=3 {
        let kernels = project.run(&format!("wavekiln inspect build/k/gfx942/k{steps}.hsaco")).stdout;
        assert!(
            kernels.contains(&format!("fillILi{steps}E")) && kernels.matches("fill").count() == 1,
            "{kernels}"
        );
    }
}

#[test]
fn only_what_is_asked_for_or_new_is_compiled_and_only_own_files_are_removed() {
    let project =
        Project::with_family("batch = 8\nparameters = { steps = [1, 2, 3], copy = { min = 1, max = 6 } }");
    assert_eq!(
        project.run("wavekiln build --only k_2_5 --explain").passes(),
        ["device pass k_2_5 for gfx942"]
    );
    assert_eq!(project.run("wavekiln build --explain").steps("device pass"), 17);
    project.edit("wavekiln.toml", "[1, 2, 3]", "[1, 2, 3, 4]");
    assert_eq!(
        project.run("wavekiln build --explain").passes(),
        Vec::from_iter((1..=6).map(|copy| format!("device pass k_4_{copy} for gfx942")))
    );

    project.write("build/k/gfx942/k_3_1.hsaco", "edited");
    project.write("build/k/gfx942/mine.hsaco", "mine");
    project.edit("wavekiln.toml", "[1, 2, 3, 4]", "[1]");
    project.run("wavekiln build --only k_1_1; test -e build/k/gfx942/k_4_1.hsaco");
    project.says("wavekiln build", &["all from the cache"]);
    assert_eq!(project.run("cd build/k/gfx942; echo k_[2-4]* m*").stdout, "k_3_1.hsaco mine.hsaco\n");
}

#[test]
fn libraries_shards_and_tensile_are_built_in_one_plan_from_another_folder() {
    let project = Project::with_family(
        "parameters = { steps = 1 }
        [library.ops]\nsources = ['src/*.cpp']\nshards = ['family']\nshared = true
        [shard.family]\ntemplate = 'family.in'\nshards = 2\ndefines = { OFFSET = '10' }
        [tensile.blas]\nlogic = 'logic'",
    );
    project.write("family.in", crate::shard::TEMPLATE);
    project.source("src/a.cpp", "void a() { launch<1>(); }");
    project.add_logic(1, &["navi31/navi31_Cijk_Ailk_Bljk_HHS_BH.yaml"]);
    project.says(
        "mkdir elsewhere; cd elsewhere; wavekiln build .. --arch gfx1100",
        &["1 variant of k, 4 sources of ops, 1 solution of blas in `"],
    );
    project.says(
        "wavekiln inspect build/ops/libops.so; wavekiln verify build/blas --arch gfx1100",
        &["gfx1100: 8 kernels", "gfx1100: ok"],
    );
    assert!(project.run("wavekiln build --arch gfx1100 --explain").passes().is_empty());
}

#[test]
fn a_mistake_is_shown_at_its_line_with_the_nearest_name() {
    for (rest, said) in [
        ("constraint = []", "wavekiln.toml:5:1: `constraint` is not known here; did you mean `constraints`?"),
        ("outputs = ['libary']", "wavekiln.toml:5:12: `libary` is not known here; did you mean `library`?"),
        (
            "parameters.steps = 1\nconstraints = ['true',\n 'step > 1']",
            ":7:2: `step` is no parameter or earlier value; did you mean `steps`?",
        ),
        ("parameters.stepz = 1", "k.hip:2:51: `steps` has no value here; did you mean `stepz`?"),
        ("parameters.steps = [1, 'a']", ":5:20: its values must be all whole numbers"),
        ("parameters.steps = { min = 1, max = 9, step = 0 }", "a positive `step`"),
        ("parameters.steps = { from = 1 }", ":5:20: write a value, a list, or a range"),
        ("parameters.steps = { min = 1, max = 9000000000 }", "over 1048576 values"),
        ("parameters = { steps = 1, double = true }", "`double` cannot name a value"),
        (
            "parameters.steps = [0, 1]\nconstraints = ['4 % steps == 0']",
            ":6:16: this divides by zero or overflows for steps=0",
        ),
        ("parameters.steps = [1, 2]\nname = 'k'", ":6:8: steps=1 and steps=2 are both called `k`"),
        ("parameters.steps = 1\nname = '../{{ steps }}'", "`../1` is not a C name"),
        (
            "parameters.steps = 1\nconstraints = ['steps > 1']",
            "no valid variant: steps=1, for one, is removed because `steps > 1` is false",
        ),
        ("parameters.steps = 1\nlimits.vgprs = 0", "every variant of `k` is past its limits"),
        ("parameters.steps = 1\nmain = 'gone.hip'", ":6:8: there is no file `gone.hip`"),
        ("parameters.steps = 1\n[library.l]\nshards = ['x']", "there is no `[shard.x]`"),
        ("parameters.steps = 1\n[library.l]\nsources = ['*.none']", ":7:12: no file matches"),
        ("parameters.steps = 1\n[tensile.t]\nlogic = '.'\noptions = ['--build-client']", "--build-client"),
    ] {
        Project::with_family(rest).fails("wavekiln build", &[said]);
    }
    let project = Project::with_family("parameters.steps = [1, 2, 3]");
    project.fails("wavekiln build --only k_4", &["matches nothing", "such as `k_1`"]);
    project.fails("wavekiln build nowhere", &["`wavekiln init`"]);
    project.edit("k.hip", "*p = step(*p);", "static_assert({{ steps }} != 2);");
    project.fails("wavekiln build --keep-going", &["k_2.hip:", "static assertion failed"]);
}

#[test]
fn a_manifest_and_template_saved_on_windows_give_the_same_files() {
    let project = Project::with_family("parameters.steps = [1, 2]");
    project.run("wavekiln build --out clean");
    for file in ["wavekiln.toml", "k.hip"] {
        project.write(file, format!("\u{feff}{}", project.read(file).replace('\n', "\r\n")));
    }
    project.run("wavekiln build --out saved");
    assert_eq!(project.files("clean"), project.files("saved"));
}
