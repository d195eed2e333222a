#pragma once

// Include it before Highway, which then compiles a file once for each instruction set: SSSE3, AVX2 and AVX-512 with
// VBMI2, or NEON. Vectors must have a known size of 16 to 64 bytes, which rules out the scalar and SVE targets.
#define HWY_WANT_SSSE3 1
#define HWY_WANT_AVX3_DL 1
#define HWY_DISABLED_TARGETS (HWY_SSE4 | HWY_AVX3 | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128)
