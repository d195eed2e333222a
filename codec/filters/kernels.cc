// Highway compiles this file once for each instruction set: SSSE3, AVX2 and AVX-512 with VBMI2, or NEON.
// Vectors must have a known size of 16 to 64 bytes, which rules out the scalar and SVE targets.
#define HWY_WANT_SSSE3 1
#define HWY_WANT_AVX3_DL 1
#define HWY_DISABLED_TARGETS (HWY_SSE4 | HWY_AVX3 | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128)

#include "codec/filters/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codec/filters/kernels.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "codec/filters/bytes-inl.h"
#include "codec/filters/lanes-inl.h"
#include "codec/filters/maps-inl.h"

namespace tensorstash::filters::HWY_NAMESPACE {

template <typename Lane>
constexpr LaneKernels lane_kernels = {narrow<Lane>,  widen<Lane>, deinterleave<Lane>, interleave<Lane>, delta<Lane>,
                                      undelta<Lane>, split<Lane>, join<Lane>,         look_up<Lane>};

const Kernels* target_kernels() {
  static constexpr Kernels all = {
      {lane_kernels<uint8_t>, lane_kernels<uint16_t>, lane_kernels<uint32_t>, lane_kernels<uint64_t>},
      translate,
      width_of,
      before_run,
      pack_bits_of,
      count_escapes,
      unpack_bits_of,
      partition,
      merge,
      pack_groups,
      measure_groups,
      unpack_groups};
  return &all;
}

}  // namespace tensorstash::filters::HWY_NAMESPACE

#if HWY_ONCE
namespace tensorstash::filters {

HWY_EXPORT(target_kernels);
const Kernels& kernels() { return *HWY_DYNAMIC_DISPATCH(target_kernels)(); }

}  // namespace tensorstash::filters
#endif
