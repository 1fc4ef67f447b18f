//! `wavekiln pooling`, on the real CK.

use crate::support::{Project, clang};

pub const CK_FLAGS: &str = "-std=c++20 -O3 -DNDEBUG -fno-offload-uniform-block -mllvm --lsr-drop-solution=1 \
    -mllvm -enable-post-misched=0 -mllvm -amdgpu-function-calls=false -DCK_TIME_KERNEL=1 -w \"-I$CK_DIR/include\"";

#[test]
fn the_default_sweep_has_the_recipes_names_and_order() {
    let project = Project::new();
    let list = project.run("wavekiln pooling --list").stdout;
    let lines: Vec<_> = list.lines().collect();
    assert_eq!(lines.len(), 480);
    assert_eq!(lines[0], "pool_fp8_2d_max_idx_nan_64x1_1x1_128x1_1x1|64x1_1x1_128x1_1x1|max_true_true_2d");
    assert_eq!(lines[1], "pool_fp8_3d_max_idx_nan_64x1_1x1_128x1_1x1|64x1_1x1_128x1_1x1|max_true_true_3d");
    assert_eq!(
        lines[479],
        "pool_fp32_3d_avg_noidx_nonan_256x2_1x1_128x1_2x1|256x2_1x1_128x1_2x1|avg_false_false_3d"
    );
    let ran = project.run("wavekiln pooling --list --datatype 'BF16;fp16' --only '*_min_*_3d_64x1_*' --arch gfx1100,gfx942:xnack- --explain");
    assert_eq!(ran.stdout.lines().count(), 4);
    assert!(ran.stderr.contains("warning: skipping gfx1100:"));
    assert!(ran.stderr.contains("warp_tile_m=128 warp_tile_n=1 thread_tile_m=4 thread_tile_n=1: removed, because the warp tile's threads must be a multiple of the wave size, 64"));
}

#[test]
fn bad_input_is_refused_with_the_way_out() {
    let project = Project::new();
    for (config, expected) in [
        (
            r#"{"tile_config": {"blok_m": {"values": [64]}}}"#,
            "unknown field `blok_m`, expected one of `block_m`",
        ),
        (r#"{"tile_config": {"block_m": [64]}}"#, r#"{"values": [...]}"#),
        (r#"{"tile_config": {"block_m": {"values": []}}}"#, "`block_m` has no values"),
        (r#"{"tile_config": {"block_m": {"min": 1, "max": 2000000000}}}"#, "the range has over"),
        (r#"{"trait_config": {"reduce_op": {"values": ["sum"]}}}"#, "use one of max, min, avg"),
        ("{\n\"tile_config\": {},\n}", "line 3"),
        (r#"{"tile_config": {"block_m": {"values": ["64"]}}}"#, "expected a whole number"),
        ("// mine\n{}", "  // mine\nhint: the file must be one JSON object"),
    ] {
        project.write("configs/c.json", config);
        project.fails("POOLING_CONFIG_FILE=c.json wavekiln pooling --list", &["configs/c.json", expected]);
    }
    project.write("empty.json", r#"{"tile_config": {"block_m": {"values": [96]}}}"#);
    project.fails(
        "wavekiln pooling --list --config empty.json",
        &["no valid variant", "block_m=96", "power of two"],
    );
    project.fails(
        "wavekiln pooling --list --config missing.json",
        &["cannot find the config file", "configs/missing.json"],
    );
    project.fails("wavekiln pooling --list --datatype fp64", &["fp8, fp16, bf16, fp32"]);
    project.fails("wavekiln pooling --list --only fp16", &["matches nothing", "such as `benchmark_pooling_"]);
    project.fails("wavekiln pooling --arch gfx1100", &["supports gfx90a, gfx942, gfx950, gfx1201"]);
    project.fails("wavekiln pooling", &["--arch"]);
    project.fails("CK_DIR= wavekiln pooling --arch gfx942", &["set CK_DIR"]);
    project.fails(
        "wavekiln pooling --arch gfx942 --ck include",
        &["include/ck_tile/ops/pooling.hpp` does not exist"],
    );
    assert!(!project.path("build").exists());
}

#[test]
fn the_exported_generator_takes_upstreams_flags() {
    let project = Project::new();
    project.run("wavekiln pooling --export op");
    let generate = |flags: &str| {
        format!(
            "python3 op/pooling_instance_builder.py --working_path w --datatype fp16 --config_json op/configs/default_config.json {flags}"
        )
    };
    project.run(&generate("--list_kernels"));
    assert_eq!(project.read("w/pool_kernel_count.txt"), "160");
    assert_eq!(
        project.read("w/pool_kernel_list.txt"),
        project.run("wavekiln pooling --list --datatype fp16").stdout
    );
    let name = "pool_fp16_3d_min_noidx_nan_128x2_1x1_128x1_2x1";
    project.run(&generate(&format!(
        "--gen_single --kernel_name {name} --tile_config 128x2_1x1_128x1_2x1 --trait_combo min_false_true_3d"
    )));
    let single = project.read(&format!("w/pooling_single_{name}.hpp"));
    project.run(&format!("rm w/*.hpp; {}", generate("--gen_individual --num_workers 4")));
    assert_eq!(
        (project.run("ls w/*.hpp | wc -l").stdout.as_str(), single),
        ("160\n", project.read(&format!("w/pooling_single_{name}.hpp")))
    );
    project.fails(&generate("--gen_single --kernel_name '../x\"' --tile_config 128x2_1x1_128x1_2x1 --trait_combo min_false_true_3d"), &["not a kernel name"]);

    project.write("op/configs/default_config.json", "{}");
    project.fails("wavekiln pooling --export op", &["default_config.json", "--force"]);
    assert_eq!(project.read("op/configs/default_config.json"), "{}");
}

#[test]
fn batched_programs_equal_solo_builds_on_every_target_and_datatype() {
    const TARGETS: [&str; 4] = ["gfx90a", "gfx942", "gfx950", "gfx1201"];
    let project = Project::new();
    let config = serde_json::json!({
        "tile_config": { "block_m": { "values": [128] }, "block_n": { "values": [1, 2] }, "thread_tile_m": { "values": [1] } },
        "trait_config": { "reduce_op": { "values": ["max", "min"] }, "pooling_dim": { "values": ["2d"] } },
    });
    project.write("config.json", config.to_string());
    let build = format!(
        "wavekiln pooling --config config.json --datatype fp8,fp16,bf16,fp32 --arch {} -j2 --explain",
        TARGETS.join(",")
    );
    let ran = project.run(&build);
    assert_eq!((ran.ways(), ran.steps("link")), ([48, 0, 1], 48), "the programs, and the harness");
    assert!(ran.steps("optimiser and back end") <= 4 * 24, "twins are compiled once: {}", ran.stderr);
    assert!(project.run(&build).stderr.contains("all from the cache"));
    project.run(&format!("wavekiln verify build/bin --arch {}", TARGETS.join(",")));

    project.run("wavekiln pooling --export op; mkdir solo");
    let samples = [
        ("fp8_max_false_true_2d_128x2", "fp8/pooling_single_pool_fp8_2d_max_noidx_nan_128x2"),
        ("fp16_max_true_false_2d_128x1", "fp16/pooling_single_pool_fp16_2d_max_idx_nonan_128x1"),
        ("bf16_min_false_false_2d_128x2", "bf16/pooling_single_pool_bf16_2d_min_noidx_nonan_128x2"),
        ("fp32_max_true_true_2d_128x2", "fp32/pooling_single_pool_fp32_2d_max_idx_nan_128x2"),
    ];
    let offload = TARGETS.map(|target| format!("--offload-arch={target}")).join(" ");
    let solo = |(program, header): &(&str, &str)| {
        let flags = format!(
            "{offload} {CK_FLAGS} -DCK_TILE_USE_WMMA=1 -DCK_TILE_USE_OCP_FP8 -Iop -include build/{header}_1x1_128x1_1x1.hpp"
        );
        project.run(&format!(
            "{} -x hip {flags} op/pooling_benchmark_single.cpp --hip-link -fuse-ld=lld -o solo/{program}",
            clang()
        ));
    };
    std::thread::scope(|scope| {
        samples.chunks(2).for_each(|pair| drop(scope.spawn(|| pair.iter().for_each(solo))))
    });

    for (program, _) in samples {
        let (solo, ours) =
            (format!("solo/{program}"), format!("build/bin/benchmark_pooling_{program}_1x1_128x1_1x1"));
        assert_eq!(project.same_kernels(&solo, &ours), 4, "one kernel for each target, and no other");
        for target in TARGETS {
            let launches = |path: &str| {
                project
                    .run_on_standin(&format!(
                        "STANDIN_ARCH={target} {path} -verify=0 -n=3 -h=21 -phy=1 -warmup=1 -repeat=2"
                    ))
                    .1
            };
            assert_eq!((launches(&ours).lines().count(), launches(&ours)), (3, launches(&solo)));
        }
        let verdict = |variables: &str| {
            let ran = project.run_on_standin(&format!("{variables} {ours} -json=1 -sy=1 -dx=2 -pwx=1")).0;
            (
                ran.code,
                serde_json::from_str::<serde_json::Value>(&ran.stdout).unwrap()["verification"].clone(),
            )
        };
        // Without its emulation of pooling, the stand-in leaves the output unwritten.
        assert_eq!(
            [verdict("STANDIN_ARCH=gfx950 STANDIN_POOLING=1"), verdict("")],
            [(Some(0), "PASS".into()), (Some(1), "FAIL".into())]
        );
        assert_eq!(project.run_on_standin(&format!("{ours} -no-such-flag=1")).0.code, Some(2));
    }
}
