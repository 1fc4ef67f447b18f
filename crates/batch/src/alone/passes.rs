//! A HIP compile as independent passes: one for the host, and one for each target.
//!
//! The driver compiles the device code first and hands the fat binary to the host pass. Here the host pass gets a
//! placeholder instead, which is replaced in its object afterwards, so that each pass is cached by itself.

use amdgpu::{Target, bundle::Format};
use engine::{Action, Blob, Cost, Key, Outputs, Task};

use toolchain::{
    Result,
    headers::DEPFILE,
    job::Job,
    pass::{Input, OUTPUT, PLACEHOLDER, Pass, subject},
    prefetch,
};

#[derive(Clone)]
pub(crate) struct Passes {
    /// `None` with `--offload-device-only`, when the result is the fat binary.
    pub host: Option<Job>,
    pub devices: Vec<Device>,
    pub format: Format,
}

#[derive(Clone)]
pub(crate) struct Device {
    pub target: Target,
    pub compile: Job,
    link: Job,
    /// Its instruction prefetches are to be patched.
    pub prefetch: bool,
}

/// One source compiled alone.
pub(crate) struct Object {
    pub blob: Blob,
    pub log: String,
    /// One for each pass.
    pub depfiles: Vec<Blob>,
    /// No compiler had to run.
    pub cached: bool,
}

impl Passes {
    /// `None` unless the jobs are a compile and a link for each target, the bundler, and perhaps the host's compile.
    /// `compressed` is the format that `--offload-compress` should give.
    pub fn recognise(jobs: &[Job], compressed: Format, prefetch: bool) -> Option<Self> {
        let (device_jobs, rest) =
            jobs.split_at(jobs.iter().position(|job| job.program_name().contains("offload-bundler"))?);
        let (bundler, host) = match rest {
            [bundler] => (bundler, None),
            [bundler, host] if host.has("-emit-obj") => (bundler, Some(host)),
            _ => return None,
        };
        let known =
            ["-type=o", "-bundle-align=4096", "-targets=", "-input=", "-output=", "--compress", "-compress"];
        if bundler.clone().without(&known).args.len() > 1
            || bundler.find(&["--compression", "-compression"]).is_some()
        {
            return None;
        }
        let ids = bundler.find(&["-targets="])?.split(',').skip(1);
        let targets: Vec<Target> = ids
            .map(|id| id.strip_prefix("hipv4-amdgcn-amd-amdhsa--")?.parse().ok())
            .collect::<Option<_>>()?;
        if device_jobs.len() != 2 * targets.len() {
            return None;
        }
        let device = |(pair, target): (&[Job], Target)| {
            let (compile, link) = (&pair[0], &pair[1]);
            let object = compile.value("-o").filter(|object| compile.has("-emit-obj") && link.has(object))?;
            let link = link.clone().replacing(object, &[DEVICE_OBJECT]).writing(OUTPUT);
            (compile.value("-target-cpu") == Some(target.processor())).then(|| Device {
                target,
                compile: compile.clone(),
                link,
                prefetch: prefetch && prefetch::applies_to(compile),
            })
        };
        const EMBED: &str = "-fcuda-include-gpubinary";
        Some(Self {
            host: host.map(|host| host.clone().without_options(&[EMBED]).with([EMBED, PLACEHOLDER])),
            devices: device_jobs.chunks(2).zip(targets).map(device).collect::<Option<_>>()?,
            format: if is_compressing(bundler) { compressed } else { Format::Plain },
        })
    }

    /// Everything that decides what these passes make of `input`, apart from its headers.
    pub fn key(&self, task: &Task, kind: &str, input: &Input) -> Result<Key> {
        let mut key = Key::new(kind);
        for job in self.host.iter().chain(self.devices.iter().map(|device| &device.compile)) {
            key = key.with("the pass", task.key(&Pass { input, job, target: None }.action())?.digest());
        }
        self.with_later_steps(task, key)
    }

    /// Adds everything that decides what becomes of the passes' objects.
    pub fn with_later_steps(&self, task: &Task, key: Key) -> Result<Key> {
        let key = key
            .with("wavekiln", toolchain::own_code(task)?)
            .with("the bundle format", format!("{:?}", self.format));
        self.devices.iter().try_fold(key, |key, device| Ok(key.with("the link", device.link_key(task)?)))
    }

    pub fn compile(&self, task: &Task, input: &Input) -> Result<Object> {
        let (host, devices) = task.join(
            || self.host.as_ref().map(|host| Pass { input, job: host, target: None }.run(task)).transpose(),
            || {
                task.map(&self.devices, |device| -> Result<_> {
                    let mut compiled = device.compile_source(task, input)?;
                    let linked = device.link(task, &input.subject, compiled.file(OUTPUT)?)?;
                    compiled.log += &linked.log;
                    Ok((linked.file(OUTPUT)?.clone(), compiled))
                })
            },
        );
        let (code_objects, mut passes): (Vec<_>, Vec<_>) = devices.into_iter().collect::<Result<_>>()?;
        let host = host?;
        let blob = self.assemble(host.as_ref().map(|host| host.file(OUTPUT)).transpose()?, &code_objects)?;
        passes.extend(host);
        let depfiles = passes.iter().map(|pass| pass.file(DEPFILE).cloned()).collect::<Result<_, _>>()?;
        let log = passes.iter().map(|pass| pass.log.as_str()).collect();
        Ok(Object { blob, log, depfiles, cached: passes.iter().all(|pass| pass.cached) })
    }

    /// Bundles one code object for each device, and puts the bundle into the host's object.
    pub fn assemble(&self, host: Option<&Blob>, code_objects: &[Blob]) -> Result<Blob> {
        let contents = code_objects.iter().map(Blob::bytes).collect::<Result<Vec<_>, _>>()?;
        let entries: Vec<_> = self
            .devices
            .iter()
            .zip(&contents)
            .map(|(device, bytes)| (device.target.clone(), bytes.as_slice()))
            .collect();
        let fat_binary = amdgpu::bundle::write(&entries, self.format)?;
        Ok(Blob::new(match host {
            Some(host) => amdgpu::edit::embed_fat_binary(&host.bytes()?, &fat_binary)?,
            None => fat_binary,
        }))
    }
}

/// Before LLVM 22, the bundler's flag has one dash.
pub(crate) fn is_compressing(job: &Job) -> bool {
    job.has("--compress") || job.has("-compress")
}

pub(crate) const DEVICE_OBJECT: &str = "0.o";

impl Device {
    pub fn compile_source(&self, task: &Task, input: &Input) -> Result<Outputs> {
        let pass = Pass { input, job: &self.compile, target: Some(&self.target) };
        if !self.prefetch {
            return pass.run(task);
        }
        let subject = subject(&input.subject, pass.target);
        Pass { job: &prefetch::printing(pass.job), ..pass }.run_then(
            task,
            &prefetch::refinement(task)?,
            |task, outputs| prefetch::assemble(task, pass.job, &subject, OUTPUT, outputs),
        )
    }

    fn link_key(&self, task: &Task) -> Result<engine::Digest> {
        let key = task.key(&self.link.clone().action("", "", Cost::default()))?;
        Ok(key.with("patching prefetches", self.prefetch).digest())
    }

    /// Links a relocatable object into a code object.
    pub fn link(&self, task: &Task, name: &str, object: &Blob) -> Result<Outputs> {
        let action = self.link_action(name, object);
        if self.prefetch { prefetch::link(task, &action) } else { Ok(task.run(&action)?) }
    }

    pub fn link_action(&self, name: &str, object: &Blob) -> Action {
        let job = self.link.clone().with(["--threads=1"]);
        let mut action = job.action("device link", subject(name, Some(&self.target)), Cost::new(0.02, 80));
        action.inputs.insert(DEVICE_OBJECT.to_owned(), object.clone());
        action
    }
}
