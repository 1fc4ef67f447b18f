//! The two packages, each installed away from the checkout. Both are development builds, which share the tests' libraries.

use std::path::Path;

use crate::support::{Project, REPOSITORY, WAVEKILN};

/// Its own folder, because a build of a package would replace the binary that the other tests are running.
fn target_folder() -> String {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("packages");
    if !folder.exists() {
        let profile = Path::new(WAVEKILN).parent().unwrap().display();
        let script =
            format!("mkdir -p \"$0/debug\"; cd '{profile}'; cp -a .fingerprint build deps \"$0/debug\"");
        assert!(
            std::process::Command::new("sh").args(["-ec", &script]).arg(&folder).status().unwrap().success()
        );
    }
    folder.display().to_string()
}

#[test]
fn cargo_install_and_the_wheel_each_run_pooling_cmake_and_pip() {
    let project = Project::new();
    let target = target_folder();
    let checkout = Path::new(&target).join("checkout").display().to_string();
    project.run(&format!(
        "rm -rf '{checkout}'; mkdir '{checkout}'; cd '{REPOSITORY}'
         cp -a Cargo.* LICENSE README.md pyproject.toml bench crates examples fuzz python tests '{checkout}'
         cd '{checkout}'; git init -q; git add .; git -c user.name=test -c user.email=test@localhost commit -qm copy"
    ));
    // Both hold the same crate, so the quickest build of it will do.
    let cargo = format!(
        "export CARGO_TARGET_DIR='{target}' CARGO_INCREMENTAL=0; quick=(); for crate in amdgpu batch engine tensile toolchain wavekiln
         do quick+=(--config profile.dev.package.$crate.opt-level=0 --config profile.dev.package.$crate.debug=0); done"
    );
    project.run(&format!(
        "{cargo}; cargo install --locked --debug \"${{quick[@]}}\" --git 'file://{checkout}' wavekiln --root cargo
         out=$PWD; cd '{checkout}'; maturin build \"${{quick[@]}}\" --out \"$out/wheels\"; cd \"$out\"; rm -rf '{checkout}'
         python3 -m venv pip; pip/bin/pip install --quiet --no-index wheels/*.whl"
    ));

    for prefix in ["cargo", "pip"] {
        let installed = format!(
            "export PATH=\"$PWD/{prefix}/bin:$PATH\"; [[ $(command -v wavekiln) == */{prefix}/bin/* ]]"
        );
        project.says(
            &format!(
                "{installed}; wavekiln pooling --arch gfx942 --only '*_fp16_avg_false_false_2d_128x1_1x1_128x1_2x1' --out {prefix}/pooling
                 cmake -G Ninja -S '{REPOSITORY}/examples/cmake' -B {prefix}/example -Dwavekiln_DIR=\"$(wavekiln cmake-dir)\" \
                   -DCMAKE_CXX_COMPILER=\"$ROCM_PATH/llvm/bin/clang++\"
                 cmake --build {prefix}/example; wavekiln inspect {prefix}/example/libfill.a
                 wavekiln generate completions bash; wavekiln generate man"
            ),
            &["1 program in", "2 objects of fill", "gfx942: 2 kernels", "complete -F _wavekiln", "WAVEKILN CACHE PRUNE"],
        );
    }

    project.run(&format!(
        "cp -r '{REPOSITORY}/examples/extension' .; pip/bin/pip install --quiet 'setuptools>=70'"
    ));
    project.says(
        "WAVEKILN_EXPLAIN=1 PYTORCH_ROCM_ARCH='gfx942;gfx90a' pip/bin/pip install -v --no-build-isolation --no-index ./extension",
        &["device pass zeros.hip for gfx90a", "2 sources in"],
    );
    let (ran, launches) = project.run_on_standin("pip/bin/python -c 'import fill; fill.run()'");
    assert_eq!(launches.lines().count(), 2, "{}", ran.stderr);
}
