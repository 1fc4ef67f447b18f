//! OpenCL sources to assembly text and code objects.
//!
//! The source is compiled once, to text, and the code object is assembled from that text.

mod builtins;

use std::path::PathBuf;

use amdgpu::Target;
use engine::{Blob, Cost, Outputs, Roots, Task};

use crate::{
    Error, Result, Search, Source, assemble, driver,
    job::Job,
    pass::{Input, OUTPUT, Pass, subject},
    rocm,
};

const ASSEMBLY: &str = "assembly";
const OBJECT: &str = "kernels.o";

/// The compiler and the device libraries. HIP is not needed.
pub struct Compiler {
    clang: PathBuf,
    device_libraries: PathBuf,
}

/// The commands for one target.
pub struct Pipeline {
    pub target: Target,
    /// What the driver said about the flags.
    pub warnings: String,
    compile: Job,
    link: Job,
}

pub struct Compiled {
    pub assembly: Blob,
    pub code_object: Blob,
    /// What the compiler printed, if it ran in this build.
    pub warnings: String,
}

impl Compiler {
    pub fn find(search: &Search) -> Result<Self> {
        let rocm = search.rocm.clone().or(search.rocm().ok()).unwrap_or(rocm::DEFAULT_FOLDER.into());
        let clang = search
            .compiler(Some(&rocm))
            .map_err(|error| error.with_hint("set LLVM_DIR to the folder that holds `clang`"))?;
        let device_libraries = search.folder_of_library("opencl", Some(&rocm), &clang).map_err(|error| {
            error.with_hint("install ROCm's device libraries, or set OCL_BITCODE_DIR to their folder")
        })?;
        Ok(Self { clang, device_libraries })
    }

    /// Adds the trees that may move without changing a key.
    pub fn add_roots(&self, roots: Roots) -> Result<Roots> {
        rocm::add_roots(roots.with_installed("bitcode", &self.device_libraries), None, &self.clang)
    }

    pub fn pipeline(&self, task: &Task, target: &Target, flags: &[String]) -> Result<Pipeline> {
        let libraries = self.device_libraries.display();
        let mut command =
            vec![self.clang.display().to_string(), format!("--rocm-device-lib-path={libraries}")];
        command.extend(rocm::device_arguments(target));
        command.extend(["-Xclang", "-finclude-default-header"].map(String::from));
        command.extend_from_slice(flags);
        command.extend(["-x", "cl", "/dev/null", "-o", OUTPUT].map(String::from));
        let answer = driver::ask(task, &command).map_err(|error| match error {
            Error::Refused { log, .. } if log.contains("cannot find ROCm device library") => Error::Unsupported(format!(
                "`{libraries}` lacks a device library for `{target}`:\n{log}hint: set OCL_BITCODE_DIR to a folder \
                 that also has `ocml`, `ockl` and the `oclc_*` files for this target"
            )),
            other => other,
        })?;
        driver::check_code_object_version(&answer.jobs, std::slice::from_ref(target))?;
        match &answer.jobs[..] {
            [compile, link] if compile.has("-emit-obj") => Ok(Pipeline {
                target: target.clone(),
                warnings: answer.warnings,
                compile: assemble::printing(compile),
                link: link.clone().replacing(&compile.outputs().concat(), &[OBJECT]).with(["--threads=1"]),
            }),
            _ => Err(Error::Unsupported(
                "with these flags clang does not compile one source and link it; leave out other inputs, and \
                 flags such as `-c`, `-S`, `-flto` and `-save-temps`"
                    .to_owned(),
            )),
        }
    }
}

impl Pipeline {
    /// `first` is the same for all targets of a build, which share what it finds out about the source.
    pub fn compile(&self, task: &Task, source: &Source, first: &Self) -> Result<Compiled> {
        let (path, file) = source.place(task.engine().roots())?;
        let input = Input {
            subject: name(source),
            path,
            files: Vec::from_iter(file),
            cuid: String::new(),
            estimate: Cost::new(0.2, 120),
        };
        let whole = self.pass(&input, &self.compile).action();
        let key = task
            .key(&whole)?
            .with("wavekiln", crate::own_code(task)?)
            .with("the link", task.key(&self.link.clone().action("", "", Cost::default()))?.digest());
        let outputs = task.memo(Some(&whole.label()), &key, |task| {
            let quick = builtins::in_use(task, self, first, &input)
                .and_then(|action| action.map(|action| self.build(task, &action)).transpose());
            match quick {
                Ok(Some(outputs)) => Ok(outputs),
                Err(error) if !error.is_command_failure() => Err(error),
                // The plain command works, or fails with the message that the user expects.
                _ => self.build(task, &whole),
            }
        })?;
        Ok(Compiled {
            assembly: outputs.file(ASSEMBLY)?.clone(),
            code_object: outputs.file(OUTPUT)?.clone(),
            warnings: if outputs.cached { String::new() } else { outputs.log },
        })
    }

    fn build(&self, task: &Task, compile: &engine::Action) -> Result<Outputs> {
        let compiled = task.execute(compile)?;
        let assembly = compiled.file(OUTPUT)?.clone();
        let object = assemble::run(task, &self.compile, &compile.subject, assembly.clone())?;
        let mut link = self.link.clone().action("device link", &compile.subject, Cost::new(0.02, 80));
        link.inputs.insert(OBJECT.to_owned(), object);
        let mut outputs = task.execute(&link)?;
        outputs.files.insert(ASSEMBLY.to_owned(), assembly);
        outputs.log.insert_str(0, &compiled.log);
        Ok(outputs)
    }

    fn pass<'a>(&'a self, input: &'a Input, job: &'a Job) -> Pass<'a> {
        Pass { input, job, target: Some(&self.target) }
    }

    pub fn label(&self, source: &Source) -> String {
        subject(&name(source), Some(&self.target))
    }
}

fn name(source: &Source) -> String {
    match source {
        Source::File(path) => path.display().to_string(),
        Source::Generated { file_name, .. } => file_name.clone(),
    }
}
