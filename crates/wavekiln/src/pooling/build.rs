//! Turns the kernels of a sweep into units, and their objects into programs.

use std::sync::{Arc, OnceLock};

use amdgpu::Target;
use anyhow::Result;
use engine::{Blob, Mode, Roots, write_if_changed};
use toolchain::{Flags, Linker, Source, Toolchain, Unit};

use super::{Args, assets, generator, space::Kernel};
use crate::{
    Exit,
    console::{Console, count},
    session::Session,
};

/// What CK's CMake and the recipe pass, except `-amdgpu-early-inline-all`: AMD's compiler ignores that flag, and it
/// makes any other quadratic.
const CK_FLAGS: &str = "-std=c++20 -O3 -DNDEBUG -fno-offload-uniform-block -mllvm --lsr-drop-solution=1 \
    -mllvm -enable-post-misched=0 -mllvm -amdgpu-function-calls=false -DCK_TIME_KERNEL=1 --offload-compress \
    -Wno-unknown-warning-option -Wno-deprecated-attributes -Wno-pass-failed -Qunused-arguments";

/// `spaces` has all the kernels of each datatype, and `kernels` those to build.
pub fn build(args: &Args, targets: &[Target], spaces: &[Vec<Kernel>], kernels: &[Kernel]) -> Result<()> {
    let ck = args.ck.with("include/ck_tile/ops/pooling.hpp")?;
    let toolchain = Toolchain::find(&args.toolchain.search())?;
    for space in spaces {
        generator::write_lists(&args.out.join(space[0].datatype.to_string()), space)?;
    }
    let flags = |extra: &[&str]| {
        let has = |prefixes: &[&str]| {
            targets.iter().any(|target| prefixes.iter().any(|prefix| target.processor().starts_with(prefix)))
        };
        let mut flags: Vec<String> =
            CK_FLAGS.split_whitespace().chain(extra.iter().copied()).map(String::from).collect();
        flags.push(format!("-DCK_TILE_USE_WMMA={}", u8::from(has(&["gfx11", "gfx12"]))));
        flags.extend(
            args.ocp_fp8.unwrap_or(has(&["gfx12", "gfx950"])).then(|| "-DCK_TILE_USE_OCP_FP8".to_owned()),
        );
        flags.extend(args.flags.iter().cloned().chain([format!("-I{}", ck.join("include").display())]));
        let generated_headers = assets::HEADERS.map(|(name, text)| (name.to_owned(), Blob::new(text))).into();
        Arc::new(Flags { args: flags, targets: targets.to_vec(), generated_headers, ..Flags::default() })
    };
    let (template, instance_flags) = (assets::Template::new()?, flags(&[]));
    let instance = |kernel: &Kernel| {
        let (file_name, header) = template.header(kernel, &kernel.name())?;
        write_if_changed(&args.out.join(kernel.datatype.to_string()).join(&file_name), &header, Mode::Plain)?;
        Ok(Unit {
            name: kernel.program(),
            source: Source::Generated { file_name, text: header + assets::MAIN.1 },
            flags: instance_flags.clone(),
            affinity: affinity(kernel),
        })
    };
    let units = kernels.iter().map(instance).collect::<Result<_>>()?;
    let harness = Unit {
        name: "the harness".to_owned(),
        source: Source::Generated {
            file_name: assets::HARNESS.0.to_owned(),
            text: assets::HARNESS.1.to_owned(),
        },
        flags: flags(&["--offload-host-only"]),
        affinity: Vec::new(),
    };

    let roots = toolchain.add_roots(Roots::default().with("ck", &ck))?;
    Session::start(&args.run, roots, Console::new(false))?.run(|session| {
        let batching = args.batch.batching();
        let batches = session.plan(&toolchain, units, &batching)?;
        let harness = session.plan(&toolchain, vec![harness], &batching)?;
        let linker = Linker::new(&session.engine.task(), &toolchain, &args.flags)?;
        let (folder, harness_object) = (args.out.join("bin"), OnceLock::new());
        let compile_harness = || {
            harness_object
                .get_or_init(|| session.compile_batch(&session.engine.task(), &harness[0].work).pop()?.1)
        };
        let link = |task: &engine::Task, unit: &Unit, object: &Blob| {
            let program = linker.link(
                task,
                &unit.name,
                &[object.clone(), compile_harness().clone().ok_or(Exit(1))?],
            )?;
            Ok(session.engine.publish(&program, &folder.join(&unit.name), Mode::Executable)?)
        };
        session.engine.task().join(compile_harness, || session.compile(&batches, link)).1?;
        Ok(format!("{} in `{}`", count(kernels.len(), "program"), folder.display()))
    })
}

/// The tiles of one dimension and datatype make large families for the optimiser, and twins agree on all of this.
fn affinity(kernel: &Kernel) -> Vec<String> {
    let Kernel { datatype, tile, traits } = kernel;
    vec![
        traits.dimension.to_string(),
        datatype.to_string(),
        tile.to_string(),
        format!("{} {}", traits.op, traits.output_index),
    ]
}
