//! CK's own CMake, unchanged and with the lines of `docs/ck.md`, beside `wavekiln lib` on the same commands.
//!
//! A whole library takes hours, so a hook outside the tree hides all but a slice of two targets' sources. Both
//! trees go without the tile engine, whose 21,000 targets take a minute to configure.

use anyhow::{Context, Result};

use crate::measure::{Bench, print_row, repository};

/// Each is a target, its folder, and an expression for the sources to keep.
const SLICES: [(&str, &str, &str); 2] = [
    (
        "device_grouped_conv2d_fwd_bias_bnorm_clamp_instance",
        "library/src/tensor_operation_instance/gpu/grouped_conv2d_fwd_bias_bnorm_clamp",
        "xdl_nhwgc_gkyxc_nhwgk_f16_instances_shard_[0-3][.]",
    ),
    (
        "tile_fmha_fwd_instances",
        "example/ck_tile/01_fmha",
        "fmha_fwd_d64_fp16_batch_b128x64.*_qr_async_vr_ps(sk)?ddv_nlogits_nbias_.*_ndropout_nskip",
    ),
];

pub fn run(bench: &Bench) -> Result<()> {
    let mut hook = "function(keep_slices)\n".to_owned();
    for (target, _, kept) in SLICES {
        hook += &format!(
            "get_target_property(hidden {target} SOURCES)\nlist(FILTER hidden EXCLUDE REGEX \"{kept}|/stamp$\")
            get_target_property(folder {target} SOURCE_DIR)\nlist(TRANSFORM hidden PREPEND ${{folder}}/ REGEX \"^[^/]\")
            set_source_files_properties(${{hidden}} TARGET_DIRECTORY {target} PROPERTIES HEADER_FILE_ONLY ON)\n"
        );
    }
    bench.write("slices.cmake", hook + "endfunction()\ncmake_language(DEFER CALL keep_slices)\n")?;
    let guide = fs_err::read_to_string(repository("docs/ck.md"))?;
    let commands = guide
        .split("```sh\n")
        .nth(1)
        .and_then(|rest| rest.split_once("```"))
        .context("the guide has changed")?
        .0;
    let (edits, configure) = commands.split_once("\n\n").context("the guide has changed")?;
    let wavekiln = bench.wavekiln()?.get_program().to_owned();
    for (tree, edits) in [("plain", ""), ("ours", edits)] {
        let script = format!(
            "wavekiln() {{ \"$0\" \"$@\"; }}; cp -rs \"$CK_DIR\" {tree}; cd {tree}; sed -i /SHELL.*early-inline/d CMakeLists.txt
            rm tile_engine/CMakeLists.txt; touch tile_engine/CMakeLists.txt\n{edits}
            {} -C \"$HIP_CMAKE_DIR/settings.cmake\" -DCMAKE_EXPORT_COMPILE_COMMANDS=ON \
            -DCMAKE_PROJECT_composable_kernel_INCLUDE=\"$PWD/../slices.cmake\"",
            configure.trim_end()
        );
        bench.run(bench.command("bash").args(["-ec", &script]).arg(&wavekiln))?;
    }

    for (target, folder, _) in SLICES {
        let ninja = |tree: &str| {
            // FMHA's generator is the same on both sides, and the command line does not run it.
            bench.run(bench.command("ninja").args([
                "-C",
                "plain/build",
                &format!("cmake_object_order_depends_target_{target}"),
            ]))?;
            bench.time(bench.command("ninja").args(["-C", &format!("{tree}/build"), &bench.jobs, target]))
        };
        let (baseline, through_cmake) = (ninja("plain")?, ninja("ours")?);
        let mut lib = bench.wavekiln()?;
        lib.args([
            "lib",
            "--compile-commands",
            "plain/build",
            "--cache",
            "lib.cache",
            "--out",
            "lib.a",
            &bench.jobs,
        ]);
        let direct = bench.time(lib.args([
            "--only",
            &format!("*/{folder}/*{}*", if target.contains("fmha") { "fmha_fwd_d64" } else { "shard" }),
        ]))?;
        print_row(&format!("a slice of `{target}`, through CMake"), baseline, through_cmake);
        print_row("the same, through `wavekiln lib`", baseline, direct);
        let objects = |tree| format!("{tree}/build/{folder}/CMakeFiles/{target}.dir");
        bench.compare(target, &objects("plain"), &objects("ours"))?;
    }
    Ok(())
}
