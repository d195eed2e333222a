// The C++ half of `tools/bench scale`: writes and reads rows of float32, and prints each figure in bytes a second.

#include <fcntl.h>

#include <chrono>
#include <iostream>
#include <random>

#include "client/tensorstash.h"
#include "system/fd.h"

namespace tensorstash {
namespace {

using Clock = std::chrono::steady_clock;

/// Repeats `step`, which returns how many bytes it moved, for at least `seconds`.
template <typename Step>
double speed_of(double seconds, Step step) {
  const Clock::time_point started = Clock::now();
  double bytes = 0;
  std::chrono::duration<double> spent{};
  do {
    bytes += static_cast<double>(step());
    spent = Clock::now() - started;
  } while (spent.count() < seconds);
  return bytes / spent.count();
}

void run(const std::string& address, const std::string& values_file, uint64_t element_bytes, double window_seconds) {
  const std::string values = Fd::open(values_file, O_RDONLY).read_all();
  const Stash stash = Stash::connect(address);
  std::cout << "write " << speed_of(0, [&] {
    Writer writer = stash.writer("native");
    SchemaBuilder schema;
    schema.leaf(Form::array, DType::float32, 1);
    const std::array shape = {element_bytes / sizeof(float)};
    for (size_t offset = 0; offset < values.size(); offset += element_bytes) {
      writer.append(schema.serialized(),
                    std::array{Tensor{DType::float32, shape, bytes_of(values).subspan(offset, element_bytes)}});
    }
    writer.close();
    return values.size();
  }) << '\n';

  const Dataset dataset = stash.dataset("native");
  const auto report = [&](const std::string& figure, auto step) {
    speed_of(window_seconds / 2, step);
    std::cout << figure << ' ' << speed_of(window_seconds, step) << '\n';
  };
  std::mt19937_64 random(std::random_device{}());
  report("get", [&] { return dataset[random() % dataset.size()].field(0).data.size(); });
  for (const uint64_t batch_size : {1, 4096}) {
    Loader loader(dataset, {.batch_size = batch_size});
    report("batch" + std::to_string(batch_size), [&] {
      const std::optional<Batch> batch = loader.next();
      return batch ? batch->size() * element_bytes : 0;
    });
  }
  stash.remove("native");
}

}  // namespace
}  // namespace tensorstash

int main(int argc, char** argv) try {
  if (argc != 5) throw std::invalid_argument("usage: tensorstash_benchmark ADDRESS VALUES_FILE ELEMENT_BYTES SECONDS");
  tensorstash::run(argv[1], argv[2], std::stoull(argv[3]), std::stod(argv[4]));
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
