//! Finds the compiler, HIP and the device libraries, in AMD's layout and in the distributions'.

use std::path::{Path, PathBuf};

use amdgpu::{Target, bundle::Format};
use engine::Roots;

use crate::{Error, Result};

/// What the user said about where things are. Anything said is used or refused, never passed over.
#[derive(Clone, Debug, Default)]
pub struct Search {
    pub rocm: Option<PathBuf>,
    pub compiler: Option<PathBuf>,
    pub device_libraries: Option<PathBuf>,
}

#[derive(Clone, Debug, serde::Serialize)]
pub struct Toolchain {
    pub rocm: PathBuf,
    pub compiler: PathBuf,
    pub device_libraries: PathBuf,
    /// Major and minor.
    pub hip_version: Option<(u32, u32)>,
}

/// The root of the user's own files, whose paths appear in the outputs without a prefix.
pub const BASE_ROOT: &str = "base";
/// The root under which actions find wavekiln's own binary.
pub const SELF_ROOT: &str = "self";
pub const DEFAULT_FOLDER: &str = "/opt/rocm";
/// How the device libraries' names ended in early releases. Clang's driver still knows it.
const OLD_LIBRARY_ENDING: &str = ".amdgcn.bc";

impl Search {
    pub fn rocm(&self) -> Result<PathBuf> {
        const HEADER: &str = "include/hip/hip_runtime.h";
        let folders =
            self.rocm.clone().map_or(vec![DEFAULT_FOLDER.into(), "/usr".into()], |folder| vec![folder]);
        let hint = "set ROCM_PATH to a ROCm installation, or run `make demo` to assemble one";
        let header = first_file("HIP", folders.iter().map(|folder| folder.join(HEADER)).collect(), hint)?;
        Ok(fs_err::canonicalize(ancestor(&header, 3))?)
    }

    pub fn compiler(&self, rocm: Option<&Path>) -> Result<PathBuf> {
        let candidates = match &self.compiler {
            Some(compiler) => program_candidates(compiler),
            None => {
                let bundled = rocm.iter().flat_map(|rocm| {
                    ["llvm/bin/clang++", "lib/llvm/bin/clang++"].map(|path| rocm.join(path))
                });
                bundled
                    .chain(
                        ["amdclang++", "clang++"].iter().flat_map(|name| program_candidates(name.as_ref())),
                    )
                    .collect()
            }
        };
        Ok(std::path::absolute(first_file("the compiler", candidates, "name a clang++ with `--compiler`")?)?)
    }

    pub fn device_libraries(&self, rocm: Option<&Path>, compiler: &Path) -> Result<PathBuf> {
        self.folder_of_library("ocml", rocm, compiler)
    }

    pub fn folder_of_library(&self, name: &str, rocm: Option<&Path>, compiler: &Path) -> Result<PathBuf> {
        let mut folders = Vec::from_iter(self.device_libraries.clone());
        if folders.is_empty() {
            let prefixes = ["", "lib/llvm", "llvm", "lib64", "lib", "lib/x86_64-linux-gnu"];
            let mut parents: Vec<_> =
                rocm.iter().flat_map(|rocm| prefixes.map(|prefix| rocm.join(prefix))).collect();
            let versions =
                std::fs::read_dir(llvm_folder(compiler).join("lib/clang")).into_iter().flatten().flatten();
            let mut resources: Vec<_> = versions.map(|entry| entry.path()).collect();
            resources.sort();
            parents.extend(resources.iter().rev().flat_map(|folder| [folder.join("lib"), folder.clone()]));
            folders.extend(parents.iter().map(|parent| parent.join("amdgcn/bitcode")));
        }
        let hint = "install ROCm's device libraries, or set HIP_DEVICE_LIB_PATH to their folder";
        let mut files: Vec<_> = folders.iter().map(|folder| folder.join(format!("{name}.bc"))).collect();
        let old_folder = self.device_libraries.clone().or(rocm.map(|rocm| rocm.join("lib")));
        files.extend(old_folder.map(|folder| folder.join(format!("{name}{OLD_LIBRARY_ENDING}"))));
        let library = first_file("the device libraries", files, hint)?;
        Ok(std::path::absolute(ancestor(&library, 1))?)
    }
}

impl Toolchain {
    pub fn find(search: &Search) -> Result<Self> {
        let rocm = search.rocm()?;
        let compiler = search.compiler(Some(&rocm))?;
        let device_libraries = search.device_libraries(Some(&rocm), &compiler)?;
        Ok(Self { hip_version: hip_version(&rocm), rocm, compiler, device_libraries })
    }

    /// Adds the trees that may move without changing a key.
    pub fn add_roots(&self, roots: Roots) -> Result<Roots> {
        add_roots(roots, Some(&self.rocm), &self.compiler)
    }

    /// As the compiler prints it.
    pub fn version(&self, task: &engine::Task) -> Result<String> {
        let command =
            [self.driver(), ["-Qunused-arguments", "-E", "-x", "c", "/dev/null"].map(String::from).into()]
                .concat();
        Ok(crate::driver::ask(task, &command)?.version)
    }

    /// What `--offload-compress` gives.
    pub fn compressed_format(&self) -> Format {
        compressed_format(self.hip_version)
    }

    /// The start of every driver command.
    pub fn driver(&self) -> Vec<String> {
        vec![
            self.compiler.display().to_string(),
            format!("--rocm-path={}", self.rocm.display()),
            format!("--rocm-device-lib-path={}", self.device_libraries.display()),
        ]
    }
}

pub fn add_roots(roots: Roots, rocm: Option<&Path>, compiler: &Path) -> Result<Roots> {
    let roots = rocm.into_iter().fold(roots, |roots, rocm| roots.with_installed("rocm", rocm));
    Ok(roots.with_installed("llvm", llvm_folder(compiler)).with(SELF_ROOT, std::env::current_exe()?))
}

/// Makes the driver work for one GPU, with no host.
pub fn device_arguments(target: &Target) -> [String; 2] {
    ["--target=amdgcn-amd-amdhsa".to_owned(), format!("-mcpu={target}")]
}

/// The newest bundle format that this HIP can load, unless clang's own variable asks for another.
pub fn compressed_format(hip_version: Option<(u32, u32)>) -> Format {
    match (std::env::var("COMPRESSED_BUNDLE_FORMAT_VERSION").as_deref(), hip_version) {
        (Ok("2"), _) => Format::Compressed2,
        (Ok("3"), _) | (_, Some((7.., _))) => Format::Compressed3,
        (_, Some(version)) if version < (6, 2) => Format::Plain,
        _ => Format::Compressed2,
    }
}

pub fn hip_version(rocm: &Path) -> Option<(u32, u32)> {
    let header = std::fs::read_to_string(rocm.join("include/hip/hip_version.h")).ok()?;
    let number = |name: &str| header.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok());
    Some((number("#define HIP_VERSION_MAJOR")?, number("#define HIP_VERSION_MINOR")?))
}

/// The absolute path of what a shell would run for `program`.
pub fn find_program(what: &'static str, program: &Path, hint: &'static str) -> Result<PathBuf> {
    Ok(std::path::absolute(first_file(what, program_candidates(program), hint)?)?)
}

/// Where a shell would look for `program`.
pub fn program_candidates(program: &Path) -> Vec<PathBuf> {
    if program.components().count() > 1 {
        return vec![program.to_owned()];
    }
    std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default())
        .map(|folder| folder.join(program))
        .collect()
}

fn llvm_folder(compiler: &Path) -> PathBuf {
    ancestor(&std::fs::canonicalize(compiler).unwrap_or(compiler.to_owned()), 2).to_owned()
}

fn ancestor(path: &Path, levels: usize) -> &Path {
    path.ancestors().nth(levels).unwrap_or(path)
}

pub fn first_file(what: &'static str, tried: Vec<PathBuf>, hint: &'static str) -> Result<PathBuf> {
    match tried.iter().find(|path| path.is_file()) {
        Some(found) => Ok(found.clone()),
        None => Err(Error::NotFound { what, tried, hint }),
    }
}
