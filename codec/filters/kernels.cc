#include "codec/filters/kernels.h"

#include "codec/vector_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codec/filters/kernels.cc"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "codec/filters/bytes-inl.h"
#include "codec/filters/lanes-inl.h"
#include "codec/filters/maps-inl.h"

namespace tensorstash::filters::HWY_NAMESPACE {

template <typename Lane>
constexpr LaneKernels lane_kernels = {narrow<Lane>,  widen<Lane>,        deinterleave<Lane>, interleave<Lane>,
                                      delta<Lane>,   undelta<Lane>,      split<Lane>,        join<Lane>,
                                      look_up<Lane>, find_kernel<Lane>()};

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
      unpack_groups,
      stream,
      hwy::FlushStream};
  return &all;
}

}  // namespace tensorstash::filters::HWY_NAMESPACE

#if HWY_ONCE
namespace tensorstash::filters {

HWY_EXPORT(target_kernels);
const Kernels& kernels() { return *HWY_DYNAMIC_DISPATCH(target_kernels)(); }

}  // namespace tensorstash::filters
#endif
