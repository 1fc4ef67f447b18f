use std::os::unix::fs::symlink;

use amdgpu::bundle::{self, Format};
use amdgpu::scan;

use crate::support::{HIP, Lab, assert_error, target};

fn listing(lab: &Lab, path: &str) -> Vec<String> {
    let describe = |found: amdgpu::Found| {
        let file = found.file.strip_prefix(lab.path("")).unwrap().display();
        let member = found.member.map_or(String::new(), |member| format!("({member})"));
        format!("{file}{member} {} {}", found.object.target, found.object.kernels[0].name)
    };
    scan(&lab.path(path)).unwrap().into_iter().map(describe).collect()
}

#[test]
fn code_is_found_in_every_kind_of_host_file() {
    let lab = Lab::new();
    lab.write_source("a.hip", "KERNEL a(int* p) { *p = 1; } int main() {}");
    lab.write_source("b.hip", "KERNEL b(int* p) { *p = 2; }");
    lab.write("lib/host.cpp", "int f() { return 1; }");
    lab.run(&format!("{HIP} -c a.hip --offload-arch=gfx942 --offload-compress"));
    lab.run(&format!("{HIP} -c b.hip --offload-arch=gfx1100 -cuid=b"));
    lab.run("clang++ -c lib/host.cpp");
    lab.run("llvm-ar rc full.a a.o host.o b.o");
    lab.run("llvm-ar rc --thin lib/thin.a a.o host.o b.o");
    lab.run("clang++ -shared a.o b.o -o lib.so");
    lab.run("clang++ -fuse-ld=lld b.o a.o -Wl,--unresolved-symbols=ignore-all -o program");

    assert_eq!(listing(&lab, "a.o"), ["a.o gfx942 a"]);
    assert_eq!(listing(&lab, "host.o"), [""; 0]);
    assert_eq!(listing(&lab, "full.a"), ["full.a(a.o) gfx942 a", "full.a(b.o) gfx1100 b"]);
    assert_eq!(listing(&lab, "lib/thin.a"), ["lib/thin.a(../a.o) gfx942 a", "lib/thin.a(../b.o) gfx1100 b"]);
    assert_eq!(listing(&lab, "lib.so"), ["lib.so gfx942 a", "lib.so gfx1100 b"]);
    assert_eq!(listing(&lab, "program"), ["program gfx1100 b", "program gfx942 a"]);

    fs_err::remove_file(lab.path("b.o")).unwrap();
    assert_error(scan(&lab.path("lib/thin.a")), "thin.a`, member `../b.o`");
}

#[test]
fn a_folder_is_sorted_and_only_damage_in_it_is_an_error() {
    let lab = Lab::new();
    let code = lab.build("KERNEL k(int* p) { *p = 1; }", "gfx942");
    let bundled = |id, code: &[u8]| bundle::write(&[(target(id), code)], Format::Plain).unwrap();
    lab.write("out/z.hsaco", &code);
    lab.write("out/sub/a.hipfb", bundled("gfx942", &code));
    lab.write("out/notes.txt", "text");
    lab.write("out/empty", "");
    symlink("..", lab.path("out/sub/loop")).unwrap();
    symlink("absent", lab.path("out/broken")).unwrap();
    assert_eq!(listing(&lab, "out"), ["out/sub/a.hipfb gfx942 k", "out/z.hsaco gfx942 k"]);
    assert_error(scan(&lab.path("out/notes.txt")), "notes.txt`: not a code object");
    assert_error(scan(&lab.path("absent")), "absent");

    for (contents, expected) in [
        (code[..code.len() / 2].to_vec(), "bad`: damaged ELF file"),
        (bundled("gfx942", &[0; 99]), "holds no code object"),
        (bundled("gfx1100", &code), "holds code for `gfx942`"),
    ] {
        lab.write("out/bad", contents);
        assert_error(scan(&lab.path("out")), expected);
    }
}
