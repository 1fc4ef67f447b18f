//! One run of the compiler over a source: the host's, or one target's.

use amdgpu::Target;
use engine::{Action, Blob, Cost, Outputs, Placement, Task};

use crate::{Error, Result, headers, job::Job, preprocessed};

pub const OUTPUT: &str = "wk-output";
/// Stands in for the fat binary in the host pass.
pub const PLACEHOLDER: &str = "wk-fat-binary";

pub const DEFINE_OPTIONS: [&str; 2] = ["-D", "-U"];
const DEFINES: &str = "wk-defines";

/// What a compiler reads, apart from headers in place.
#[derive(Clone)]
pub struct Input {
    pub subject: String,
    /// In rooted form, or one of `files`.
    pub path: String,
    pub files: Vec<(String, Blob)>,
    pub cuid: String,
    pub estimate: Cost,
}

impl Input {
    pub fn identify(&self, job: &Job) -> Job {
        let old = job.find(&["-cuid="]).unwrap_or("-cuid=");
        job.clone().replacing(old, &[format!("-cuid={}", self.cuid)])
    }
}

/// The kind of action that compiles a source for `target`, or for the host.
pub fn kind(target: Option<&Target>) -> &'static str {
    if target.is_some() { "device pass" } else { "host pass" }
}

pub fn subject(name: &str, target: Option<&Target>) -> String {
    target.map_or(name.to_owned(), |target| format!("{name} for {target}"))
}

#[derive(Clone, Copy)]
pub struct Pass<'a> {
    pub input: &'a Input,
    pub job: &'a Job,
    pub target: Option<&'a Target>,
}

impl Pass<'_> {
    /// Writes [`OUTPUT`] and a depfile, and has its headers discovered.
    pub fn action(self) -> Action {
        let Self { input, job, target } = self;
        let language = job.value("-x").unwrap_or("hip");
        let job = headers::with_depfile(input.identify(job).reading(language, &input.path).writing(OUTPUT));
        let mut action = headers::discovering(
            &job,
            job.clone().action(kind(target), subject(&input.subject, target), input.estimate),
        );
        action.inputs.extend(input.files.iter().cloned());
        if !action.inputs.contains_key(&input.path) {
            action.reads.push(input.path.clone());
        }
        if job.has(PLACEHOLDER) {
            action.inputs.insert(PLACEHOLDER.to_owned(), Blob::new("placeholder"));
        }
        action
    }

    /// The action, stopping after the preprocessor.
    fn preprocessor(self, options: &[&str]) -> Action {
        let job = self.job.clone().without(&["-emit-", "-S"]).with(options.iter().copied().chain(["-w"]));
        let action = Pass { job: &job, ..self }.action();
        Action { kind: "preprocessor", estimate: Cost::new(0.3, 150), placement: Placement::Here, ..action }
    }

    pub fn run(self, task: &Task) -> Result<Outputs> {
        self.run_then(task, "", |_, outputs| Ok(outputs))
    }

    /// Runs the action, and caches what `refine` makes of its outputs. `refinement` identifies that.
    ///
    /// CK's defines change with the list of targets, though most leave a given pass's text as it was. So each result
    /// is also filed under its command without the defines. A miss that finds one there preprocesses the source both
    /// ways, and takes it if the text is the same. A first build pays nothing for this.
    pub fn run_then(
        self,
        task: &Task,
        refinement: &str,
        refine: impl FnOnce(&Task, Outputs) -> Result<Outputs>,
    ) -> Result<Outputs> {
        let action = self.action();
        let key = |action: &Action| task.key(action).map(|key| key.with("the refinement", refinement));
        task.memo(Some(&action.label()), &key(&action)?, |task| {
            let bare = self.job.clone().without_options(&DEFINE_OPTIONS);
            let any_defines = key(&Pass { job: &bare, ..self }.action())?.with("the defines", "any");
            if let Some(mut earlier) =
                task.cached(&any_defines)?.filter(|_| !self.job.has("-debug-info-macro"))
            {
                let defines: Vec<String> = serde_json::from_slice(&earlier.file(DEFINES)?.bytes()?)?;
                if self.has_the_text_of(task, &bare.with(defines))? {
                    task.engine().explain(
                        &action.label(),
                        "the new defines leave its text as it was, so the earlier result stands",
                    );
                    earlier.files.remove(DEFINES);
                    return Ok(earlier);
                }
            }
            let outputs = refine(task, task.execute(&action)?)?;
            let defines =
                self.job.args.windows(2).filter(|pair| DEFINE_OPTIONS.contains(&pair[0].as_str())).flatten();
            let mut filed = outputs.clone();
            filed.files.insert(DEFINES.to_owned(), Blob::new(serde_json::to_vec(&Vec::from_iter(defines))?));
            task.cache_also(&any_defines, &filed)?;
            Ok::<_, Error>(outputs)
        })
    }

    fn has_the_text_of(self, task: &Task, other: &Job) -> Result<bool> {
        let fingerprint = |job: &Job| {
            let action = Pass { job, ..self }.preprocessor(&["-E", "-dD"]);
            let text = |outputs: Outputs| {
                Ok(Outputs {
                    log: preprocessed::fingerprint(&outputs.file(OUTPUT)?.bytes()?).to_string(),
                    ..Outputs::default()
                })
            };
            task.run_then::<Error>(&action, "fingerprint", text).map(|outputs| outputs.log)
        };
        match task.join(|| fingerprint(self.job), || fingerprint(other)) {
            (Ok(new), Ok(old)) => Ok(new == old),
            // The real pass gives the message.
            (Err(error), _) | (_, Err(error)) => error.is_command_failure().then_some(false).ok_or(error),
        }
    }
}
