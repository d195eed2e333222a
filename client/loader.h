#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "client/epoch.h"

namespace tensorstash {

/// Gives a dataset's or a view's batches epoch after epoch, decoding ahead on the library's threads.
/// For one thread at a time. A forked child may carry on with its copy.
class Loader {
 public:
  Loader(View view, LoaderOptions options);
  Loader(Loader&&) noexcept;
  Loader& operator=(Loader&&) noexcept;
  /// Never waits.
  ~Loader();

  /// The next batch, or nothing at the end of an epoch, after which the next epoch begins.
  /// A call that throws does not advance.
  std::optional<Batch> next();

  /// The number of batches in a whole epoch.
  uint64_t size() const;
  uint64_t epoch() const;
  /// How many elements of this epoch all ranks together have been given.
  uint64_t position() const;
  /// Of a block shuffle: how it came to that position. The same on every rank.
  std::vector<Phase> phases() const;
  /// Goes on from a position in an epoch, which may have been reached with another world or batch size. A block shuffle
  /// also needs the phases that were taken with it, and the same seed and window.
  void seek(uint64_t epoch, uint64_t position = 0, std::vector<Phase> phases = {});

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tensorstash
