//! CK's own CMake, unchanged and with the lines of `docs/ck.md`, beside `wavekiln lib` on the same commands.
//!
//! A whole library takes hours, so a hook outside the tree hides all but a slice of a target's sources. Both
//! trees go without the tile engine, whose 21,000 targets take a minute to configure.

use anyhow::{Context, Result};

use crate::measure::{Bench, print_row, repository};

pub fn shards(bench: &Bench) -> Result<()> {
    let folder = "library/src/tensor_operation_instance/gpu/grouped_conv2d_fwd_bias_bnorm_clamp";
    let kept = "xdl_nhwgc_gkyxc_nhwgk_f16_instances_shard_[0-3][.]";
    slice(bench, "device_grouped_conv2d_fwd_bias_bnorm_clamp_instance", folder, kept, "shard")
}

pub fn fmha(bench: &Bench) -> Result<()> {
    let kept = "fmha_fwd_d64_fp16_batch_b128x64.*_qr_async_vr_ps(sk)?ddv_nlogits_nbias_.*_ndropout_nskip";
    slice(bench, "tile_fmha_fwd_instances", "example/ck_tile/01_fmha", kept, "fmha_fwd_d64")
}

/// `kept` is an expression for the sources to build, each of which has `word` in its name.
fn slice(bench: &Bench, target: &str, folder: &str, kept: &str, word: &str) -> Result<()> {
    let hook = format!(
        "function(keep_slice)
        get_target_property(hidden {target} SOURCES)\nlist(FILTER hidden EXCLUDE REGEX \"{kept}|/stamp$\")
        get_target_property(folder {target} SOURCE_DIR)\nlist(TRANSFORM hidden PREPEND ${{folder}}/ REGEX \"^[^/]\")
        set_source_files_properties(${{hidden}} TARGET_DIRECTORY {target} PROPERTIES HEADER_FILE_ONLY ON)
        endfunction()\ncmake_language(DEFER CALL keep_slice)\n"
    );
    bench.write("slice.cmake", hook)?;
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
            -DCMAKE_PROJECT_composable_kernel_INCLUDE=\"$PWD/../slice.cmake\"",
            configure.trim_end()
        );
        bench.run(bench.command("bash").args(["-ec", &script]).arg(&wavekiln))?;
    }

    // FMHA's generator is the same on both sides, and the command line does not run it.
    for tree in ["plain", "ours"] {
        let script = format!(
            "ninja -t targets all | sed -n 's|^\\({folder}/{word}.*\\.cpp\\): .*|\\1|p' | sed -n 1p | xargs -r ninja"
        );
        bench.run(bench.command("sh").current_dir(bench.path(tree).join("build")).args(["-ec", &script]))?;
    }
    let ninja = |tree: &str| {
        bench.time(bench.command("ninja").args(["-C", &format!("{tree}/build"), &bench.jobs, target]))
    };
    let (through_cmake, baseline) = (ninja("ours")?, ninja("plain")?);
    let mut lib = bench.wavekiln()?;
    lib.args(["lib", "--compile-commands=plain/build", "--cache=lib.cache", "--out=lib.a", &bench.jobs]);
    let direct = bench.time(lib.arg(format!("--only=*/{folder}/*{word}*")))?;
    print_row(&format!("a slice of `{target}`, through CMake"), baseline, through_cmake);
    print_row("the same, through `wavekiln lib`", baseline, direct);
    let objects = |tree| format!("{tree}/build/{folder}/CMakeFiles/{target}.dir");
    bench.compare(target, &objects("plain"), &objects("ours"))
}
