//! `--prefetch`, and `wavekiln prefetch`. The expected operands are worked out in the comments, and read back with
//! llvm-objdump.

use std::collections::BTreeMap;

use crate::support::{LIGHT, Project, clang};

const PRELUDE: &str = r#"#include "inst_prefetch.hpp"
#define KERNEL extern "C" __global__ void
#define PAD(bytes) asm volatile(".rept %c0\ns_nop 1\n.endr" ::"n"((bytes) / 4));
#define P(...) INST_PREFETCH(__VA_ARGS__);
#define T(...) INST_PREFETCH_TARGET(__VA_ARGS__);
template <int Bytes> __device__ inline void hop() { P(a, 1) PAD(Bytes) T(a) }
template <int Bytes> __global__ void hops() { hop<Bytes>(); PAD(4) }
"#;

/// Each kernel's body, and its sites' offsets and lines. A kernel starts on a line, a prefetch takes 8 bytes, and the
/// final instruction 4. No lines means two `s_nop`.
const KERNELS: [(&str, &str, &[Site]); 11] = [
    // The label is at 256.
    ("forward", "P(a, 4) PAD(248) T(a) PAD(1020)", &[(256 - 8, 4)]),
    (
        "offsets",
        "P(a, 2, forward, 3) P(a, 32, CK_PREFETCH_DIR_FORWARD, -1) PAD(240) T(a) PAD(4096)",
        &[(256 + 384 - 8, 2), (256 - 128 - 16, 32)],
    ),
    // The label is at 644, in the line that ends at 768.
    ("backward", "P(a, 2, backward) PAD(636) T(a)", &[(512 - 8, 2)]),
    ("backward_offset", "P(a, 2, backward, -1) PAD(636) T(a)", &[(384 - 8, 2)]),
    // The label is at 288, and only the lines at 128 and 256 lie between.
    ("backward_clamped", "P(a, 8, backward) PAD(280) T(a)", &[(128 - 8, 2)]),
    // The label is at 128, and the end at exactly 384.
    ("clamped", "P(a, 32) PAD(120) T(a) PAD(252)", &[(128 - 8, 2)]),
    ("nothing", "P(a, 1, forward, 1) P(a, 2, backward) T(a)", &[(0, 0), (0, 0)]),
    // The labels are at 32 and 64.
    ("interleaved", "P(a, 1) P(b, 1) PAD(16) T(b) PAD(32) T(a)", &[(64 - 8, 1), (32 - 16, 1)]),
    (
        "copies",
        "hop<12>(); _Pragma(\"unroll\") for (int i = 0; i < 2; ++i) hop<20>();",
        &[(12, 1), (20, 1), (20, 1)],
    ),
    ("behind", "P(a, 3, forward, -1) P(b, 1) PAD(8) T(a) T(b)", &[(0, 3), (8, 1)]),
    // The end is at 140.
    ("unpaired", "T(a) P(a, 9, backward, 5) PAD(128)", &[(0, 2)]),
];

type Site = (i64, i64);

pub fn project() -> Project {
    let project = Project::new();
    project.run("wavekiln prefetch --print-header > include/inst_prefetch.hpp");
    project.source("include/marked.hpp", PRELUDE);
    let kernels = KERNELS.map(|(name, body, _)| format!("KERNEL {name}() {{ {body} }}"));
    source(&project, "k.cpp", &kernels.join("\n"));
    project
}

fn source(project: &Project, name: &str, text: &str) {
    project.write(name, format!("#include \"marked.hpp\"\n{text}\n"));
}

fn compile(launcher: &str, arguments: &str) -> String {
    format!("{launcher} {} -x hip {LIGHT} {arguments}", clang())
}

struct Instruction {
    address: i64,
    text: String,
    /// The comment after it, which holds its words and any branch target.
    detail: String,
}

/// By function.
fn disassemble(project: &Project, object: &str, target: &str) -> BTreeMap<String, Vec<Instruction>> {
    let listing = project.run(&format!(
        "llvm-objcopy -O binary --only-section=.hip_fatbin {object} fatbin
        clang-offload-bundler --unbundle --type=o --targets=hipv4-amdgcn-amd-amdhsa--{target} --input=fatbin --output=code
        llvm-objdump -d code"
    ));
    let (mut functions, mut name) = (BTreeMap::<_, Vec<_>>::new(), "");
    for line in listing.stdout.lines() {
        if let Some((text, (address, detail))) =
            line.split_once("// ").and_then(|(text, rest)| Some((text, rest.split_once(':')?)))
        {
            let instruction = Instruction {
                address: number(&format!("0x{address}")),
                text: text.trim().into(),
                detail: detail.into(),
            };
            functions.entry(name.to_owned()).or_default().push(instruction);
        } else if let Some((_, start)) = line.strip_suffix(">:").and_then(|line| line.split_once('<')) {
            name = start;
        }
    }
    functions
}

fn number(text: &str) -> i64 {
    text.strip_prefix("0x").map_or_else(|| text.parse(), |hex| i64::from_str_radix(hex, 16)).unwrap()
}

fn operands(instruction: &Instruction) -> Option<Site> {
    let (offset, length) =
        instruction.text.strip_prefix("s_prefetch_inst_pc_rel ")?.split_once(", null, ")?;
    Some((number(offset), number(length) + 1))
}

/// The sites of each function that has some. Everything else must be as in `plain`.
fn sites(project: &Project, plain: &str, patched: &str, target: &str) -> BTreeMap<String, Vec<Site>> {
    let (plain, patched) = (disassemble(project, plain, target), disassemble(project, patched, target));
    assert!(plain.keys().eq(patched.keys()));
    let mut sites = BTreeMap::<_, Vec<_>>::new();
    for ((name, before), after) in plain.iter().zip(patched.values()) {
        let mut after = after.iter();
        for old in before.iter().take_while(|old| old.text != "s_code_end") {
            let new = after.next().unwrap();
            if operands(old).is_none() {
                assert_eq!(old.detail, new.detail, "{name}");
                continue;
            }
            sites.entry(name.clone()).or_default().push(operands(new).unwrap_or_else(|| {
                assert_eq!([&new.text, &after.next().unwrap().text], ["s_nop 0"; 2]);
                (0, 0)
            }));
        }
    }
    sites
}

fn expected() -> BTreeMap<String, Vec<Site>> {
    KERNELS.iter().map(|(name, _, sites)| (name.to_string(), sites.to_vec())).collect()
}

#[test]
fn every_kind_of_site_is_patched_for_every_target_and_cached() {
    let project = project();
    let flags = "--offload-arch=gfx942,gfx1200,gfx1201 --offload-compress -c k.cpp";
    project.run(&compile("", &format!("{flags} -o plain.o")));
    let build = |options| {
        project.run(&compile(&format!("wavekiln cc --explain {options}"), &format!("{flags} -o k.o")))
    };
    build("");
    assert_eq!(project.same_kernels("plain.o", "k.o"), 33);
    assert_eq!(build("--prefetch").passes(), ["device pass k.o for gfx1200", "device pass k.o for gfx1201"]);
    project.run("rm k.o");
    let hit = build("--prefetch");
    assert!(!hit.stderr.contains("explain:"), "{}", hit.stderr);
    for warning in ["`a` in `unpaired`: no label", "`a` in `behind`: its region starts before"] {
        assert!(
            hit.stderr.contains(&format!("warning: k.o for gfx1201: prefetch {warning}")),
            "{}",
            hit.stderr
        );
    }
    assert_eq!(sites(&project, "plain.o", "k.o", "gfx1200"), expected());
    assert_eq!(sites(&project, "plain.o", "k.o", "gfx1201"), expected());
    assert_eq!(sites(&project, "plain.o", "k.o", "gfx942"), BTreeMap::new());
}

#[test]
fn other_shapes_of_compile_are_patched_or_refused() {
    let project = project();
    let command =
        |flags| compile("wavekiln cc --prefetch", &format!("--offload-arch=gfx1201 {flags} k.cpp -o k.o"));
    project.run(&compile("", "--offload-arch=gfx1201 -c k.cpp -o plain.o"));
    for flags in ["-c --save-temps", "-c --offload-compress --offload-compression-level=1", "-c -g"] {
        project.run(&command(flags));
        assert_eq!(sites(&project, "plain.o", "k.o", "gfx1201"), expected(), "{flags}");
    }
    for flags in ["-c -fgpu-rdc", "-c -ftime-trace", "-c --offload-new-driver", "-shared"] {
        project.fails(&command(flags), &["`--prefetch` cannot patch"]);
    }
    project.run(&command("-E"));
}

#[test]
fn a_block_entry_is_where_the_loop_branches_to_and_only_the_sites_change() {
    let project = project();
    source(&project, "k.cpp", "static __device__ __attribute__((noinline)) int callee(int x) { hop<40>(); return x * x; }
        KERNEL loop(int* p, int n) {
            enable_scalar_prefetch();
            P(entry, 1) P(inside, 1)
            _Pragma(\"nounroll\") do { PAD(24) T(entry, CK_PLACE_MODE_BLOCK_ENTRY) T(inside) asm volatile(\"s_nop 2\"); } while (--n);
            *p = callee(*p);
        }");
    project.run(&compile("wavekiln cc", "--offload-arch=gfx1201 -c k.cpp -o k.o; mv k.o plain.o"));
    project.run(&compile("wavekiln cc --prefetch", "--offload-arch=gfx1201 -c k.cpp -o k.o"));
    assert_eq!(sites(&project, "plain.o", "k.o", "gfx1201")["_ZL6calleei"], [(40, 1)]);
    let code = &disassemble(&project, "k.o", "gfx1201")["loop"];
    let reached: Vec<_> = code.iter().filter_map(|site| Some(site.address + 8 + operands(site)?.0)).collect();
    let branch = code.iter().find_map(|jump| jump.detail.split_once("<loop+")?.1.strip_suffix('>')).unwrap();
    let marked = code.iter().find(|instruction| instruction.text == "s_nop 2").unwrap();
    assert_eq!(reached, [code[0].address + number(branch), marked.address]);
}

#[test]
fn a_library_is_patched_batched_or_not() {
    let project = project();
    // The last is a twin of the first.
    for (name, bytes) in [("a", 16), ("b", 32), ("c", 48), ("d", 17)] {
        source(&project, &format!("{name}.cpp"), &format!("void {name}() {{ hops<{bytes}><<<1, 1>>>(); }}"));
    }
    project.plain_library("[a-d].cpp", &format!("{LIGHT} --offload-arch=gfx1201"));
    let build =
        |options| format!("wavekiln lib [a-d].cpp --arch gfx1201 -o lib.a --explain {options} -- {LIGHT}");
    project.run(&build(""));
    assert_eq!(project.same_kernels("plain.a", "lib.a"), 4);
    for (options, ways) in [
        ("--prefetch -j2 --check 1", [4, 0, 0]),
        ("--prefetch -j2 --share-optimiser", [4, 0, 0]),
        ("--prefetch -j2 -- -ffp-contract=fast", [0, 4, 0]),
        ("--prefetch --batch 1 --cache empty", [0, 0, 4]),
    ] {
        let ran = project.run(&build(options).replace("fast --", "fast"));
        assert_eq!(ran.ways(), ways, "{}", ran.stderr);
        for (name, offset) in [("a", 16), ("b", 32), ("c", 48), ("d", 16)] {
            project.run(&format!("llvm-ar p lib.a \"$(llvm-ar t lib.a | grep ^{name})\" > member.o"));
            let sites = sites(&project, &format!("plain/{name}.cpp.o"), "member.o", "gfx1201");
            assert_eq!(Vec::from_iter(sites.into_values()), [[(offset, 1)]], "{options}");
        }
    }
    project.write("include/marked.hpp", project.read("include/marked.hpp").replace("P(a, 1)", "P(a, Bytes)"));
    project.fails(
        &build("--prefetch"),
        &["c.cpp for gfx1201: prefetch `a` in `_Z4hopsILi48EEvv`: it asks for 48 cache lines"],
    );
}

fn cmake_project(generator: &str, flags: &str) -> Project {
    let project = project();
    source(&project, "sub/other.cpp", "KERNEL other() { P(z, 1) PAD(52) T(z) }");
    project.write("CMakeLists.txt", format!("cmake_minimum_required(VERSION 3.21)\nproject(p CXX)
        add_library(both STATIC k.cpp sub/other.cpp)
        target_include_directories(both PRIVATE include)
        target_compile_options(both PRIVATE -xhip -O3 -nogpuinc -nogpulib --offload-arch=gfx942,gfx1201 {flags})"));
    project.run(&format!("CXX=clang++ cmake -B build -G '{generator}' -DCMAKE_CXX_COMPILER_WORKS=1"));
    project
}

const PATCH: &str = "wavekiln prefetch --build-dir build --target both --jobs 2";
const OBJECT: &str = "build/CMakeFiles/both.dir/k.cpp.o";

#[test]
fn a_saved_build_is_patched_linked_and_then_left_alone() {
    for (generator, flags) in
        [("Ninja", "--save-temps --offload-compress"), ("Unix Makefiles", "-save-temps=obj")]
    {
        let project = cmake_project(generator, flags);
        let listing = project.run(&format!("{PATCH} --dry-run --log-file ''")).stdout;
        for line in [
            "k.cpp.o for gfx1201: clamped+0x0 label=a offset=120 lines=2 (clamped from 32)\n",
            "other+0x0 label=z offset=52 lines=1\n",
        ] {
            assert!(listing.contains(line), "{listing}");
        }
        project.run(&format!("cp {OBJECT} plain.o; test ! -e build/prefetch_patch_both.log"));
        assert_eq!(sites(&project, "plain.o", OBJECT, "gfx1201")["forward"], [(0, 4)]);

        project.run(&format!("{PATCH} --dump-intermediates --objdump-path \"$ROCM_PATH/llvm/bin/llvm-objdump\" --objdump-mcpu gfx1201"));
        assert!(project.read("build/prefetch_patch_both.log").contains(&listing));
        project.run("wavekiln verify build/prefetch_patch_both --arch gfx1201; llvm-ar x build/libboth.a");
        assert_eq!(sites(&project, "plain.o", "k.cpp.o", "gfx1201"), expected());

        let state = || project.run(&format!("stat -c '%i %y' {OBJECT} build/libboth.a")).stdout;
        let before = state();
        assert_eq!(project.run(PATCH).stdout, listing);
        assert_eq!(state(), before);
    }
}

#[test]
fn one_label_can_be_patched_and_a_wrong_text_changes_nothing() {
    let project = cmake_project("Ninja", "--save-temps");
    let patch = format!("{PATCH} --skip-build-round1");
    project.fails(&patch, &["no objects", "both.dir"]);
    project.run(&format!("cmake --build build; cp {OBJECT} plain.o"));
    let text = "build/other-hip-amdgcn-amd-amdhsa-gfx1201.s";
    project.fails(&format!("mv {text} kept.s; {patch}"), &[text, "--save-temps"]);
    project.fails(&format!("sed 's/s_nop 1/s_nop 3/' kept.s > {text}; {patch}"), &["is not the text of"]);
    project.fails(
        &format!("sed s/dir=forward/dir=up/ kept.s > {text}; {patch}"),
        &[text, "prefetch `z` in `other`"],
    );
    assert!(project.bytes(OBJECT) == project.bytes("plain.o"));
    assert!(project.read("build/prefetch_patch_both.log").contains("malformed"));

    project.run(&format!("sed 's/$/\\r/' kept.s > {text}; {patch} --label b"));
    assert_eq!(sites(&project, "plain.o", OBJECT, "gfx1201")["interleaved"], [(0, 1), (16, 1)]);
}
