// Runs the target that the program is named after: fuzz_TARGET [-OPTION]... CORPUS adds the seeds to the folder CORPUS
// and searches from there, and fuzz_TARGET FILE runs one input.
#include <fmt/core.h>

#include "tests/fuzz/targets/targets.h"
#include "tests/store/support/rig.h"

namespace {
const tensorstash::fuzz::Target* target = nullptr;
}

extern "C" int LLVMFuzzerInitialize(const int* count, char*** arguments) {
  using namespace tensorstash;
  const test::Path program = (*arguments)[0];
  for (const fuzz::Target* each : {&fuzz::frames, &fuzz::records, &fuzz::filters, &fuzz::manifests, &fuzz::checks,
                                   &fuzz::tensors, &fuzz::tfrecords, &fuzz::arrays, &fuzz::shards}) {
    if (program.filename() == fmt::format("fuzz_{}", each->name)) target = each;
  }
  fuzz::require(target != nullptr, "this program is not named after a target");
  const test::Path corpus = (*arguments)[*count - 1];
  if (!std::filesystem::is_directory(corpus)) return 0;
  int number = 0;
  for (const std::string& seed : target->seeds()) test::write_file(corpus / fmt::format("seed-{}", ++number), seed);
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  target->run({data, size});
  return 0;
}
