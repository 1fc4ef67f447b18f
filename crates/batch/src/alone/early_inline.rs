//! CK's `-amdgpu-early-inline-all`, which is quadratic in any compiler but AMD's.

use toolchain::{driver, job::Job};

const SPELLINGS: [&str; 3] =
    ["-amdgpu-early-inline-all=true", "-amdgpu-early-inline-all=1", "-amdgpu-early-inline-all"];

pub(crate) const NOTE: &str = "note: `-mllvm -amdgpu-early-inline-all=true` makes this compiler 20 to 100 times slower on \
    large kernels than AMD's own. `--drop-early-inline` leaves it out, which changes the code.";

/// Takes the flag out of the jobs if `drop` allows. AMD's LLVM is quick with it, so there it stays.
pub(crate) fn is_kept_at_a_cost(answer: &mut driver::Answer, drop: bool) -> bool {
    let is_amds = answer.version.contains("AMD clang") || answer.version.contains("ROCm");
    let is_costly = !is_amds && answer.jobs.iter().any(|job| job.values(&["-mllvm"]).any(is_early_inline));
    if is_costly && drop {
        answer.jobs = std::mem::take(&mut answer.jobs).into_iter().map(without_early_inline).collect();
    }
    is_costly && !drop
}

fn is_early_inline(option: &str) -> bool {
    SPELLINGS.contains(&option) || option.strip_prefix('-').is_some_and(|option| SPELLINGS.contains(&option))
}

fn without_early_inline(mut job: Job) -> Job {
    while let Some(at) = job.args.windows(2).position(|pair| pair[0] == "-mllvm" && is_early_inline(&pair[1]))
    {
        job.args.drain(at..at + 2);
    }
    job.args.retain(|arg| !arg.strip_prefix("-plugin-opt=").is_some_and(is_early_inline));
    job
}
