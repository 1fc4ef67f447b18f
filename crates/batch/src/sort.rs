//! Decides which way each of one compiler's missing passes tries first. This runs nothing but the preprocessor.

use std::collections::{BTreeMap, btree_map::Entry};

use engine::Task;
use toolchain::Result;

use crate::{
    fork,
    merge::{self, Member},
    text::{flatten::file_dependence, marker::quoted, pieces::Flattened, split::is_head},
    unit_pass::{Compiler, Loaded, Merging, UnitPass},
    way::{Cause, Reason, Route},
};

/// The place of a pass that needs the plain compile, and why.
pub type Unshareable = (usize, Reason);

/// Returns the passes whose texts can be shared, and the others.
pub fn load<'a>(passes: &[&'a UnitPass]) -> Result<(Vec<Loaded<'a>>, Vec<Unshareable>)> {
    let (mut heads, mut known_pieces) = (BTreeMap::new(), Default::default());
    let (mut loaded, mut refused) = (Vec::new(), Vec::new());
    for (place, &pass) in passes.iter().enumerate() {
        let source = &pass.source;
        let head = match heads.entry(pass.headers.digest()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let text = fork::unpack(&pass.headers)?;
                entry.insert(match file_dependence(&text) {
                    None => Ok(Flattened::parse(&text).sharing_pieces(&mut known_pieces)),
                    Some(reason) => Err(reason),
                })
            }
        };
        let marker = format!("\n# {} {}\n", source.first_line_of_rest, quoted(&source.path));
        let rest = [marker.into_bytes(), source.rest.bytes()?].concat();
        match head
            .as_ref()
            .map_err(Reason::clone)
            .and_then(|head| file_dependence(&rest).map_or(Ok(head), Err))
        {
            Err(mut reason) => {
                if let Some((file, _)) = reason.place.as_mut().filter(|(file, _)| is_head(file)) {
                    file.clone_from(&source.path);
                }
                refused.push((place, reason));
            }
            Ok(head) => loaded.push(Loaded { pass, place, text: head.text_of(source, &rest) }),
        }
    }
    Ok((loaded, refused))
}

/// A pass that is not merged, and why.
pub type Unmerged<'a> = (&'a Loaded<'a>, Reason);

/// Returns the passes that may be merged, and the others. Only a pass's own text decides which it is.
pub fn candidates<'a>(
    task: &Task,
    compiler: &Compiler,
    units: &'a [Loaded<'a>],
) -> Result<(Vec<Member<'a>>, Vec<Unmerged<'a>>)> {
    if let Merging::Never(reason) = &compiler.merging {
        return Ok((Vec::new(), units.iter().map(|unit| (unit, reason.clone())).collect()));
    }
    let (mut members, mut others) = (Vec::new(), Vec::new());
    for (unit, verdict) in units.iter().zip(merge::judge(task, compiler, &Vec::from_iter(units))?) {
        match verdict {
            Ok(candidate) => members.push(Member { unit, candidate }),
            Err(reason) => others.push((unit, reason)),
        }
    }
    Ok((members, others))
}

/// The route of a pass that is not merged. Its host pass is forked with the others' even if it ends up by itself.
pub fn unmerged_route(reason: &Reason, passes: usize) -> Route {
    if passes > 1 { Route::forked(reason.clone()) } else { Route::alone(Cause::NoCompany) }
}

/// For `--plan`: the way that each pass takes unless a compiler fails.
pub fn routes(task: &Task, compiler: &Compiler, passes: &[&UnitPass]) -> Result<Vec<Route>> {
    let (units, refused) = load(passes)?;
    let mut routes = vec![Route::MERGED; passes.len()];
    refused.into_iter().for_each(|(place, reason)| routes[place] = Route::alone(reason));
    let (members, others) = candidates(task, compiler, &units)?;
    let left_over = merge::groups(&members).1.into_iter().map(|(member, reason)| (member.unit, reason));
    for (unit, reason) in others.into_iter().chain(left_over) {
        routes[unit.place] = unmerged_route(&reason, units.len());
    }
    Ok(routes)
}
