//! The compiler and the assembler, found where TensileCreateLibrary would find them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use amdgpu::{Target, bundle};
use anyhow::{Context, Result};
use batch::DeviceCompiler;
use engine::{Digest, Key, Task};
use toolchain::{Search, Step, find_program};

use crate::Request;
use crate::adapter::{Description, Probe};

/// The first HIP with which Tensile asks the linker for a build id.
const BUILD_ID_SINCE: (u32, u32) = (5, 3);

pub(crate) struct Tools {
    pub assembler: PathBuf,
    pub assembler_digest: Digest,
    pub hip_version: (u32, u32),
    /// The compiler and its flags.
    compile: Vec<String>,
}

/// How one processor's assembly becomes code objects.
pub(crate) struct Assembler {
    /// By wavefront size.
    pub assemble: BTreeMap<u32, (Step, Digest)>,
    pub link: Step,
}

pub(crate) fn find_assembler(request: &Request) -> Result<PathBuf> {
    match &request.assembler {
        Some(name) => {
            Ok(find_program("the assembler", &in_rocm(request, name), "name a clang with `--assembler`")?)
        }
        None => Search::default()
            .compiler(Some(&request.rocm))
            .context("there is no assembler; name one with `--assembler`"),
    }
}

/// A bare name means ROCm's program, if it has one.
fn in_rocm(request: &Request, program: &Path) -> PathBuf {
    let folders =
        ["bin", "llvm/bin", "lib/llvm/bin"].into_iter().filter(|_| program.components().count() == 1);
    folders
        .map(|folder| request.rocm.join(folder).join(program))
        .find(|path| path.is_file())
        .unwrap_or(program.to_owned())
}

impl Tools {
    /// `target` is any that the compiler supports.
    pub fn find(task: &Task, request: &Request, tensile: &Description, target: &Target) -> Result<Self> {
        let name = request.compiler.as_deref().unwrap_or(tensile.default_compiler.as_ref());
        let compiler =
            find_program("the HIP compiler", &in_rocm(request, name), "name it with `--cxx-compiler`")?;
        let device_only: &[_] =
            if compiler.ends_with("hipcc") { &["--genco"] } else { &["--cuda-device-only", "-O3"] };
        let headers = request.package.join("Source");
        let mut compile =
            vec![text(&compiler)?, "-D__HIP_HCC_COMPAT_MODE__=1".into(), "-I".into(), text(&headers)?];
        compile.extend(device_only.iter().map(|&flag| flag.to_owned()));

        let hip_version = DeviceCompiler::new(task, &compile, target)?.hip_version;
        let hip_version =
            hip_version.with_context(|| format!("`{}` finds no HIP; set ROCM_PATH", compiler.display()))?;
        if hip_version >= BUILD_ID_SINCE {
            compile.extend(["-Xoffload-linker", "--build-id"].map(String::from));
        }
        let assembler = find_assembler(request)?;
        // Tensile's trial snippets are linked too.
        let mut steps = Key::default();
        for mode in [&["-x", "assembler", "-c"][..], &[]] {
            let mut command = vec![text(&assembler)?];
            command.extend(
                ["-target", "amdgcn-amd-amdhsa", "-o", "kernel"].iter().chain(mode).map(ToString::to_string),
            );
            steps = steps.with("a step", Step::new(task, &command)?.digest(task)?);
        }
        let assembler_digest = steps.digest();
        Ok(Self { assembler, assembler_digest, hip_version, compile })
    }

    pub fn compiler(&self, task: &Task, target: &Target) -> Result<DeviceCompiler> {
        Ok(DeviceCompiler::new(task, &self.compile, target)?)
    }

    pub fn assembler(&self, task: &Task, probe: &Probe) -> Result<Assembler> {
        let step =
            |args: &[String]| anyhow::Ok(Step::new(task, &[&[text(&self.assembler)?], args].concat())?);
        let mut assemble = BTreeMap::new();
        for (&lanes, args) in &probe.assemble {
            let step = step(args)?;
            let digest = step.digest(task)?;
            assemble.insert(lanes, (step, digest));
        }
        Ok(Assembler { assemble, link: step(&probe.link)? })
    }

    pub fn bundle_format(&self) -> bundle::Format {
        toolchain::compressed_format(Some(self.hip_version))
    }
}

pub(crate) fn text(path: &Path) -> Result<String> {
    Ok(path.to_str().ok_or_else(|| engine::Error::PathEncoding(path.to_owned()))?.to_owned())
}
