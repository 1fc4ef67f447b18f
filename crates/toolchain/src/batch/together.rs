//! One attempt at a batch, and what follows when it does not serve all of its units.

use engine::{Blob, Digest, Task};

use super::{
    Batch, Compiled, Share, alone_note, back_end::BackEnd, host, input, member::Member, reuse::Begun,
    source_input, subject, text,
};
use crate::{Error, Result, passes::Passes};

#[derive(Clone, Copy)]
pub(super) struct Together<'a> {
    pub batch: &'a Batch,
    pub task: &'a Task<'a>,
    pub passes: &'a Passes,
}

/// What an attempt leaves to do for one unit.
enum Next {
    Done(Blob),
    Alone(String),
    /// In a smaller batch, with the others that have the same number.
    Again(usize),
}

impl Together<'_> {
    pub fn compile(self, members: &[&Member]) -> Compiled {
        if members.len() < 2 {
            return self.batch.compile_alone(self.task, members);
        }
        let mut compiled = Compiled::empty();
        let next = match self.attempt(members, &mut compiled) {
            Err(error) if error.is_command_failure() => self.find_fault(members, &error, &mut compiled),
            other => other,
        };
        let next = match next {
            Ok(next) => next,
            Err(error) => return Compiled::failed(error, members.len()),
        };
        const ALONE: usize = 2;
        let part_of = |next: &Next| match next {
            Next::Done(_) => None,
            Next::Alone(_) => Some(ALONE),
            Next::Again(part) => Some(*part),
        };
        let mut parts = self.task.map(&[0, 1, ALONE], |&part| {
            let own = members.iter().zip(&next).filter(|(_, next)| part_of(next) == Some(part));
            let own = Vec::from_iter(own.map(|(member, _)| *member));
            if part == ALONE { self.batch.compile_alone(self.task, &own) } else { self.compile(&own) }
        });
        for (member, next) in members.iter().zip(next) {
            if let Next::Alone(reason) = &next {
                compiled.notes.push(alone_note(&member.unit, reason));
            }
            compiled.objects.push(match (part_of(&next), next) {
                (_, Next::Done(object)) => Ok(object),
                (part, _) => parts[part.unwrap_or(ALONE)].objects.remove(0),
            });
        }
        parts.into_iter().for_each(|part| compiled.absorb(part));
        compiled
    }

    fn attempt(self, members: &[&Member], compiled: &mut Compiled) -> Result<Vec<Next>> {
        let Self { task, passes, batch } = self;
        let (hosts, devices) = task.join(
            || host::compile(task, passes, &input(members), members),
            || {
                let texts = Vec::from_iter(members.iter().map(|member| Digest::of(text::batch(&[member]))));
                task.map(&Vec::from_iter(&passes.devices), |device| {
                    Begun::new(BackEnd { task, device }, members, &texts, batch.exact)
                })
            },
        );
        let (hosts, host_log) = match hosts? {
            host::Outcome::Objects(objects, log) => (objects, log),
            host::Outcome::Intruders(intruders) => {
                let mut next = Vec::from_iter(members.iter().map(|_| Next::Again(0)));
                intruders.into_iter().for_each(|(index, reason)| next[index] = Next::Alone(reason));
                return Ok(next);
            }
        };
        let devices = devices.into_iter().collect::<Result<Vec<_>>>()?;
        let kernels =
            hosts.iter().map(|host| host.as_ref().map(|host| &*host.kernels).map_err(String::clone));
        let kernels = Vec::from_iter(kernels);
        let mut code_objects = Vec::new();
        for outcome in task.map(&devices, |device| device.finish(&kernels)) {
            let mut outcome = outcome?;
            // Such code objects are loaded one by one, and their kernels looked up by name.
            if passes.device_only && outcome.findings.has_strays {
                outcome
                    .code_objects
                    .fill(Err("a kernel that no host code launches may be its own".to_owned()));
            }
            compiled.warnings.push(outcome.warnings);
            compiled.notes.extend(outcome.findings.notes);
            code_objects.push(outcome.code_objects);
        }
        compiled.warnings.push(host_log);
        let assemble = |(index, host): (usize, Share<host::Object>)| {
            let own: Share<Vec<_>> = code_objects.iter().map(|all| all[index].clone()).collect();
            Ok(match (host, own) {
                (Ok(host), Ok(own)) => Next::Done(task.spill(&passes.assemble(host.blob.as_ref(), &own)?)?),
                (Err(reason), _) | (_, Err(reason)) => Next::Alone(reason),
            })
        };
        hosts.into_iter().enumerate().map(assemble).collect()
    }

    /// The units that the errors name are compiled alone, where they work or fail with the compiler's own message.
    /// If the errors name none, the batch is halved.
    fn find_fault(self, members: &[&Member], error: &Error, compiled: &mut Compiled) -> Result<Vec<Next>> {
        let errors = match error {
            Error::Engine(engine::Error::Failed { log, .. }) => errors_with_notes(log),
            _ => Vec::new(),
        };
        let names = |error: &String, member: &Member| member.is_named_in(error, self.task);
        if errors.first().is_some_and(|first| !members.iter().any(|member| names(first, member))) {
            // With a broken header every unit fails in the same way, and one message is enough.
            let headers = source_input(
                format!("the headers of {}", members[0].unit.name),
                text::headers(&members[..1]),
                &members[..1],
            );
            if let Err(error) = self.passes.compile(self.task, &headers) {
                return Err(self
                    .batch
                    .compile_alone(self.task, &members[..1])
                    .objects
                    .remove(0)
                    .err()
                    .unwrap_or(error));
            }
        }
        let blame = |member: &&Member| match errors.iter().find(|error| names(error, member)) {
            Some(error) => {
                let message =
                    error.lines().next().and_then(|line| line.split_once("error: ")).unwrap_or_default().1;
                Next::Alone(format!("its batch did not compile: {message}"))
            }
            None => Next::Again(0),
        };
        let next = Vec::from_iter(members.iter().map(blame));
        if next.iter().any(|next| matches!(next, Next::Alone(_))) {
            return Ok(next);
        }
        compiled
            .notes
            .push((subject(members), "the batch failed or ran out of memory, and was halved".to_owned()));
        Ok((0..members.len()).map(|index| Next::Again(2 * index / members.len())).collect())
    }
}

/// Each error of a compiler's log, with the notes that follow it.
fn errors_with_notes(log: &str) -> Vec<String> {
    let mut messages: Vec<(bool, String)> = Vec::new();
    for line in log.split_inclusive('\n') {
        match messages.last_mut() {
            Some((_, message)) if !line.contains("error: ") && !line.contains("warning: ") => {
                *message += line
            }
            _ => messages.push((line.contains("error: "), line.to_owned())),
        }
    }
    messages.into_iter().filter_map(|(is_error, message)| is_error.then_some(message)).collect()
}
