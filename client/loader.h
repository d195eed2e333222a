#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "client/order.h"
#include "client/view.h"

namespace tensorstash {

struct LoaderOptions {
  uint64_t batch_size = 1;
  bool shuffle = true;
  uint64_t seed = 0;
  uint64_t rank = 0;
  uint64_t world_size = 1;
  Last last = Last::short_batch;
  BatchOptions batch;
};

/// Which elements one rank takes at each step of an epoch, from a position in it onwards.
class Epoch {
 public:
  /// Throws InvalidArgument for a position past the end, and as Schedule does.
  Epoch(const LoaderOptions& options, uint64_t length, uint64_t number, uint64_t position);

  uint64_t number() const { return number_; }
  const Schedule& schedule() const { return schedule_; }
  /// Replaces what `out` holds.
  void indices_of(uint64_t step, std::vector<uint64_t>& out) const;

 private:
  uint64_t number_;
  Schedule schedule_;
  std::optional<Permutation> permutation_;
};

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
  /// Goes on from a position in an epoch, which may have been reached with another world or batch size.
  void seek(uint64_t epoch, uint64_t position = 0);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tensorstash
