// Instruction prefetch for gfx12, under the names that Composable Kernel uses. Build with `wavekiln ... --prefetch`.
//
//   INST_PREFETCH(name, lines[, forward | backward[, offset]]);   1 to 32 cache lines of 128 bytes
//   INST_PREFETCH_TARGET(name[, 0 | 1]);                          1 means the start of the enclosing block
//
// `lines` and `offset` are constant expressions. On other targets the macros emit no instruction.
#pragma once

#ifndef INST_PREFETCH

#define CK_PREFETCH_DIR_FORWARD forward
#define CK_PREFETCH_DIR_BACKWARD backward
#define CK_PLACE_MODE_DEFAULT 0
#define CK_PLACE_MODE_BLOCK_ENTRY 1

#define INST_PREFETCH(...) WAVEKILN_PREFETCH_PICK(__VA_ARGS__, 4, 3, 2, )(__VA_ARGS__)
#define INST_PREFETCH_TARGET(...) WAVEKILN_PREFETCH_LABEL(__VA_ARGS__, 0, )

#define WAVEKILN_PREFETCH_PICK(a, b, c, d, count, ...) WAVEKILN_PREFETCH_##count
#define WAVEKILN_PREFETCH_2(name, lines) WAVEKILN_PREFETCH_4(name, lines, forward, 0)
#define WAVEKILN_PREFETCH_3(name, lines, direction) WAVEKILN_PREFETCH_4(name, lines, direction, 0)

#ifdef __GFX12__
#define WAVEKILN_PREFETCH_4(name, lines, direction, offset)                      \
    __asm__ volatile("; [ck_prefetch] name=" #name " dir=" #direction " offset=%c0\n" \
                     "s_prefetch_inst_pc_rel 0, null, %c1" ::"n"(offset), "n"((lines) - 1))
#else
#define WAVEKILN_PREFETCH_4(name, lines, direction, offset) ((void)0)
#endif

#ifdef __AMDGCN__
#define WAVEKILN_PREFETCH_LABEL(name, mode, ...) __asm__ volatile("; [ck_label] name=" #name " mode=%c0" ::"n"(mode))
#else
#define WAVEKILN_PREFETCH_LABEL(name, mode, ...) ((void)0)
#endif

// A wave ignores prefetch instructions until it has called this.
__attribute__((device, always_inline)) inline void enable_scalar_prefetch() {
#ifdef __GFX12__
    constexpr int mode_register = 1, prefetch_bit = 24;
    __builtin_amdgcn_s_setreg(mode_register | prefetch_bit << 6, 1);
#endif
}

#endif
