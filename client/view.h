#pragma once

#include <memory>
#include <span>
#include <vector>

#include "client/dataset.h"
#include "client/mixture.h"
#include "client/packing.h"

namespace tensorstash {

/// A dataset, or elements that are chosen, packed or mixed from other views without copying any.
/// Cheap to copy, thread-safe and fork-safe. Reads throw as a Dataset's do. The epoch matters only to a mix.
class View {
 public:
  /// Implicit, so that a dataset serves wherever a view does.
  View(const Dataset& dataset);

  /// `count` elements, `step` apart. These two throw std::out_of_range for an index past the end.
  View slice(uint64_t first, uint64_t count, int64_t step = 1) const;
  View select(std::vector<uint64_t> indices) const;

  /// Reads every element's shape, and keeps 8 bytes for each. Of a mix, it packs epoch 0.
  /// Throws InvalidArgument if the field cannot be joined, or if the view holds packed rows already.
  View pack(PackOptions options) const;
  /// The two halves of `pack`.
  Documents documents(const std::string& field) const;
  View packed(std::shared_ptr<const Packing> packing) const;

  static View mix(std::vector<View> sources, const MixOptions& options = {});

  uint64_t size() const;
  /// What its datasets' elements have in common, whether or not the view holds them.
  const Summary& summary() const;
  /// Roughly the mean, and at least 1.
  uint64_t element_bytes() const;
  bool holds_packed_rows() const;
  /// As Source's, for the most demanding of them.
  unsigned batches_ahead_min() const;

  /// Roughly what each element adds to a download of consecutive ones. At least 1, and the same on every host.
  uint64_t stored_bytes() const;
  /// The least room that a daemon has for one of its datasets, if any are read through from the remote.
  std::optional<uint64_t> room_bytes() const;
  bool is_read_through() const { return room_bytes().has_value(); }
  /// What a block shuffle reads, and its batches' indices refer to: the view itself, or for a mix all that an epoch
  /// could draw, as UnrolledMixture numbers it.
  View unrolled() const;
  /// The indices, in `unrolled`, of the elements at these positions of the order that is cheapest to download. A
  /// selection is sorted for it on first use.
  std::vector<uint64_t> stored_order(std::vector<uint64_t> positions, uint64_t epoch) const;
  /// As `stored_bytes`, for elements that are consecutive in that order.
  uint64_t stored_order_bytes() const;
  /// As Source's. It is only a hint, so it throws no Error.
  void prefetch(std::span<const uint64_t> indices, uint64_t epoch) const;

  Element operator[](uint64_t index) const;
  std::vector<Element> elements(std::span<const uint64_t> indices, uint64_t epoch = 0) const;
  std::shared_ptr<const BatchLayout> layout(const BatchOptions& options = {}) const;
  Batch batch(std::span<const uint64_t> indices, std::shared_ptr<const BatchLayout> layout = nullptr,
              uint64_t epoch = 0) const;

  /// Whether they are copies of one view.
  bool operator==(const View&) const = default;

  /// An element of a source, or else a row of a packing. Valid as long as the view.
  struct Origin {
    uint64_t index = 0;
    Source* source = nullptr;
    const Packing* packing = nullptr;
    const View* documents = nullptr;
  };
  Origin origin_of(uint64_t index, uint64_t epoch) const;

 private:
  struct Node;
  explicit View(std::shared_ptr<const Node> node) : node_(std::move(node)) {}

  std::shared_ptr<const Node> node_;
};

}  // namespace tensorstash
