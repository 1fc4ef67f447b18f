//! Patched prefetches on gfx1201. The packaged CK has no markers, so a copy of its pooling kernel gets some.

use anyhow::Result;

use crate::{ck, library::Library, measure::Bench, pooling};

const HEADER: &str = "ck_tile/ops/pooling/kernel/pool_kernel.hpp";

pub fn run(bench: &Bench, count: usize) -> Result<()> {
    // The kernel prefetches what follows its loop.
    let kernel = fs_err::read_to_string(ck::path("include")?.join(HEADER))?
        .replace("auto reduce_op =", "INST_PREFETCH(tail, 8); auto reduce_op =")
        .replace("block_reduce2d_sync(y_tile", "INST_PREFETCH_TARGET(tail); block_reduce2d_sync(y_tile");
    let markers = bench.run(bench.wavekiln()?.args(["prefetch", "--print-header"]))?;
    bench.write(&format!("marked/{HEADER}"), markers + &kernel)?;

    let mut sources = Vec::new();
    let programs = pooling::generate(bench, &["fp16"])?;
    for (_, kernel) in programs.iter().filter(|(_, kernel)| kernel.contains("_2d_")).take(count) {
        let instance = fs_err::read_to_string(bench.path(format!("headers/pooling_single_{kernel}.hpp")))?;
        let launch = "const pooling::HostArgs<2>& args, const ck_tile::stream_config& config";
        let text = format!(
            "{instance}\nfloat {kernel}({launch}) {{ return SelectedKernel::launch(args, config); }}\n"
        );
        bench
            .write(&format!("{kernel}.cpp"), text.replace("SelectedKernel", &format!("Selected_{kernel}")))?;
        sources.push(bench.path(format!("{kernel}.cpp")));
    }
    let folders = ["marked", "harness"].map(|folder| format!("-I{}", bench.path(folder).display()));
    let flags = [folders.to_vec(), ck::flags("-DCK_TILE_USE_WMMA=1 -w")?].concat();
    Library { bench, target: "gfx1201", sources, flags, prefetch: true }.run().map(drop)
}
