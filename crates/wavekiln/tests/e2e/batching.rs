//! Which way each kind of source takes. Each case is built plainly too, and then compared object by object and by what
//! a program that uses it prints and launches.

use crate::support::{LIGHT, Project, Ran, assert_says};

/// Builds `s0.cpp`, `s1.cpp` and so on, of which source N defines `void runN()`. `header` is included by all.
fn build_both_ways(header: &str, sources: &[&str], options: &str) -> (Project, Ran, String) {
    let project = Project::new();
    project.write("include/common.hpp", format!("#pragma once\n{header}"));
    for (index, text) in sources.iter().enumerate() {
        project.source(
            &format!("s{index}.cpp"),
            &format!("#include \"common.hpp\"\n{}", text.replace("RUN", &format!("run{index}"))),
        );
    }
    let each = |form: &str| {
        (0..sources.len()).map(|index| form.replace('#', &index.to_string())).collect::<String>()
    };
    project.write("main.cpp", format!("{} int main() {{ {} }}", each("void run#();"), each("run#();")));
    project.plain_library("s*.cpp", &format!("--offload-arch=gfx942 {LIGHT}"));
    let ran = project.run(&format!(
        "wavekiln lib s*.cpp --arch gfx942 -o ours.a -j2 --explain --check 99 {options} -- {LIGHT}"
    ));
    project.same_kernels("plain.a", "ours.a");
    let behaviour = project.run_with("ours.a");
    assert_eq!(behaviour, project.run_with("plain.a"));
    (project, ran, behaviour.0)
}

const PLAIN: &str = "void RUN() { launch<1>(); }";

#[test]
fn aliases_constants_and_types_may_clash() {
    let source = |value: i32| {
        format!(
            "namespace ops {{ using Size = lib::Size<{value}>; template <int N> using Twice = lib::Size<2 * N>; }}
            static constexpr int Width = ops_width + {value};
            struct Local {{ static int get() {{ return Width + lib::Height; }} }};
            #if !defined(__HIP_DEVICE_COMPILE__) || defined(__GFX9__)
            void RUN() {{ launch<Width>(); printf(\"%d %s:%d\\n\", Local::get(), __FILE__, __LINE__); }}
            #endif"
        )
    };
    let header = "namespace lib { template <int> struct Size; constexpr int Height = 100; } constexpr int ops_width = 1;";
    let (_, ran, printed) =
        build_both_ways(header, &[&source(1), &source(2), &source(3).replace('\n', "\r\n")], "");
    assert_eq!(ran.ways(), [3, 0, 0], "{}", ran.stderr);
    assert_eq!(printed, "102 s0.cpp:7\n103 s1.cpp:7\n104 s2.cpp:7\n");
}

#[test]
fn a_source_with_names_of_its_own_is_merged_whatever_they_are() {
    let sources = [
        "#define launch launch_elsewhere\nvoid RUN() {}",
        "static int pick() { return 2; } void RUN() { printf(\"%d\\n\", pick()); }",
        "namespace { struct Hidden {}; } void RUN() { launch<4>(); }",
        "int calls; void RUN() { printf(\"%d\\n\", ++calls); }",
        "__device__ int total; __global__ void add() { ++total; } void RUN() { add<<<1, 1>>>(); }",
        "struct Own {}; template <class> __global__ void typed() {} void RUN() { typed<Own><<<1, 1>>>(); }",
        "struct Own {}; template <class> static __global__ void typed() {} void RUN() { typed<Own*><<<1, 1>>>(); }",
        "using Name = int; void RUN() { printf(TEXT(Name)); }",
    ];
    let (_, ran, _) = build_both_ways("#define QUOTE(x) #x\n#define TEXT(x) QUOTE(x)", &sources, "");
    assert_eq!(ran.ways(), [8, 0, 0], "{}", ran.stderr);
}

#[test]
fn sources_that_part_inside_their_own_headers_share_what_comes_before() {
    let project = Project::new();
    project.write(
        "include/noisy.hpp",
        "#include \"hip.hpp\"\n#warning read\n[[deprecated]] inline void old() {}",
    );
    for n in 0..3 {
        project.write(
            &format!("api/s{n}.hpp"),
            format!("#pragma once\n#include \"noisy.hpp\"\nvoid run{n}(int = {n});"),
        );
        project.write(
            &format!("s{n}.cpp"),
            format!("#include \"api/s{n}.hpp\"\nvoid run{n}(int) {{ launch<{n}>(); old(); }}"),
        );
    }
    let ran = project
        .run(&format!("wavekiln lib s*.cpp --arch gfx942 -o ours.a -j2 --explain --check 3 -- {LIGHT}"));
    assert_eq!(ran.ways(), [0, 3, 0], "{}", ran.stderr);
    assert_says(
        &ran.stderr,
        &[
            "s2.cpp:1:\nIn file included from ",
            "api/s2.hpp:2:\n",
            "s2.cpp:2:31: warning: 'old' is deprecated",
        ],
    );
    let record = project.run("wavekiln report --json").stdout;
    assert_eq!(record.matches("\"label\":\"host code of").count(), 1, "{record}");
}

#[test]
fn code_before_the_last_include_has_its_own_files_name() {
    let source = "static const char* own() { return __FILE__; }\n#include \"hip.hpp\"\nvoid RUN() { launch<1>(); printf(own()); }";
    assert_eq!(build_both_ways("", &[source, source], "").2, "s0.cpps1.cpp");
}

#[test]
fn an_overload_stays_invisible_to_other_sources() {
    let header = "struct Tag {}; template <class T> int rank(T) { return 1; } template <class T> int ask(T t) { return rank(t); }
        inline int kind(long) { return 1; } template <class T> int score(T, long) { return 1; }
        template <class T> int asked(T t) { return score(t, 0); }";
    let sources = [
        "int kind(int) { return 2; } void RUN() { launch<1>(); }",
        "void RUN() { printf(\"%d\\n\", kind(0)); }",
        "inline int rank(Tag) { return 2; } void RUN() {}",
        "void RUN() { printf(\"%d\\n\", ask(Tag{})); }",
        "int score(Tag, int) { return 2; } void RUN() {}",
        "void RUN() { printf(\"%d\\n\", asked(Tag{})); }",
    ];
    let (_, ran, printed) = build_both_ways(header, &sources, "");
    assert_eq!(printed, "1\n1\n1\n");
    assert_says(ran.way("s2.cpp"), &["forked, because it declares a name that its headers have too: `rank`"]);
}

#[test]
fn state_from_a_header_stays_one_for_each_file() {
    let count = "void RUN() { launch<1>(); printf(\"%d\\n\", next()); }";
    let (_, ran, printed) = build_both_ways(
        "static int next() { static int calls; return ++calls; }",
        &[count, count, PLAIN, PLAIN],
        "",
    );
    assert_eq!(printed, "1\n1\n");
    assert_eq!(ran.ways(), [4, 0, 0]);

    let header = "static __device__ int seen; template <int N> __global__ void note() { seen += N; }";
    let (_, ran, _) = build_both_ways(
        header,
        &["void RUN() { note<1><<<1, 1>>>(); }", "void RUN() { note<2><<<1, 1>>>(); }"],
        "",
    );
    assert_eq!(ran.ways(), [2, 0, 0]);
}

#[test]
fn initialisers_run_as_often_as_they_would_alone() {
    let header = "static int greeting = printf(\"hello\\n\");
        template <int N> struct Entry { static inline int done = printf(\"entry %d\\n\", N); };";
    let used = |n: i32| format!("void RUN() {{ launch<{n}>(); printf(\"%d\\n\", Entry<{n}>::done); }}");
    let (_, ran, printed) = build_both_ways(header, &[&used(1), &used(2)], "");
    assert_eq!((printed.matches("hello").count(), ran.way("s0.cpp")), (2, "merged"));
    let (_, _, printed) = build_both_ways(header, &[PLAIN, "void RUN() { (void)Entry<7>::done; }"], "");
    assert!(printed.contains("entry 7"));
}

#[test]
fn a_helper_that_is_specialised_alone_is_specialised_in_a_batch() {
    let header = "__device__ __attribute__((noinline)) inline int power(int x, int n) { int r = 1; while (n--) r *= x; return r; }
        template <int N> __global__ void raise(int* p) { *p = power(*p, N); }";
    let sources: Vec<_> =
        (2..9).map(|n| format!("void RUN() {{ raise<{n}><<<1, 1>>>(nullptr); }}")).collect();
    let (_, ran, _) = build_both_ways(header, &Vec::from_iter(sources.iter().map(String::as_str)), "");
    assert_eq!(ran.ways(), [7, 0, 0]);
}

#[test]
fn twins_are_compiled_once_and_the_optimiser_is_shared_only_on_request() {
    let header = "template <int N, bool Unused> __global__ void twin(int* p) { __shared__ int a[N], b[2]; a[*p] = b[*p]; p[1] = mix<N>(a[0]); b[p[2]] = 1; }";
    let sources: Vec<_> = (0..12)
        .map(|n| format!("void RUN() {{ twin<{}, {}><<<1, 1>>>(nullptr); }}", 2 + n / 2, n % 2))
        .collect();
    let sources = Vec::from_iter(sources.iter().map(String::as_str));
    let (project, _, _) = build_both_ways(header, &sources, "");
    let steps = |options: &str| {
        let ran = project
            .run(&format!("wavekiln lib s*.cpp --arch gfx942 -o x.a -j2 --explain {options} -- {LIGHT}"));
        ["shared optimiser", "back end", "optimiser and back end"].map(|kind| ran.steps(kind))
    };
    assert_eq!(steps("--cache first --share-optimiser"), [1, 6, 0]);
    assert_eq!(project.same_kernels("plain.a", "x.a"), 12);
    assert_eq!(project.run_with("x.a"), project.run_with("plain.a"));
    assert_eq!(steps("--cache first"), [0, 0, 6], "a shared optimiser's results serve no default build");
    assert_eq!(steps("--cache second --share-optimiser --exact"), [0, 0, 6]);
}

/// A helper that three kernels call with other constants is optimised differently in their company.
#[test]
fn each_variant_of_a_family_has_its_own_optimiser() {
    let project = Project::new();
    project.write(
        "include/raise.hpp",
        "#include \"hip.hpp\"
        __device__ inline float raise(float base, int bits) {
            float product = 1;
            for (; bits; bits >>= 1, base *= base) if (bits & 1) product *= base;
            return product;
        }",
    );
    let kernel = "#include \"raise.hpp\"\nextern \"C\" __global__ void {{ name }}(float* to, const float* from, int count) {
        int lane = __builtin_amdgcn_workgroup_id_x() * 256 + __builtin_amdgcn_workitem_id_x();
        if (lane < count) to[lane] = raise(from[lane], {{ bits }});\n}\n";
    project.write("k.hip", kernel);
    let flags = "flags = ['-O3', '-nogpuinc', '-Iinclude']";
    project.write(
        "wavekiln.toml",
        format!("arch = ['gfx942']\n{flags}\n[family.k]\ntemplate = 'k.hip'\nparameters.bits = [6, 7, 8]"),
    );
    for bits in 6..=8 {
        let source =
            kernel.replace("{{ name }}", &format!("k_{bits}")).replace("{{ bits }}", &bits.to_string());
        project.write(&format!("k_{bits}.cpp"), source);
    }
    project.plain_library("k_*.cpp", &format!("--offload-arch=gfx942 {LIGHT}"));
    let library =
        |options| format!("wavekiln lib k_*.cpp --arch gfx942 -o ours.a -j2 --explain {options} -- {LIGHT}");
    for (command, built) in [("wavekiln build -j1 --explain".to_owned(), "build"), (library(""), "ours.a")] {
        assert_eq!((project.run(&command).ways(), project.same_kernels("plain.a", built)), ([3, 0, 0], 3));
    }
    project.fails(
        &library("--share-optimiser --check 3"),
        &["differs from its plain compile", "instructions differ"],
    );
}

#[test]
fn each_program_of_a_family_runs_only_its_own_initialisers() {
    let project = Project::new();
    project.write(
        "include/list.hpp",
        "#include \"hip.hpp\"\nstruct Entry { Entry(const char* text) { printf(\"%s \", text); } };",
    );
    project.write("k.hip", "#include \"list.hpp\"\n__global__ void fill_in(int* p) { *p = {{ n }}; }\nstatic Entry entry(\"{{ name }}\");\n");
    project.write("main.hip", "int main(int, char**) { return 0; }");
    project.write(
        "wavekiln.toml",
        "arch = ['gfx942']\nflags = ['-nogpuinc', '-Iinclude']\n[family.k]\ntemplate = 'k.hip'\nmain = 'main.hip'
        outputs = ['programs']\nparameters.n = [1, 2, 3]",
    );
    assert_eq!(project.run("wavekiln build -j2 --explain").ways(), [3, 0, 0]);
    assert_eq!(project.run_on_standin("build/k/bin/k_2").0.stdout, "k_2 ");
}

#[test]
fn a_program_links_only_the_sources_that_it_uses() {
    let (project, ran, _) = build_both_ways("void absent();", &[PLAIN, "void RUN() { launch<2>(); }"], "");
    assert_eq!(ran.ways(), [2, 0, 0]);
    project.source("s2.cpp", "#include \"common.hpp\"\nvoid run2() { absent(); launch<3>(); }");
    project.write("main.cpp", "void run1(); int main() { run1(); }");
    assert_eq!(
        project
            .run(&format!("wavekiln lib s*.cpp --arch gfx942 -o ours.a --explain -- {LIGHT}"))
            .passes()
            .len(),
        2
    );
    assert!(project.run_with("ours.a").1.starts_with("_Z4fillILi2EEvPi grid=3,1,1"));
    assert!(project.run("wavekiln inspect main").stdout.contains("gfx942: 1 kernel "));
}

#[test]
fn a_failure_is_shown_against_its_source_and_the_others_are_built() {
    let project = Project::new();
    project.write(
        "include/common.hpp",
        "template <int N> void checked() { static_assert(N != 3, \"three is bad\"); launch<N>(); }",
    );
    for n in 1..6 {
        project.source(
            &format!("s{n}.cpp"),
            &format!("#include \"common.hpp\"\nvoid run{n}() {{ checked<{n}>(); }}"),
        );
    }
    let build =
        |sources: &str| format!("wavekiln lib {sources} --arch gfx942 -o ours.a --explain -- {LIGHT}");
    let failed = project.fails(
        &build("s*.cpp"),
        &["error: device pass s3.cpp for gfx942 failed", "three is bad", "prøject/s3.cpp:3:"],
    );
    assert!(!failed.stderr.contains("wavekiln_") && !project.path("ours.a").exists());
    assert_eq!(project.run(&build("s[1245].cpp")).passes(), [""; 0]);

    project.write("include/common.hpp", "#error the header is broken");
    let failed = project.fails(&build("s*.cpp"), &["the header is broken"]);
    assert_eq!(failed.stderr.matches("\nerror: ").count(), 1, "{}", failed.stderr);
}

#[test]
fn early_inlining_is_kept_and_explained_or_dropped_on_request() {
    let project = Project::new();
    (1..3).for_each(|n| project.source(&format!("s{n}.cpp"), &format!("void run{n}() {{ launch<{n}>(); }}")));
    let flags = format!("{LIGHT} -mllvm -amdgpu-early-inline-all=true");
    project.plain_library("s*.cpp", &format!("--offload-arch=gfx942 {flags}"));
    let kept = project.run(&format!("wavekiln lib s*.cpp --arch gfx942 -o kept.a --explain -- {flags}"));
    assert_eq!((kept.stderr.matches("`--drop-early-inline`").count(), kept.passes().len()), (1, 4));
    assert_eq!(project.same_kernels("plain.a", "kept.a"), 2);
    let dropped = project.run(&format!(
        "wavekiln lib s*.cpp --arch gfx942 -o dropped.a --explain --drop-early-inline -- {flags}"
    ));
    assert_eq!((dropped.stderr.matches("note:").count(), dropped.passes().len()), (0, 4));
}

#[test]
fn flags_that_close_a_way_give_the_plain_objects() {
    let project = Project::new();
    project.write(
        "include/common.hpp",
        "template <int N> __global__ void fused(float* p) { float t = p[0] * p[N]; p[1] = t + p[2] / p[3]; }",
    );
    (1..3).for_each(|n| {
        project.source(
            &format!("s{n}.cpp"),
            &format!("#include \"common.hpp\"\nvoid run{n}() {{ fused<{n}><<<1, 1>>>(nullptr); }}"),
        )
    });
    for (flags, way) in [
        ("-g", "forked, because a flag needs a front end that has seen nothing else: `-debug-info-kind="),
        ("-ffp-contract=fast", "forked, because a flag"),
        ("-Xarch_host -fsanitize=undefined -fno-sanitize-ignorelist", "merged"),
        ("-Xarch_host -fprofile-generate", "alone, because a flag ties the compiler to one file"),
        ("--offload-new-driver", "alone, because with its flags"),
        ("-O0", "merged"),
        ("-fgpu-flush-denormals-to-zero -ffp-contract=off", "merged"),
    ] {
        project.plain_library("s*.cpp", &format!("--offload-arch=gfx942 {LIGHT} {flags}"));
        let build = "wavekiln lib s*.cpp --arch gfx942 -o ours.a -j2 --explain --check 2";
        assert_says(project.run(&format!("{build} -- {LIGHT} {flags}")).way("s1.cpp"), &[way]);
        assert_eq!(project.same_kernels("plain.a", "ours.a"), 2, "{flags}");
    }
}

#[test]
fn a_forked_source_has_its_own_name_and_lines_in_its_debug_information() {
    let project = Project::with_sources(2);
    project.plain_library("src/*.cpp", &format!("--offload-arch=gfx942 {LIGHT} -g"));
    project
        .run(&format!("wavekiln lib src/*.cpp --arch gfx942 -o ours.a -j2 -- {LIGHT} -g; llvm-ar x ours.a"));
    let shown = |object: &str| {
        let rows = format!("llvm-dwarfdump --debug-line {object} | grep ^0x | cut -c1-33");
        project
            .run(&format!(
                "{rows}; llvm-dwarfdump {object} | grep DW_AT_name | sed -n 1p; llvm-nm -a {object} | grep ' a '"
            ))
            .stdout
    };
    assert_says(&shown("1.cpp.o"), &["(\"src/1.cpp\")", " a 1.cpp"]);
    assert_eq!(shown("1.cpp.o"), shown("plain/1.cpp.o"));
}

/// With `add` known to be 0, the optimiser merges the two loads, and names their address after a long inlined name.
#[test]
fn a_kernel_that_the_optimiser_gives_long_names_stays_in_its_batch() {
    let header = "template <int Depth> __device__ int deep(int* a, int* b, int n, int add) {
            if constexpr (Depth > 0) return deep<Depth - 1>(a, b, n, add);
            else { int v; if (n) { a[n] = 1; v = *a + add; } else v = *b; return v; }
        }
        template <int N> __global__ void pick(int* a, int* b, int n) {
            a[N] = deep<12>(a, b, n, 0);
            b[N] = deep<12>(b, a, n + 1, n);
        }";
    let source = |value: i32| format!("void RUN() {{ pick<{value}><<<1, 1>>>(nullptr, nullptr, 0); }}");
    let (_, ran, _) = build_both_ways(header, &[&source(1), &source(2)], "--share-optimiser");
    assert_eq!((ran.ways(), ran.steps("back end")), ([2, 0, 0], 2), "{}", ran.stderr);
}

#[test]
fn sources_that_set_up_their_headers_alike_are_merged() {
    let project = Project::new();
    project.write("include/steps.hpp", "#include \"hip.hpp\"\nconstexpr int steps = STEPS;");
    for (index, value) in [1, 1, 5, 5].into_iter().enumerate() {
        let run = format!("void run{index}() {{ launch<steps + STEPS + {index}>(); }}");
        project
            .write(&format!("s{index}.cpp"), format!("#define STEPS {value}\n#include \"steps.hpp\"\n{run}"));
    }
    project.plain_library("s*.cpp", &format!("--offload-arch=gfx942 {LIGHT}"));
    let ran = project.run(&format!("wavekiln lib s*.cpp --arch gfx942 -o ours.a --explain -- {LIGHT}"));
    assert_eq!(ran.ways(), [4, 0, 0], "{}", ran.stderr);
    project.same_kernels("plain.a", "ours.a");
}

#[test]
fn templates_in_anonymous_namespaces_may_clash_unless_they_overload_a_header() {
    let source = |value: i32, name: &str| {
        format!(
            "namespace {{ template <int N> struct Own {{ static void go() {{ launch<N + {value}>(); }} }};
            template <class T> int {name}(T) {{ Own<sizeof(T)>::go(); return {value}; }} }}
            void RUN() {{ printf(\"%d\", {name}(1)); }}"
        )
    };
    let sources = [source(1, "pick"), source(2, "pick"), source(3, "known")];
    let header = "inline int known(int) { return 9; }";
    let (_, ran, printed) = build_both_ways(header, &sources.each_ref().map(String::as_str), "");
    assert_eq!(printed, "129");
    assert_eq!(ran.ways(), [2, 1, 0], "{}", ran.stderr);
}
