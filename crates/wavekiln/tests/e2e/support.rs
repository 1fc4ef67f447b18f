//! A folder with its own cache, and the commands that tests run in it.

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
    process::Command,
    sync::OnceLock,
};

use rustix::process::Pid;

pub const WAVEKILN: &str = env!("CARGO_BIN_EXE_wavekiln");

pub const REPOSITORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// With [`HIP`] in place of HIP's own headers, a compile takes a thirtieth of the time.
pub const LIGHT: &str = "-O3 -nogpuinc -Iinclude";

const HIP: &str = r#"#pragma once
#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
#define __shared__ __attribute__((shared))
struct dim3 { unsigned x, y, z; dim3(unsigned x = 1) : x(x), y(1), z(1) {} };
extern "C" int __hipPushCallConfiguration(dim3, dim3, unsigned long = 0, struct ihipStream_t* = nullptr);
extern "C" int hipLaunchKernel(const void*, dim3, dim3, void**, unsigned long, struct ihipStream_t*);
extern "C" int printf(const char*, ...);
template <int Steps> __device__ int mix(int x) { for (int i = 0; i < Steps; ++i) x = x * 31 + i; return x; }
template <int Steps> __global__ void fill(int* p) { p[__builtin_amdgcn_workitem_id_x()] = mix<Steps>(*p); }
template <int Steps> void launch() { fill<Steps><<<Steps + 1, 64>>>(nullptr); }
"#;

pub fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set; run the tests with `make test`"))
}

/// The plain compiler, as the start of a command line.
pub fn clang() -> String {
    let rocm = variable("ROCM_PATH");
    shlex::try_join([format!("{rocm}/llvm/bin/clang++").as_str(), &format!("--rocm-path={rocm}")]).unwrap()
}

/// Builds the sources of [`Project::with_sources`].
pub fn library_command(options: &str) -> String {
    format!("wavekiln lib src/*.cpp --arch gfx942 {options} -- {LIGHT}")
}

/// The folder of the stand-in runtime, which is built at first use.
pub fn standin() -> &'static Path {
    static FOLDER: OnceLock<PathBuf> = OnceLock::new();
    FOLDER.get_or_init(|| {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("standin");
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/standin/build.sh");
        assert!(Command::new(script).arg(&folder).status().unwrap().success());
        folder
    })
}

#[track_caller]
pub fn assert_says(printed: &str, parts: &[&str]) {
    for part in parts {
        assert!(printed.contains(part), "`{part}` is missing from:\n{printed}");
    }
}

/// Waits for something that another process does.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = std::time::Instant::now() + std::time::Duration::from_secs(120);
    while !condition() {
        assert!(std::time::Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
}

pub struct Project {
    _folder: tempfile::TempDir,
    pub root: PathBuf,
    pub cache: PathBuf,
}

pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Project {
    /// The folder's name is awkward on purpose.
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let project = Self {
            root: folder.path().join("my prøject"),
            cache: folder.path().join("cache"),
            _folder: folder,
        };
        project.write("include/hip.hpp", HIP);
        project
    }

    /// `src/0.cpp` and so on, each with a kernel.
    pub fn with_sources(count: usize) -> Self {
        let project = Self::new();
        (0..count).for_each(|n| {
            project.source(&format!("src/{n}.cpp"), &format!("void f{n}() {{ launch<{n}>(); }}"))
        });
        project
    }

    /// The processes that this project's builds have started, whose working folders are below its cache.
    pub fn actions(&self) -> Vec<Pid> {
        let action = |entry: std::fs::DirEntry| {
            std::fs::read_link(entry.path().join("cwd"))
                .ok()
                .filter(|folder| folder.starts_with(&self.cache))?;
            Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)
        };
        std::fs::read_dir("/proc").unwrap().flatten().filter_map(action).collect()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), content).unwrap();
    }

    /// A source that includes the light HIP header.
    pub fn source(&self, name: &str, text: &str) {
        self.write(name, format!("#include \"hip.hpp\"\n{text}\n"));
    }

    pub fn bytes(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    pub fn read(&self, name: &str) -> String {
        String::from_utf8(self.bytes(name)).unwrap()
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        // A file written within the same tick of the file clock as a compile's start would keep its result out of the cache.
        std::thread::sleep(std::time::Duration::from_millis(10));
        let path = format!("{}:{}", Path::new(WAVEKILN).parent().unwrap().display(), variable("PATH"));
        let mut command = Command::new(program);
        command.current_dir(&self.root).env("WAVEKILN_CACHE", &self.cache).env("PATH", path);
        for name in [
            "MAKEFLAGS",
            "CARGO_MAKEFLAGS",
            "GPU_TARGETS",
            "POOLING_CONFIG_FILE",
            "LLVM_DIR",
            "OCL_BITCODE_DIR",
            "OPENCL_VER",
            "WAVEKILN_PREFETCH",
            "WAVEKILN_BASE",
            "WAVEKILN_EXPLAIN",
            "WAVEKILN_REMOTE",
            "WAVEKILN_REMOTE_CACHE",
        ] {
            command.env_remove(name);
        }
        command
    }

    /// Runs a shell command line, with `wavekiln` on its path.
    pub fn try_run(&self, line: &str) -> Ran {
        let output = self.command("bash").args(["-euo", "pipefail", "-c", line]).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Ran { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }

    #[track_caller]
    pub fn run(&self, line: &str) -> Ran {
        let ran = self.try_run(line);
        assert_eq!(ran.code, Some(0), "{line}\n{}{}", ran.stdout, ran.stderr);
        ran
    }

    /// The command must fail cleanly, and say each of `expected`.
    #[track_caller]
    pub fn fails(&self, line: &str, expected: &[&str]) -> Ran {
        let ran = self.try_run(line);
        let said = format!("{}{}", ran.stdout, ran.stderr);
        assert!(matches!(ran.code, Some(1 | 2)), "{line} ended with {:?}\n{said}", ran.code);
        assert!(expected.iter().all(|part| said.contains(part)), "{line} did not say {expected:?}\n{said}");
        ran
    }

    /// The command must succeed, and say each of `expected`. Returns all that it printed.
    #[track_caller]
    pub fn says(&self, line: &str, expected: &[&str]) -> String {
        let ran = self.run(line);
        let printed = ran.stdout + &ran.stderr;
        assert_says(&printed, expected);
        printed
    }

    /// Replaces the first `old` in a file.
    #[track_caller]
    pub fn edit(&self, name: &str, old: &str, new: &str) {
        let text = self.read(name);
        assert!(text.contains(old), "`{name}` has no `{old}`");
        self.write(name, text.replacen(old, new, 1));
    }

    /// Every file below a folder, with its digest.
    pub fn files(&self, folder: &str) -> String {
        self.run(&format!(
            "cd '{folder}'; find . -type f ! -name TensileManifest.txt -print0 | sort -z | xargs -0 sha256sum"
        ))
        .stdout
    }

    /// Takes `count` solutions from each of rocBLAS's logic files that match.
    pub fn add_logic(&self, count: usize, patterns: &[&str]) {
        let sample = format!("\"$TENSILE_PYTHON\" '{REPOSITORY}/bench/tensile_sample.py'");
        self.run(&format!("{sample} \"$TENSILE_LOGIC\" logic {count} '{}'", patterns.join("' '")));
    }

    /// Runs a program on the stand-in runtime, and returns what it printed with its launches.
    pub fn run_on_standin(&self, line: &str) -> (Ran, String) {
        self.write("launches", "");
        let ran = self.try_run(&format!(
            "LD_LIBRARY_PATH='{}' STANDIN_EAGER=1 STANDIN_LOG=launches {line}",
            standin().display()
        ));
        (ran, self.read("launches"))
    }

    /// Links a program from `main.cpp` and a library, and runs it.
    #[track_caller]
    pub fn run_with(&self, library: &str) -> (String, String) {
        self.run(&format!(
            "{} -Iinclude main.cpp {library} --hip-link -fuse-ld=lld -Wl,-rpath,. -o main",
            clang()
        ));
        let (ran, launches) = self.run_on_standin("./main");
        assert_eq!(ran.code, Some(0), "{}", ran.stderr);
        (ran.stdout, launches)
    }

    /// Builds `plain.a` as the recipes do, with one compile for each source.
    pub fn plain_library(&self, sources: &str, flags: &str) {
        let compile = format!("{} -x hip {flags} -c \"$s\" -o \"plain/$(basename \"$s\").o\"", clang());
        self.run(&format!("rm -rf plain plain.a; mkdir plain; for s in {sources}; do {compile}; done; llvm-ar qcs plain.a plain/*.o"));
    }

    /// Returns how many kernels there are.
    #[track_caller]
    pub fn same_kernels(&self, a: &str, b: &str) -> usize {
        self.run(&format!("wavekiln diff {a} {b}")).stdout.split(' ').next().unwrap().parse().unwrap()
    }
}

impl Ran {
    /// From `--explain`: the host and device passes that ran, in order of name.
    pub fn passes(&self) -> Vec<&str> {
        let labels =
            self.stderr.lines().filter_map(|line| Some(line.strip_prefix("explain: ")?.split_once(": ")?.0));
        let mut passes: Vec<_> = labels
            .filter(|label| label.starts_with("host pass") || label.starts_with("device pass"))
            .collect();
        passes.retain(|label| !self.stderr.contains(&format!("{label}: the new defines leave")));
        passes.sort_unstable();
        passes
    }

    /// From `--explain`: the way that a source took, with any reason.
    #[track_caller]
    pub fn way(&self, source: &str) -> &str {
        let start = format!("explain: {source}: compiled ");
        let way = self.stderr.lines().find_map(|line| line.strip_prefix(&start));
        way.unwrap_or_else(|| panic!("`{source}` was not compiled:\n{}", self.stderr))
    }

    /// From `--explain`: how many sources were merged, forked and compiled alone.
    pub fn ways(&self) -> [usize; 3] {
        ["merged", "forked", "alone"].map(|way| self.stderr.matches(&format!(": compiled {way}")).count())
    }

    /// From `--explain`: how many steps of this kind ran.
    pub fn steps(&self, kind: &str) -> usize {
        self.stderr.lines().filter(|line| line.starts_with(&format!("explain: {kind} "))).count()
    }
}
