//! `wavekiln lib` and `wavekiln cc` on CK's own sources.

use crate::{
    pooling::CK_FLAGS,
    support::{Project, clang},
};

#[test]
fn the_fmha_example_launches_a_kernel_from_a_batched_library() {
    let project = Project::new();
    let example = "\"$CK_DIR/example/ck_tile/01_fmha\"";
    let filter = "*d64_fp16_batch*qr_async_vr_psddv_nlogits_nbias_*mask_*lse_ndropout*";
    project.run(&format!("python3 -B {example}/generate.py --api fwd --targets gfx942 --receipt 2 --optdim 64 --filter '{filter}' --output_dir gen"));
    let flags = format!(
        "{CK_FLAGS} -I{example} -DCK_TILE_USE_WMMA=0 -DCK_TILE_FMHA_FWD_FAST_EXP2=1 -fgpu-flush-denormals-to-zero"
    );
    let apis =
        "-DCK_TILE_FMHA_FWD_SPLITKV_API=0 -DCK_TILE_FMHA_FWD_APPENDKV_API=0 -DCK_TILE_FMHA_FWD_PAGEDKV_API=0";
    let ran = std::thread::scope(|scope| {
        scope.spawn(|| {
            project.run(&format!(
                "{} -x hip --offload-arch=gfx942 {flags} {apis} -Xarch_host -O0 -c {example}/example_fmha_fwd.cpp",
                clang()
            ))
        });
        project.run(&format!(
            "wavekiln lib gen/*.cpp --arch gfx942 -o libfmha.a -j2 --check 2 --explain -- {flags}"
        ))
    });
    assert_eq!(ran.ways()[0], 4, "{}", ran.stderr);
    assert!(ran.stderr.contains("and 1 kernel are the same"), "{}", ran.stderr);

    project.run(&format!("{} example_fmha_fwd.o libfmha.a --hip-link -fuse-ld=lld -o example", clang()));
    let (ran, launches) =
        project.run_on_standin("./example -prec=fp16 -b=1 -h=2 -s=256 -d=64 -v=0 -warmup=0 -repeat=1");
    assert_eq!(ran.code, Some(0), "{}{}", ran.stdout, ran.stderr);
    assert!(
        launches.contains("FmhaFwdKernel") && launches.contains("grid=2,2,1 block=256,1,1"),
        "{launches}"
    );
}

#[test]
fn adding_a_target_with_cks_own_defines_compiles_only_that_target() {
    let project = Project::new();
    project.write("include/ck/config.h", "");
    project.write(
        "k.cpp",
        "#include \"ck/ck.hpp\"\n#include \"ck/utility/get_id.hpp\"
        __global__ void ids(int* p) { p[ck::get_thread_global_1d_id()] = ck::get_warp_size(); }",
    );
    let compile = |flags: &str| {
        project.run(&format!(
            "wavekiln cc --explain {} -x hip {CK_FLAGS} -Iinclude {flags} -c k.cpp -o k.o",
            clang()
        ))
    };
    let gfx942 = "--offload-arch=gfx942 -DCK_USE_XDL -DCK_USE_GFX94 -DCK_USE_FNUZ_FP8";
    assert_eq!(compile(&format!("{gfx942} -DCK_TILE_USE_WMMA=0")).passes().len(), 2);
    let both = format!(
        "{gfx942} --offload-arch=gfx1201 -DCK_USE_WMMA -DCK_TILE_USE_WMMA=1 -DCK_USE_WMMA_FP8 -DCK_USE_OCP_FP8"
    );
    assert_eq!(compile(&both).passes(), ["device pass k.o for gfx1201"]);
    project.run(&format!("{} -x hip {CK_FLAGS} -Iinclude {both} -c k.cpp -o plain.o", clang()));
    assert_eq!(project.same_kernels("plain.o", "k.o"), 2);
}
