//! A scratch folder in which to run LLVM's tools, and the settings of the property tests.

use std::path::PathBuf;
use std::process::{Command, Output};

use amdgpu::{Change, CodeObject, Found, Target};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

/// What the sources need of HIP's headers, which would take most of the compile time.
const PRELUDE: &str = r#"
#define KERNEL extern "C" __attribute__((global)) void
#define DEVICE __attribute__((device))
#define CALLEE static DEVICE __attribute__((noinline))
struct dim3 { unsigned x, y, z; };
extern "C" int hipLaunchKernel(const void*, dim3, dim3, void**, unsigned long, struct ihipStream_t*);
"#;

pub const HIP: &str = "clang++ -x hip -nogpuinc -nogpulib -O2 -fPIC -cuid=test";

pub struct Lab(tempfile::TempDir);

impl Lab {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs_err::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs_err::write(self.path(name), contents).unwrap();
    }

    pub fn write_source(&self, name: &str, source: &str) {
        self.write(name, format!("{PRELUDE}{source}"));
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs_err::read(self.path(name)).unwrap()
    }

    pub fn try_run(&self, command: &str) -> Output {
        let mut words = command.split_whitespace();
        let output = Command::new(words.next().unwrap()).args(words).current_dir(self.0.path()).output();
        output.unwrap_or_else(|error| panic!("cannot run `{command}`: {error}"))
    }

    pub fn run(&self, command: &str) -> String {
        let output = self.try_run(command);
        assert!(output.status.success(), "`{command}`: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// A relocatable code object. `arguments` is a target, and then any flags.
    pub fn compile(&self, source: &str, arguments: &str) -> Vec<u8> {
        self.write_source("unit.hip", source);
        let device_only = "--offload-device-only --no-gpu-bundle-output";
        self.run(&format!(
            "{HIP} {device_only} --offload-arch={arguments} -S -Xclang -emit-obj unit.hip -o unit.o"
        ));
        self.read("unit.o")
    }

    pub fn assemble(&self, source: &str, arguments: &str) -> Vec<u8> {
        self.write("unit.s", source);
        self.run(&format!(
            "llvm-mc -triple=amdgcn-amd-amdhsa -filetype=obj -mcpu={arguments} unit.s -o unit.o"
        ));
        self.read("unit.o")
    }

    /// Also leaves the result in `linked.co`.
    pub fn link(&self, objects: &[Vec<u8>], flags: &str) -> Vec<u8> {
        let mut command = format!("ld.lld -shared {flags} -o linked.co");
        for (index, object) in objects.iter().enumerate() {
            self.write(&format!("input{index}.o"), object);
            command += &format!(" input{index}.o");
        }
        self.run(&command);
        self.read("linked.co")
    }

    pub fn build(&self, source: &str, arguments: &str) -> Vec<u8> {
        self.link(&[self.compile(source, arguments)], "")
    }
}

pub fn target(id: &str) -> Target {
    id.parse().unwrap()
}

pub fn found(objects: &[&[u8]]) -> Vec<Found> {
    let found =
        |bytes| Found { file: "file".into(), member: None, object: CodeObject::parse(bytes).unwrap() };
    objects.iter().copied().map(found).collect()
}

/// How the kernel named `k` differs between two code objects.
pub fn changes(a: &[u8], b: &[u8]) -> Vec<Change> {
    let (a, b) = (found(&[a]), found(&[b]));
    assert!(a[0].object.kernels.iter().any(|kernel| kernel.name == "k"));
    amdgpu::compare(&a, &b).iter().filter(|d| d.kernel == "k").map(|d| d.change).collect()
}

#[track_caller]
pub fn assert_error<T>(result: amdgpu::Result<T>, expected: &str) {
    let message = result.err().expect("an error").to_string();
    assert!(message.contains(expected), "{message}");
}

pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// Copies of `original` with a few bytes, or runs of them, overwritten.
pub fn corrupted(original: Vec<u8>) -> impl Strategy<Value = Vec<u8>> {
    let value = prop_oneof![Just(0), Just(0xff), any::<u8>()];
    prop::collection::vec((0..original.len(), prop_oneof![Just(1), Just(8)], value), 1..5).prop_map(
        move |edits| {
            let mut bytes = original.clone();
            for (start, length, value) in edits {
                bytes.iter_mut().skip(start).take(length).for_each(|byte| *byte = value);
            }
            bytes
        },
    )
}
