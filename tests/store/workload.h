#pragma once

#include <list>

#include "tests/store/promises.h"
#include "tests/store/simulated_disk.h"

namespace tensorstash::test {

/// Uses a store on a simulated disk, and notes what each answer promises. While a request is under way, or once it
/// has failed, its outcomes are allowed beside the state before it.
class Workload {
 public:
  /// The store is in a folder below `root`, which need not exist yet.
  explicit Workload(const Path& root, Promises promises = {});
  ~Workload() { kill(); }

  SimulatedDisk& disk() { return disk_; }
  const Promises& promises() const { return promises_; }
  /// Null unless it has started.
  OpenStore* open() { return open_.get(); }
  const Path& folder() const { return folder_; }
  /// Runs whenever a request has succeeded.
  std::function<void()> on_promise = [] {};

  /// Every kind of request, with the daemon killed at times.
  void run_tour();
  void run_random(uint64_t seed, int steps);

  /// Opens the store, and checks it against the promises.
  void start();
  void kill();
  /// Drops the writers, and checks the store against the promises.
  void take_stock();
  /// Resumes, adds to and seals every name.
  void finish_all();
  void remove_all();

 private:
  enum class Size : uint8_t { small, chunked, in_pieces, cut_short };

  State& state(const std::string& name);
  void promise(const std::string& name, State state);
  void promise_commit(const std::string& name);

  void begin(const std::string& name, Request::Mode mode, std::optional<uint64_t> length = {});
  void resume(const std::string& name);
  /// These use the name's newest writer, and `close` and `abandon` end it.
  void put(const std::string& name, std::vector<uint64_t> indices, Size size = Size::small);
  void append(const std::string& name, uint64_t count, Size size = Size::small);
  void flush(const std::string& name);
  void close(const std::string& name);
  void abandon(const std::string& name);
  void sync();
  void remove(const std::string& name);
  void random_step(std::mt19937_64& random);

  SimulatedDisk disk_;
  const Path folder_;
  Promises promises_;
  std::unique_ptr<OpenStore> open_;
  std::map<std::string, std::list<Writer>> writers_;
  uint64_t last_seed_ = 0;
};

}  // namespace tensorstash::test
