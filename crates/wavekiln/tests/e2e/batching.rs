//! A batch must mean what its sources mean alone. Each case is built both ways, and then compared kernel by kernel and
//! by what a program that uses it prints and launches.

use crate::support::{LIGHT, Project, Ran};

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
    let ran =
        project.run(&format!("wavekiln lib s*.cpp --arch gfx942 -o ours.a --explain {options} -- {LIGHT}"));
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
            struct Local {{ static int get() {{ return Width + lib::Width; }} }};
            #if !defined(__HIP_DEVICE_COMPILE__) || defined(__GFX9__)
            void RUN() {{ launch<Width>(); printf(\"%d %s:%d\\n\", Local::get(), __FILE__, __LINE__); }}
            #endif"
        )
    };
    let header = "namespace lib { template <int> struct Size; constexpr int Width = 100; } constexpr int ops_width = 1;";
    let (_, ran, printed) =
        build_both_ways(header, &[&source(1), &source(2), &source(3).replace('\n', "\r\n")], "");
    assert_eq!(ran.passes(), ["device pass s0.cpp and 2 more for gfx942", "host pass s0.cpp and 2 more"]);
    assert_eq!(printed, "102 s0.cpp:7\n103 s1.cpp:7\n104 s2.cpp:7\n");
}

#[test]
fn a_source_that_could_change_others_is_compiled_alone() {
    let cases = [
        ("#define launch launch_elsewhere\nvoid RUN() {}", "macros of its own"),
        ("static int pick() { return 2; } void RUN() { printf(\"%d\\n\", pick()); }", "static function"),
        ("namespace { struct Hidden {}; } void RUN() { launch<4>(); }", "anonymous namespace"),
        ("#pragma clang fp contract(off)\nvoid RUN() { launch<5>(); }", "pragma"),
        ("int calls; void RUN() { printf(\"%d\\n\", ++calls); }", "`int calls`"),
        (
            "__device__ int total; __global__ void add() { ++total; } void RUN() { add<<<1, 1>>>(); }",
            "__device__ int total",
        ),
        (
            "struct Own {}; template <class> __global__ void typed() {} void RUN() { typed<Own><<<1, 1>>>(); }",
            "own types",
        ),
        ("using Name = int; void RUN() { printf(TEXT(Name)); }", "into a string"),
    ];
    let sources: Vec<_> =
        cases.iter().map(|(text, _)| *text).chain([PLAIN, "void RUN() { launch<2>(); }"]).collect();
    let (_, ran, _) = build_both_ways("#define QUOTE(x) #x\n#define TEXT(x) QUOTE(x)", &sources, "");
    for (index, (text, reason)) in cases.iter().enumerate() {
        let given = ran.alone(&format!("s{index}.cpp"));
        assert!(
            given.is_some_and(|given| given.contains(reason) || (index == 6 && given.contains("kernels"))),
            "{text}: {given:?}"
        );
    }
    assert_eq!((ran.alone("s8.cpp"), ran.alone("s9.cpp")), (None, None));
}

#[test]
fn a_sources_own_header_is_no_obstacle_while_it_only_declares_that_sources_functions() {
    let project = Project::new();
    for (n, more) in ["", "", "inline int more() { return 1; }"].iter().enumerate() {
        project.write(
            &format!("include/api/s{n}.hpp"),
            format!("#pragma once\n#include \"hip.hpp\"\nvoid run{n}(int = {n}); {more}"),
        );
        project.write(
            &format!("s{n}.cpp"),
            format!("#include \"api/s{n}.hpp\"\nvoid run{n}(int) {{ launch<{n}>(); }}"),
        );
    }
    let build = || project.run(&format!("wavekiln lib s*.cpp --arch gfx942 -o ours.a --explain -- {LIGHT}"));
    let ran = build();
    assert!(
        ran.passes().contains(&"host pass s0.cpp and 1 more") && ran.alone("s2.cpp").is_some(),
        "{}",
        ran.stderr
    );
    project.edit("include/api/s1.hpp", "void", "#define launch launch<7>(), launch\nvoid");
    assert!(build().alone("s1.cpp").is_some());
    project.plain_library("s*.cpp", &format!("--offload-arch=gfx942 {LIGHT}"));
    assert_eq!(project.same_kernels("plain.a", "ours.a"), 4);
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
    assert!(ran.alone("s1.cpp").unwrap().contains("mentions `kind`"));
    assert!(ran.alone("s2.cpp").unwrap().contains("overload"));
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
    assert!(ran.alone("s0.cpp").unwrap().contains("every file has its own"));
    assert_eq!(ran.alone("s2.cpp"), None);

    let header = "static __device__ int seen; template <int N> __global__ void note() { seen += N; }";
    let (_, ran, _) = build_both_ways(
        header,
        &["void RUN() { note<1><<<1, 1>>>(); }", "void RUN() { note<2><<<1, 1>>>(); }"],
        "",
    );
    assert!(ran.alone("s1.cpp").unwrap().contains("device variable"));
}

#[test]
fn initialisers_run_as_often_as_they_would_alone() {
    let header = "static int greeting = printf(\"hello\\n\");
        template <int N> struct Entry { static inline int done = printf(\"entry %d\\n\", N); };";
    let used = |n: i32| format!("void RUN() {{ launch<{n}>(); printf(\"%d\\n\", Entry<{n}>::done); }}");
    let (_, ran, printed) = build_both_ways(header, &[&used(1), &used(2)], "");
    assert_eq!((printed.matches("hello").count(), ran.alone("s0.cpp")), (2, None));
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
    assert_eq!(ran.passes().len(), 2);
    assert!(ran.stderr.contains("optimised by themselves"), "{}", ran.stderr);
}

#[test]
fn the_optimiser_is_shared_unless_exact_and_twins_are_compiled_once() {
    let header = "template <int N, bool Unused> __global__ void twin(int* p) { __shared__ int a[N], b[2]; a[*p] = b[*p]; p[1] = mix<N>(a[0]); b[p[2]] = 1; }";
    let sources: Vec<_> = (0..12)
        .map(|n| format!("void RUN() {{ twin<{}, {}><<<1, 1>>>(nullptr); }}", 2 + n / 2, n % 2))
        .collect();
    let sources = Vec::from_iter(sources.iter().map(String::as_str));
    let (project, shared, _) = build_both_ways(header, &sources, "");
    assert_eq!(project.same_kernels("plain.a", "ours.a"), 12);
    let counts = |ran: &Ran| {
        ["optimiser s0.cpp", "optimiser a sample", "optimiser and back end"].map(|kind| ran.steps(kind))
    };
    assert_eq!(counts(&shared), [1, 1, 0]);
    assert!(
        (6..=7).contains(&shared.steps("back end")),
        "one for each pair of twins, and perhaps the sample"
    );
    assert_eq!(counts(&build_both_ways(header, &sources, "--exact").1), [0, 0, 6]);
}

#[test]
fn a_program_links_only_the_sources_that_it_uses() {
    let (project, ran, _) = build_both_ways("void absent();", &[PLAIN, "void RUN() { launch<2>(); }"], "");
    assert_eq!(ran.passes().len(), 2);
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
    assert!(!failed.stderr.contains("wavekiln-batch") && !project.path("ours.a").exists());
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
    assert_eq!((dropped.stderr.matches("note:").count(), dropped.passes().len()), (0, 2));
}

#[test]
fn flags_that_a_batch_cannot_honour_give_the_plain_kernels() {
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
    for (flags, is_batched) in [
        ("-g", false),
        ("-ffp-contract=fast", false),
        ("--offload-new-driver", false),
        ("-O0", true),
        ("-fgpu-flush-denormals-to-zero -ffp-contract=off", true),
    ] {
        project.plain_library("s*.cpp", &format!("--offload-arch=gfx942 {LIGHT} {flags}"));
        let ran =
            project.run(&format!("wavekiln lib s*.cpp --arch gfx942 -o ours.a --explain -- {LIGHT} {flags}"));
        assert_eq!(
            (project.same_kernels("plain.a", "ours.a"), ran.alone("s1.cpp").is_none()),
            (2, is_batched),
            "{flags}"
        );
    }
}

#[test]
fn the_host_pass_does_not_instantiate_the_bodies_of_kernels() {
    let header = "template <int N> [[deprecated]] __device__ int old() { return N; }
        template <int N> __global__ void aged(int* p) {
        #ifdef __HIP_DEVICE_COMPILE__
            ++p;
        #endif
            *p = old<N>();
        }";
    let source = |value: i32| format!("void RUN() {{ aged<{value}><<<1, 1>>>(nullptr); }}");
    let (_, ran, _) = build_both_ways(header, &[&source(1), &source(2)], "");
    assert_eq!(ran.passes().len(), 2);
    assert_eq!(ran.stderr.matches("warning: 'old<1>' is deprecated").count(), 1, "{}", ran.stderr);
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
    let (_, ran, _) = build_both_ways(header, &[&source(1), &source(2)], "");
    assert_eq!(ran.passes().len(), 2, "{}", ran.stderr);
}

#[test]
fn sources_that_set_up_their_headers_alike_share_a_batch() {
    let project = Project::new();
    project.write("include/steps.hpp", "#include \"hip.hpp\"\nconstexpr int steps = STEPS;");
    for (index, value) in [1, 1, 5, 5].into_iter().enumerate() {
        let run = format!("void run{index}() {{ launch<steps + STEPS + {index}>(); }}");
        project
            .write(&format!("s{index}.cpp"), format!("#define STEPS {value}\n#include \"steps.hpp\"\n{run}"));
    }
    project.plain_library("s*.cpp", &format!("--offload-arch=gfx942 {LIGHT}"));
    let ran = project.run(&format!("wavekiln lib s*.cpp --arch gfx942 -o ours.a --explain -- {LIGHT}"));
    assert_eq!(ran.passes()[2..], ["host pass s0.cpp and 1 more", "host pass s2.cpp and 1 more"]);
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
    assert!(ran.passes().contains(&"host pass s0.cpp and 1 more"), "{}", ran.stderr);
}
