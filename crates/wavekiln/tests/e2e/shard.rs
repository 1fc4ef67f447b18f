//! `wavekiln shard`, and its sources in a library.

use crate::support::{LIGHT, Project};

pub const TEMPLATE: &str = "#include \"hip.hpp\"
namespace ck::tensor_operation::device::instance {
using @INSTANCES@ = int;
template <int Shards, int Index, int N = Index>
void add_@INSTANCES@_shard_from() { if constexpr (N < 7) { launch<N + @OFFSET@>(); add_@INSTANCES@_shard_from<Shards, Index, N + Shards>(); } }
template <int Shards, int Index> void add_@INSTANCES@_shard(@INSTANCES@&) { add_@INSTANCES@_shard_from<Shards, Index>(); }
}
";

fn shard(name: &str, count: i32) -> String {
    format!("wavekiln shard --name {name} --template family.in --shards {count} --out gen -D OFFSET=0")
}

#[test]
fn the_files_are_those_that_cmake_writes() {
    let project = Project::new();
    let extras = "// a@b.c @ @@ @NOTHING@ ${OFFSET} @NUM_SHARDS@\n#cmakedefine OFFSET 1\n#cmakedefine INSTANCES @OFFSET@\n#  cmakedefine01 INSTANCES\n// no end";
    project.write("family.in", format!("{TEMPLATE}{extras}").replace('\n', "\r\n"));
    project.write(
        "recipe.cmake",
        "set(PROJECT_SOURCE_DIR $ENV{CK_DIR})\nset(OFFSET 0)\ninclude($ENV{CK_DIR}/cmake/ShardInstantiation.cmake)
        generate_sharded_instantiations(INSTANCES_NAME ops TEMPLATE_FILE family.in NUM_SHARDS 3 OUTPUT_DIR cmake SRC_LIST all)",
    );
    project.run("cmake -P recipe.cmake");
    project.write("family.in", format!("\u{feff}{}", project.read("family.in")));
    let ran = project.run(&shard("ops", 3));
    assert_eq!(ran.stdout, "gen/ops_shard_0.cpp\ngen/ops_shard_1.cpp\ngen/ops_shard_2.cpp\ngen/ops.cpp\n");
    assert!(ran.stderr.contains("`@NOTHING@` in `family.in` has no value"));
    // CK's releases indent the caller's statements differently.
    project.run("diff -r --exclude ops.cpp cmake gen; diff -b cmake/ops.cpp gen/ops.cpp");
}

#[test]
fn unchanged_files_are_untouched_and_leftovers_are_removed() {
    let project = Project::new();
    project.write("family.in", TEMPLATE);
    project.run(&shard("ops", 5));
    project.write("gen/ops_shard_3.cpp", "// mine");
    project.run("touch -d 2001-01-01 gen/*");
    assert!(project.run(&shard("ops", 2)).stderr.contains("`gen/ops_shard_3.cpp` is no longer a shard"));
    assert_eq!(
        project.run("cd gen; echo *").stdout,
        "ops.cpp ops.inc ops_shard_0.cpp ops_shard_1.cpp ops_shard_3.cpp\n"
    );
    assert_eq!(project.run("find gen -type f -mtime +1 | sort").stdout, "gen/ops.inc\ngen/ops_shard_3.cpp\n");
    project.fails(&shard("ops", 0), &["use 1 to"]);
    project.fails(&shard("../ops", 1), &["C++ name"]);
    project.fails(&format!("CK_DIR= {}", shard("ops", 1)), &["CK_DIR"]);
}

#[test]
fn every_shard_count_gives_the_same_kernels_in_the_recipes_order() {
    let project = Project::new();
    project.write("family.in", TEMPLATE);
    project.write(
        "main.cpp",
        "namespace ck::tensor_operation::device::instance { void add_ops(int&); }
        int main() { int list; ck::tensor_operation::device::instance::add_ops(list); }",
    );
    for count in [1, 16, 7, 3] {
        project.run(&shard("ops", count));
        let ran = project
            .run(&format!("wavekiln lib gen/*.cpp --arch gfx942 -o {count}.a -j2 --explain -- {LIGHT}"));
        assert_eq!(ran.ways()[0], if count > 1 { count as usize } else { 0 }, "{}", ran.stderr);
        assert_eq!(project.same_kernels("1.a", &format!("{count}.a")), 7);
        let grids: Vec<_> = project
            .run_with(&format!("{count}.a"))
            .1
            .lines()
            .map(|line| line.split(' ').nth(1).unwrap().to_owned())
            .collect();
        let expected = (0..count)
            .flat_map(|index| (index..7).step_by(count as usize))
            .map(|n| format!("grid={},1,1", n + 1));
        assert_eq!(grids, Vec::from_iter(expected));
    }
}

#[test]
fn the_same_shard_of_sibling_families_is_merged() {
    let project = Project::new();
    project.write("include/unguarded.hpp", "struct Once {};");
    project.write("family.in", format!("#include \"unguarded.hpp\"\n{TEMPLATE}"));
    for (name, offset) in [("a", 10), ("b", 20), ("c", 30), ("d", 40)] {
        project.run(&format!("{} -D OFFSET={offset}", shard(name, 2)));
    }
    project.run(&format!("wavekiln lib gen/*_shard_*.cpp --arch gfx942 -o ours.a --batch 4 -j2 -- {LIGHT}"));
    let front_ends =
        [0, 1].map(|shard| format!("merged front end gen/a_shard_{shard}.cpp and 3 more for gfx942"));
    project.says("wavekiln report --json", &front_ends.each_ref().map(String::as_str));
    project.plain_library("gen/*.cpp", &format!("--offload-arch=gfx942 {LIGHT}"));
    assert_eq!(project.same_kernels("plain.a", "ours.a"), 28);
}
