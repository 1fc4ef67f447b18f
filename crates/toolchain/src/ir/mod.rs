//! Cuts the LLVM IR of a batch into the modules of its units and kernels.
//!
//! The work is on IR text, whose top-level shape has been stable for many releases, so it needs no LLVM library and
//! no tool beyond clang. It runs as an action of wavekiln's own binary, which keeps modules of a gigabyte out of the
//! build's process and under the scheduler's memory budget.

pub(crate) mod device;
mod extract;
mod families;
pub(crate) mod host;
mod module;
pub(crate) mod names;
pub(crate) mod pieces;
mod start_up;
pub(crate) mod twins;

use serde::{Deserialize, Serialize};

use crate::Result;

/// The subcommand by which wavekiln's binary calls [`run_step`].
pub const STEP_COMMAND: &str = "internal-step";
pub(crate) const REQUEST: &str = "request.json";
pub(crate) const MODULE: &str = "module.ll";
pub(crate) const PACKED_MODULE: &str = "module.ll.zst";
pub(crate) const OUT: &str = "out/";
pub(crate) const REPLY: &str = "out/reply.json";

#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    SplitHost(Vec<host::Unit>),
    PlanDevice(device::PlanRequest),
    SplitOptimised { plan: pieces::Plan, all_or_whole: bool },
    SplitUnits(Vec<Vec<String>>),
}

/// Carries out the request in the current folder, which is an action's private one.
pub fn run_step() -> Result<()> {
    let request: Request = serde_json::from_slice(&fs_err::read(REQUEST)?)?;
    let text = zstd::decode_all(fs_err::File::open(PACKED_MODULE)?)?;
    let module = module::Module::parse(&text);
    let reply = match request {
        Request::SplitHost(units) => serde_json::to_vec(&host::split(&module, &units)?),
        Request::PlanDevice(request) => serde_json::to_vec(&device::plan(&module, &request)?),
        Request::SplitOptimised { plan, all_or_whole } => {
            serde_json::to_vec(&pieces::split_optimised(&module, &plan, all_or_whole.then_some(&text))?)
        }
        Request::SplitUnits(units) => serde_json::to_vec(&pieces::split_units(&module, &units)?),
    };
    Ok(fs_err::write(REPLY, reply?)?)
}

/// Why a unit that reaches `entity` has to be compiled alone, if that is a string with a name that the batch changed.
fn renamed_in_string(entity: &module::Entity) -> Option<String> {
    let is_renamed = entity.string()?.contains(crate::batch::RENAME_MARK);
    is_renamed.then(|| "it turns one of its names into a string".to_owned())
}

/// Writes an output of the step, and returns its name. Equal contents get one file.
fn write_output(content: &[u8], extension: &str) -> Result<String> {
    let name = format!("{OUT}{}.{extension}", engine::Digest::of(content).hex());
    fs_err::write(&name, content)?;
    Ok(name)
}
