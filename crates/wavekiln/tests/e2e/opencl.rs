//! `wavekiln opencl`.

use crate::support::Project;

const TARGETS: [&str; 4] = ["gfx803", "gfx900", "gfx942", "gfx1201"];
const BITCODE: &str = "\"$ROCM_PATH\"/amdgcn/bitcode";

const BUILTINS: &str = "
kernel void maths(global float4 *a, global double *b) {
    size_t i = get_global_id(0);
    a[i] = native_sin(a[i]) + sqrt(a[i + 1]) * pow(a[i + 2], 2.0f) + convert_float4(convert_int4_sat_rte(a[0]));
    b[i] = exp(b[i]) + fabs(b[1]) + cos((float)b[2]) * sin((float)b[2]);
}
constant sampler_t nearest = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP | CLK_FILTER_NEAREST;
kernel void images(read_only image2d_t in, write_only image2d_t out) {
    int2 at = (int2)(get_global_id(0), get_image_width(in));
    write_imagef(out, at, read_imagef(in, nearest, at));
}
kernel void atomics(global atomic_int *total, global int *most) {
    local int sums[64];
    sums[get_local_id(0)] = most[get_group_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    atomic_max(most, atomic_inc(&sums[1]));
    atomic_fetch_add(total, sums[63 - get_local_id(0)]);
}";

const SMALL: &str = "kernel void k(global int *a) { a[get_global_id(0)] = VALUE; }";

/// Builds `plain/NAME_TARGET.hsaco` with the recipe's command.
fn recipe(project: &Project, source: &str, targets: &[&str], flags: &str) {
    project.run(&format!(
        "mkdir -p plain; for s in {source}; do for t in {}; do clang -Xclang -finclude-default-header -target amdgcn-amdh-amdhsa \
         -mcpu=$t --hip-device-lib-path={BITCODE} -cl-std=CL2.0 {flags} \"$s\" -o \"plain/$(basename \"$s\" .cl)_$t.hsaco\"; done; done",
        targets.join(" ")
    ));
}

#[test]
fn rocrtsts_kernels_are_the_recipes_and_a_second_run_compiles_nothing() {
    let project = Project::new();
    let environment = format!("export LLVM_DIR=\"$ROCM_PATH/llvm/bin\" OCL_BITCODE_DIR={BITCODE}");
    let build = format!(
        "{environment}; wavekiln opencl \"$ROCRTST_DIR\"/*.cl --arch {} --out out --explain",
        TARGETS.join(",")
    );
    let first = project.run(&build);
    // One front end for each source, and one cut of the library for each set of builtins.
    assert_eq!((first.steps("front end"), first.steps("builtins")), (3, 2), "{}", first.stderr);
    assert!(project.run(&build).stderr.starts_with("12 code objects in out, all from the cache"));

    // The recipe cannot build in a folder whose name has a space.
    project.run(&format!(
        "{environment}; cmake -S \"$ROCRTST_DIR\" -B ../plain '-DDEV_LIST={}'; make -C ../plain; mv ../plain .",
        TARGETS.join(" ")
    ));
    let files = |folder| project.run(&format!("cd {folder}; ls gfx*/*")).stdout;
    assert_eq!(files("out"), files("plain"));
    assert_eq!(project.same_kernels("plain", "out"), 20);
    project.run(
        "for f in $(cd out; ls */*.asm); do sed s/amdgcn-amdh-/amdgcn-amd-/ plain/$f | diff - out/$f; done",
    );

    project.write("comgr.py", include_str!("comgr.py"));
    let read = project.run("python3 comgr.py \"$COMGR_LIB\" out/*/*.hsaco").stdout;
    for target in TARGETS {
        assert!(read.contains(&format!("amdgcn-amd-amdhsa--{target} read_kernel.kd\n")), "{read}");
    }
    assert_eq!(read.matches(".kd").count(), 20);
}

#[test]
fn maths_images_atomics_and_local_memory_are_the_recipes() {
    let project = Project::new();
    // gfx942 has no image instructions.
    project.write("all.cl", BUILTINS);
    project.write("some.cl", BUILTINS.replace("kernel void images", "static void images"));
    for (source, targets) in [("all.cl", &["gfx803", "gfx900", "gfx1201"][..]), ("some.cl", &["gfx942"])] {
        recipe(&project, source, targets, "");
        let ran = project.run(&format!("wavekiln opencl {source} --arch {} --out out", targets.join(",")));
        // The front end, the cut, and three steps for each target: nothing fell back to the whole library.
        assert!(ran.stderr.contains(&format!("{} actions ran", 2 + 3 * targets.len())), "{}", ran.stderr);
    }
    assert_eq!(project.same_kernels("plain", "out"), 11);
}

#[test]
fn each_target_gets_the_builtins_that_it_calls_and_the_flags() {
    let project = Project::new();
    project.write(
        "include/pick.h",
        "#ifdef __gfx1201__\n#define VALUE clz(*a)\n#else\n#define VALUE popcount(*a)\n#endif",
    );
    project.write("k.cl", format!("#include \"pick.h\"\n{SMALL}"));
    let flags = "-Iinclude -O1 -g -mwavefrontsize64 -mcode-object-version=5";
    recipe(&project, "k.cl", &["gfx1201", "gfx90a:xnack-"], flags);
    let ran = project
        .run(&format!("wavekiln opencl k.cl --arch gfx1201,gfx90a:xnack- --out out --explain -- {flags}"));
    assert_eq!((ran.steps("front end"), project.same_kernels("plain", "out")), (2, 2));
    project.run("test -f out/gfx90a-xnack-/k_gfx90a-xnack-.hsaco");
}

#[test]
fn headers_libraries_and_the_version_are_dependencies() {
    let project = Project::new();
    project.write("include/value.h", "#define VALUE (1000 + __OPENCL_C_VERSION__)");
    project.write("k_kernel.cl", format!("\u{feff}#include \"value.h\"\r\n{SMALL}\r\n"));
    project.run(&format!("cp -rL {BITCODE} bitcode"));
    let build = |before: &str, value: u32| {
        let ran = project.run(&format!(
            "{before} wavekiln opencl k_kernel.cl --arch gfx900 --bitcode-dir bitcode --explain -- -Iinclude"
        ));
        assert!(project.read("gfx900/k_gfx900.asm").contains(&format!("{value:#x}")), "{before}");
        ran.passes().len()
    };
    assert_eq!((build("", 1200), build("touch include/value.h; rm -r gfx900;", 1200)), (1, 0));
    assert_eq!(build("OPENCL_VER=1.2", 1120), 1);
    assert_eq!(build("sed -i s/1000/2000/ include/value.h;", 2200), 1);
    assert_eq!(build("echo '#define VALUE 777' > value.h;", 777), 1);
    assert_eq!(build("cp bitcode/oclc_unsafe_math_{on,off}.bc;", 777), 1);
}

#[test]
fn the_device_libraries_are_found_in_each_layout() {
    let project = Project::new();
    project.write("k.cl", SMALL);
    recipe(&project, "k.cl", &["gfx900"], "-DVALUE=1");
    let build = "wavekiln opencl k.cl --arch gfx900 --out out --llvm-dir \"$ROCM_PATH/llvm/bin\" --rocm rocm -- -DVALUE=1";
    for parent in [".", "lib/llvm", "lib64", "lib"] {
        project.run(&format!(
            "rm -rf rocm out; mkdir -p rocm/{parent}/amdgcn; ln -s {BITCODE} rocm/{parent}/amdgcn; {build}"
        ));
        assert_eq!(project.same_kernels("plain", "out"), 1);
    }
    let old = format!(
        "mkdir old; for f in {BITCODE}/*.bc; do ln -s \"$f\" \"old/$(basename \"$f\" .bc).amdgcn.bc\"; done"
    );
    project.run(&format!("rm -r out; {old}; OCL_BITCODE_DIR=old {build}"));
    assert_eq!(project.same_kernels("plain", "out"), 1);
    project.fails(
        &format!("rm old/oclc_isa_version_900*; OCL_BITCODE_DIR=old {build}"),
        &["old` lacks a device library for `gfx900`"],
    );
}

#[test]
fn what_is_missing_or_wrong_is_named() {
    let project = Project::new();
    project.write("k.cl", SMALL);
    project.write("other/k_kernel.cl", SMALL);
    project.write("extern.cl", "int absent(void); kernel void k(global int *a) { *a = absent(); }");
    project.fails("LLVM_DIR=nowhere wavekiln opencl k.cl", &["nowhere/clang", "LLVM_DIR"]);
    project.fails(
        "OCL_BITCODE_DIR=include wavekiln opencl k.cl",
        &["include/opencl.bc", "include/opencl.amdgcn.bc", "OCL_BITCODE_DIR"],
    );
    project.write("llvm/bin/clang", "");
    project.fails(
        "wavekiln opencl k.cl --llvm-dir llvm/bin --rocm r",
        &["r/amdgcn/bitcode/opencl.bc", "r/lib64/amdgcn/bitcode/opencl.bc"],
    );
    project.fails("wavekiln opencl absent.cl", &["absent.cl"]);
    project
        .fails("wavekiln opencl k.cl other/k_kernel.cl", &["`k.cl` and `other/k_kernel.cl` would both give"]);
    project.fails("wavekiln opencl k.cl --arch gfx900 --cl-std 9", &["-cl-std=CL9"]);
    project.fails("wavekiln opencl k.cl --arch gfx900 -- -c", &["leave out"]);
    project.fails("wavekiln opencl k.cl --arch gfx900", &["k.cl:1:", "undeclared identifier 'VALUE'"]);
    project.fails("wavekiln opencl extern.cl --arch gfx900", &["extern.cl for gfx900", "absent"]);
    assert!(!project.path("gfx900").exists());
}
