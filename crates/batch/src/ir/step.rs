//! The cutter's own process.

use foldhash::HashSet;
use serde::{Deserialize, Serialize};
use toolchain::Result;

use super::{
    extract::{Extract, Selection},
    module::{Kind, Module},
    roots::{Ownership, Roots},
};
use crate::way::Reason;

/// The subcommand by which wavekiln's binary calls [`run_step`].
pub const STEP_COMMAND: &str = "internal-step";
pub(super) const REQUEST: &str = "request.json";
pub(super) const MODULE: &str = "module.ll.zst";
pub(super) const OUT: &str = "out/";
pub(super) const REPLY: &str = "out/reply.json";
pub(super) const IR_ENDING: &str = ".ll";

/// About a minute of optimising. More is cut into modules that run side by side.
const FUNCTIONS_PER_SHARED_MODULE: usize = 40_000;

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// The module is one unit's.
    Single,
    Merged {
        members: Vec<Roots>,
        share_optimiser: bool,
    },
    /// A shared optimiser wrote the module, and may have dropped some of these roots.
    Optimised(Vec<Roots>),
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Reply {
    pub units: Vec<std::result::Result<Files, Reason>>,
    /// The file of each shared module, with its members.
    pub shared: Vec<(String, Vec<(Files, Roots)>)>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Files {
    pub text: String,
    pub names: String,
}

/// Carries out the request in the current folder, which is an action's private one.
pub fn run_step() -> Result<()> {
    let request: Request = serde_json::from_slice(&fs_err::read(REQUEST)?)?;
    let text = zstd::decode_all(fs_err::File::open(MODULE)?)?;
    let module = Module::parse(&text);
    let by_symbol = |roots: &Roots| {
        write_unit(&Extract::of(&module, roots.select(&module, |symbol| module.global(symbol)))).map(Ok)
    };
    let reply = match request {
        Request::Single => Reply { units: vec![by_symbol(&Roots::of(&module))?], shared: Vec::new() },
        Request::Optimised(members) => {
            Reply { units: members.iter().map(by_symbol).collect::<Result<_>>()?, shared: Vec::new() }
        }
        Request::Merged { members, share_optimiser } => cut_merged(&module, &members, share_optimiser)?,
    };
    Ok(fs_err::write(REPLY, serde_json::to_vec(&reply)?)?)
}

fn cut_merged(module: &Module, members: &[Roots], share_optimiser: bool) -> Result<Reply> {
    let ownership = Ownership::new(module, members);
    let (mut reply, mut seen) = (Reply::default(), HashSet::default());
    let (mut sharing, mut functions) = (Vec::new(), HashSet::default());
    for (member, roots) in members.iter().enumerate() {
        let extract = match ownership.as_ref().map_err(Reason::clone).and_then(|it| it.extract(member, roots))
        {
            Ok(extract) => extract,
            Err(reason) => {
                reply.units.push(Err(reason));
                continue;
            }
        };
        let files = write_unit(&extract)?;
        if share_optimiser && seen.insert(files.text.clone()) {
            functions
                .extend(extract.entities().filter(|(_, it)| it.kind == Kind::Function).map(|(id, _)| id));
            sharing.push((files.text.clone(), extract));
            if functions.len() > FUNCTIONS_PER_SHARED_MODULE {
                reply.shared.push(write_shared(module, std::mem::take(&mut sharing))?);
                functions.clear();
            }
        }
        reply.units.push(Ok(files));
    }
    if sharing.len() > 1 {
        reply.shared.push(write_shared(module, sharing)?);
    }
    Ok(reply)
}

fn write_unit(extract: &Extract) -> Result<Files> {
    Ok(Files {
        text: write(&extract.text(), IR_ENDING)?,
        names: write(extract.real_names().as_bytes(), ".names")?,
    })
}

/// `members` are the files of some units' own modules, with what those were made of.
fn write_shared(module: &Module, members: Vec<(String, Extract)>) -> Result<(String, Vec<(Files, Roots)>)> {
    let mut all = Selection::default();
    for (_, own) in &members {
        all.roots.extend(&own.selection.roots);
        all.kept.extend(&own.selection.kept);
    }
    all.kept.sort_unstable();
    all.kept.dedup();
    let shared = Extract::of(module, all);
    let member = |(text, own): (String, Extract)| {
        let names = shared.names(own.entities().map(|(id, _)| id), |id| own.symbol(id));
        let symbol = |id| shared.symbol(id).into_owned();
        let roots = Roots {
            kernels: own.selection.roots.iter().map(|&id| symbol(id)).collect(),
            kept: own.selection.kept.iter().map(|&(list, id)| (symbol(list), symbol(id))).collect(),
            ..Roots::default()
        };
        Ok((Files { text, names: write(names.as_bytes(), ".names")? }, roots))
    };
    Ok((write(&shared.text(), IR_ENDING)?, members.into_iter().map(member).collect::<Result<_>>()?))
}

/// Writes an output of the step, and returns its name. Equal contents get one file.
fn write(content: &[u8], ending: &str) -> Result<String> {
    let name = format!("{OUT}{}{ending}", engine::Digest::of(content).hex());
    if !std::fs::exists(&name)? {
        fs_err::write(&name, content)?;
    }
    Ok(name)
}
