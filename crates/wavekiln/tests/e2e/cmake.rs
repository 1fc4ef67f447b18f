//! `find_package(wavekiln)`, with Ninja and with make.

use crate::support::{LIGHT, Project, assert_says};

const GENERATORS: [&str; 2] = ["Ninja", "Unix Makefiles"];

impl Project {
    /// Configures a project whose C++ compiler is clang.
    pub fn configure(&self, generator: &str, body: &str, options: &str) {
        self.write("CMakeLists.txt", format!("cmake_minimum_required(VERSION 3.21)\nproject(test CXX)\nfind_package(wavekiln 0.1 REQUIRED)\n{body}\n"));
        self.run(&format!(
            "cmake -G '{generator}' -B build -DCMAKE_CXX_COMPILER=\"$ROCM_PATH/llvm/bin/clang++\" -DCMAKE_CXX_COMPILER_FORCED=ON \
             -Dwavekiln_DIR=\"$(wavekiln cmake-dir)\" {options}"
        ));
    }

    fn make(&self, targets: &str) -> String {
        self.says(&format!("WAVEKILN_EXPLAIN=1 cmake --build build -j2 {targets}"), &[])
    }

    #[track_caller]
    fn has_no_work(&self, targets: &str) {
        let printed = self.make(targets);
        assert!(!printed.contains("Building") && !printed.contains("Linking"), "{printed}");
    }
}

fn hip_flags() -> String {
    format!("\"SHELL:-x hip\" {}", LIGHT.replace("-Iinclude", "\"-I${PROJECT_SOURCE_DIR}/include\""))
}

#[test]
fn a_batched_target_keeps_its_objects_flags_and_dependencies() {
    for generator in GENERATORS {
        let project = Project::new();
        for (name, steps) in [("a", 1), ("b", 2), ("other", 3)] {
            project.source(
                &format!("sub/{name}.cpp"),
                &format!("void {name}() {{ launch<{steps} + MORE>(); }}"),
            );
        }
        project.source("sub/generated.in", "void generated() { launch<4 + MORE>(); }");
        project.write("sub/plain.cpp", "int plain() { return MORE; }");
        project.write("main.cpp", "void a(), b(), other(), generated(); int plain();\nint main() { a(); b(); other(); generated(); return plain(); }");
        project.write(
            "sub/CMakeLists.txt",
            format!(
                "add_library(kernels OBJECT a.cpp b.cpp plain.cpp)
                wavekiln_batch_target(kernels)
                add_custom_command(OUTPUT generated.cpp DEPENDS generated.in VERBATIM
                  COMMAND cp \"${{CMAKE_CURRENT_SOURCE_DIR}}/generated.in\" generated.cpp)
                target_sources(kernels PRIVATE other.cpp \"${{CMAKE_CURRENT_BINARY_DIR}}/generated.cpp\")
                target_compile_definitions(kernels PRIVATE MORE=${{MORE}})
                target_include_directories(kernels PRIVATE ../early ../include)
                set_source_files_properties(a.cpp b.cpp \"${{CMAKE_CURRENT_BINARY_DIR}}/generated.cpp\" PROPERTIES COMPILE_FLAGS \"{flags} --offload-arch=gfx942\")
                set_source_files_properties(other.cpp PROPERTIES COMPILE_FLAGS \"{flags} --offload-arch=gfx942 --offload-arch=gfx90a\")",
                flags = "-x hip -O3 -nogpuinc"
            ),
        );
        project.run("mkdir early");
        project.configure(
            generator,
            "add_subdirectory(sub)\nadd_library(all_kernels STATIC $<TARGET_OBJECTS:kernels>)",
            "-DMORE=0",
        );
        let printed = project.make("");
        assert_says(&printed, &["a.cpp: compiled merged", "other.cpp for gfx90a", "4 objects of kernels"]);
        assert!(
            !printed.contains("device pass CMakeFiles") && !printed.contains(".cpp.o for gfx"),
            "{printed}"
        );
        let launched = || {
            Vec::from_iter(
                project
                    .run_with("build/liball_kernels.a")
                    .1
                    .lines()
                    .map(|line| line.split(' ').nth(1).unwrap().to_owned()),
            )
            .join(" ")
        };
        assert_eq!(launched(), "grid=2,1,1 grid=3,1,1 grid=4,1,1 grid=5,1,1");
        project.has_no_work("");

        project.edit("sub/generated.in", "<4", "<8");
        assert!(!project.make("").contains("other.cpp for"));
        project.edit("include/hip.hpp", "Steps + 1, 64", "Steps + 11, 64");
        project.make("");
        assert_eq!(launched(), "grid=12,1,1 grid=13,1,1 grid=14,1,1 grid=19,1,1");
        project.write("early/hip.hpp", project.read("include/hip.hpp").replace("Steps + 11", "Steps + 21"));
        project.make("");
        assert_eq!(launched(), "grid=22,1,1 grid=23,1,1 grid=24,1,1 grid=29,1,1");
        project.has_no_work("");

        project.run("cp build/liball_kernels.a before.a; cmake --build build --target clean");
        project.make("");
        project.run("cmp before.a build/liball_kernels.a; cmake -B build -DMORE=5");
        project.make("");
        project.says("wavekiln inspect build/liball_kernels.a", &["_Z4fillILi13EEvPi"]);
    }
}

#[test]
fn a_target_in_cmakes_hip_language_is_batched_for_its_architectures() {
    let project = Project::with_sources(3);
    let body = "enable_language(HIP)\nfile(GLOB sources src/*.cpp)\nadd_library(k ${sources})
        set_source_files_properties(${sources} PROPERTIES LANGUAGE HIP)\nset_property(TARGET k PROPERTY HIP_ARCHITECTURES gfx90a gfx942)
        target_compile_options(k PRIVATE -nogpuinc)\ntarget_include_directories(k PRIVATE include)\nwavekiln_batch_target(k)";
    project.configure("Ninja", body, "-C \"$HIP_CMAKE_DIR/settings.cmake\" -DCMAKE_HIP_STANDARD=17");
    assert_says(&project.make(""), &["2.cpp: compiled merged", "3 objects of k"]);
    project.says("wavekiln inspect build/libk.a", &["gfx90a: 3 kernels", "gfx942: 3 kernels"]);
    project.has_no_work("");
}

#[test]
fn a_target_in_a_subfolder_with_a_space_is_batched_and_follows_its_headers() {
    for generator in GENERATORS {
        let project = Project::new();
        (0..2).for_each(|n| {
            project.source(&format!("a b/{n}.cpp"), &format!("void f{n}() {{ launch<{n}>(); }}"))
        });
        project.write("a b/CMakeLists.txt", "add_library(k 0.cpp 1.cpp)\nwavekiln_batch_target(k)");
        let body =
            format!("add_compile_options({} --offload-arch=gfx942)\nadd_subdirectory(\"a b\")", hip_flags());
        project.configure(generator, &body, "");
        assert_says(&project.make(""), &["2 objects of k"]);
        project.run("cp 'build/a b/libk.a' before.a");
        project.edit("include/hip.hpp", "x * 31", "x * 37");
        project.make("");
        project.fails("wavekiln diff before.a 'build/a b/libk.a'", &["_Z4fillILi1EEvPi"]);
    }
}

#[test]
fn wavekiln_and_the_build_tool_together_keep_the_job_count() {
    for generator in GENERATORS {
        let project = Project::new();
        let slow = "constexpr int slow() { int x = 0; for (int i = 0; i < 150000; ++i) x ^= i; return x; }\nstatic_assert(slow() != -1);";
        let mut body =
            format!("add_compile_options({} --offload-arch=gfx942 -fconstexpr-steps=9000000)\n", hip_flags());
        for library in ["x", "y"] {
            (0..3).for_each(|n| {
                project.source(
                    &format!("{library}{n}.cpp"),
                    &format!("{slow}\nvoid f{n}() {{ launch<{n}>(); }}"),
                )
            });
            body += &format!(
                "add_library({library} {library}0.cpp {library}1.cpp {library}2.cpp)\nwavekiln_batch_target({library})\n"
            );
        }
        project.configure(generator, &body, "-DWAVEKILN_OPTIONS=--jobs=6 -DWAVEKILN_BATCH_OPTIONS=--batch=1");
        let scratch = project.cache.display();
        // Each running action has a folder of its own.
        let most = project.run(&format!(
            "cmake --build build -j3 >&2 & while kill -0 $! 2>/dev/null; do {{ ls -d '{scratch}'/*/scratch/*/.tmp*/ || true; }} 2>/dev/null | wc -l; sleep 0.02; done | sort -n | tail -1; wait $!"
        ));
        assert!((2..=3).contains(&most.stdout.trim().parse().unwrap()), "{generator}: {}", most.stdout);
    }
}

#[test]
fn sharding_gives_cks_files_list_and_errors() {
    let project = Project::new();
    project
        .write("family.in", format!("{}// @LIST@ @UNSET@\n#cmakedefine01 OFFSET\n", crate::shard::TEMPLATE));
    project.run("mkdir cmake; cp \"$CK_DIR\"/cmake/*.in cmake");
    let call = |folder: &str| {
        format!(
            "set(sources first.cpp)\ngenerate_sharded_instantiations(INSTANCES_NAME ops TEMPLATE_FILE family.in NUM_SHARDS 2 \
             OUTPUT_DIR ${{CMAKE_BINARY_DIR}}/{folder} SRC_LIST sources)\nfile(WRITE ${{CMAKE_BINARY_DIR}}/{folder}.list \"${{sources}}\")\n"
        )
    };
    let body = format!(
        "set(OFFSET 3)\nset(LIST [=[a;[b \"${{c}}\\]=])\n{}include($ENV{{CK_DIR}}/cmake/ShardInstantiation.cmake)\n{}",
        call("ours"),
        call("theirs")
    );
    project.configure("Ninja", &body, "");
    project.run("diff -r -b build/ours build/theirs");
    assert_eq!(
        project.read("build/ours.list").replace("/ours/", "/theirs/"),
        project.read("build/theirs.list")
    );
    project.has_no_work("");
    project.edit("family.in", "@UNSET@", "edited");
    project.make("");
    assert!(project.read("build/ours/ops.inc").contains("edited"));
    project.edit("CMakeLists.txt", " NUM_SHARDS 2", "");
    project.fails("cmake -B build", &["NUM_SHARDS is required for generate_sharded_instantiations"]);
}

#[test]
fn rocrtsts_project_gives_the_same_kernels() {
    let project = Project::new();
    project.run("cp \"$ROCRTST_DIR\"/*.cl .");
    let options = "'-DDEV_LIST=gfx803 gfx942'";
    project.run(&format!(
        "export LLVM_DIR=\"$ROCM_PATH/llvm/bin\" OCL_BITCODE_DIR=\"$ROCM_PATH/amdgcn/bitcode\"; plain=$(mktemp -d)
         cmake -S \"$ROCRTST_DIR\" -B $plain {options}; make -C $plain; mkdir plain; mv $plain/gfx* plain; rm -r $plain"
    ));
    for generator in GENERATORS {
        project.run("rm -rf build");
        project.configure(
            generator,
            "buildCodeObjects(read)\nbuildCodeObjects(write)\nbuildCodeObjects(binary_search)",
            options,
        );
        project.make("--target read_gfx942");
        assert_eq!(
            project.run("cd build; echo gfx*/*").stdout,
            "gfx942/read_gfx942.asm gfx942/read_gfx942.hsaco\n"
        );
        project.make("--target rocm_code_objs");
        assert_eq!(project.same_kernels("plain", "build"), 10);
        project.has_no_work("");
        project.run("rm build/gfx803/write_gfx803.hsaco");
        project.make("");
        assert_eq!(project.same_kernels("plain", "build"), 10);
    }
}

#[test]
fn one_pooling_target_builds_only_its_kernel_and_follows_its_config() {
    let project = Project::new();
    let config = r#"{"tile_config": {"block_m": {"values": [128]}, "block_n": {"values": [1]}, "thread_tile_m": {"values": [2]}},
        "trait_config": {"reduce_op": {"values": ["avg"]}, "propagate_nan": {"values": [false]}, "pooling_dim": {"values": ["2d", "3d"]}}}"#;
    project.write("configs/small.json", config);
    let options = "-DPOOLING_DATATYPE=fp16 -DPOOLING_CONFIG_FILE=small.json '-DSUPPORTED_GPU_TARGETS=gfx942;gfx1100' -DENABLE_CCACHE_POOLING=ON";
    let name = "benchmark_pooling_fp16_avg_false_false_2d_128x1_1x1_128x1_2x1";
    for generator in GENERATORS {
        project.run("rm -rf build");
        project.configure(generator, "set(CMAKE_RUNTIME_OUTPUT_DIRECTORY bin)\nwavekiln_pooling()", options);
        project.make(&format!("--target {name}"));
        assert_eq!(project.run("ls build/bin").stdout, format!("{name}\n"));
        project.has_no_work(&format!("--target {name}"));
    }
    let (ran, launches) =
        project.run_on_standin(&format!("STANDIN_POOLING=1 build/bin/{name} -warmup=0 -repeat=1"));
    assert!(ran.code == Some(0) && ran.stdout.contains("PASS") && !launches.is_empty(), "{}", ran.stdout);
    project.edit("configs/small.json", r#""2d", "3d""#, r#""2d""#);
    assert_says(&project.make("--target benchmark_pooling_all"), &["1 program in", "all from the cache"]);
    project.has_no_work("--target benchmark_pooling_fp16");
}

#[test]
fn the_tensile_target_follows_its_logic_files() {
    let project = Project::new();
    project.add_logic(1, &["navi31/navi31_Cijk_Ailk_Bljk_HHS_BH.yaml"]);
    let options = "'-DGPU_TARGETS=gfx1100' -DTENSILE_LOGIC_DIR=\"$PWD/logic\" -DTENSILE_JOBS=2";
    for generator in GENERATORS {
        project.run("rm -rf build logic/navi31/*_HB.yaml");
        project.configure(generator, "wavekiln_tensile_device_libraries()", options);
        assert_says(&project.make(""), &["1 solution in"]);
        project.has_no_work("--target tensile-device-libraries");
        project.add_logic(1, &["navi31/navi31_Cijk_Ailk_Bjlk_HB.yaml"]);
        assert_says(&project.make(""), &["2 solutions in"]);
        project.run("wavekiln verify build/library --arch gfx1100");
    }
}

#[test]
fn prefetches_are_patched_only_with_the_option() {
    let project = crate::prefetch::project();
    let body = format!(
        "add_library(k k.cpp)\ntarget_compile_options(k PRIVATE {} --offload-arch=gfx1201)\nck_inst_prefetch_patch(k)\nwavekiln_batch_target(k)",
        hip_flags()
    );
    project.configure("Ninja", &body, "");
    project.make("");
    project.run("cp build/libk.a plain.a; cmake -B build -DENABLE_INST_PREFETCH_PATCH=ON -DINST_PREFETCH_PATCH_DUMP_INTERMEDIATES=ON");
    project.make("");
    project.has_no_work("");
    project.run(&format!("wavekiln lib k.cpp --prefetch --arch gfx1201 --out patched.a -- {LIGHT}; test -d build/prefetch_patch_k"));
    project.same_kernels("patched.a", "build/libk.a");
    project.fails("wavekiln diff plain.a build/libk.a", &["forward"]);
    assert!(project.read("build/prefetch_patch_k.log").contains("label=a"));
}
