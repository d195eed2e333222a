#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "client/block_order.h"
#include "client/view.h"

namespace tensorstash {

enum class Shuffle : uint8_t {
  none,
  full,
  /// For data that is larger than the local disk: each rank reads whole blocks of it, and shuffles within a window.
  blocks,
};

struct LoaderOptions {
  uint64_t batch_size = 1;
  Shuffle shuffle = Shuffle::full;
  /// Of a block shuffle, in stored bytes. A rank needs room for two. By default a sixteenth of a rank's share of the
  /// data, but from 16 to 512 MiB.
  std::optional<uint64_t> window_bytes;
  uint64_t seed = 0;
  uint64_t rank = 0;
  uint64_t world_size = 1;
  Last last = Last::short_batch;
  BatchOptions batch;
};

/// Which elements one rank takes at each step of an epoch, from a position in it onwards.
class Epoch {
 public:
  /// `stored` has the elements, if they are stored. A block shuffle needs it, and the `phases` that led to `position`.
  /// Throws InvalidArgument for a position that the epoch cannot reach, and as Schedule does.
  Epoch(const LoaderOptions& options, std::optional<View> stored, uint64_t length, uint64_t number, uint64_t position,
        std::vector<Phase> phases);

  uint64_t number() const { return number_; }
  const Schedule& schedule() const { return schedule_; }
  /// Empty unless it is a block shuffle.
  std::vector<Phase> phases_after(uint64_t steps) const;
  /// How much of the daemon's disk a block shuffle needs for this rank, if it reads through.
  uint64_t room_bytes_needed() const { return lane_ ? lane_->footprint_max() * stored_->stored_order_bytes() : 0; }
  /// Replaces what `out` holds, and has the daemon fetch from the remote what later steps will need. Quick for steps
  /// that come in order. A block shuffle gives indices in `View::unrolled`. It may ask the daemon how the elements are
  /// stored, and throws as a read does.
  void indices_of(uint64_t step, std::vector<uint64_t>& out);

 private:
  struct OpenWindow {
    Lane::Window places;
    std::vector<uint64_t> indices;
  };

  void begin_lane(const LoaderOptions& options, uint64_t length);
  void open_windows(uint64_t first, uint64_t end);
  void take_from_lane(uint64_t step, std::vector<uint64_t>& out);
  void look_past_window(uint64_t place, uint64_t batch_size);
  void hint_steps_after(uint64_t step);

  uint64_t number_;
  uint64_t rank_;
  Schedule schedule_;
  std::optional<View> stored_;
  std::optional<Permutation> permutation_;

  // Without a shuffle:
  uint64_t steps_hinted_ahead_ = 0;
  uint64_t steps_hinted_ = 0;

  // With a block shuffle:
  std::vector<Phase> phases_;
  std::unique_ptr<const Lane> lane_;
  /// The one that is being read, and those after it that are being fetched.
  std::deque<OpenWindow> windows_;
  /// How far those reach. With 0, it is only the next.
  uint64_t places_ahead_ = 0;
  bool looked_past_window_ = false;
};

}  // namespace tensorstash
