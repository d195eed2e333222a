// Stores 1,000 elements in the folder that it is given, and reads them back singly and in shuffled batches.
#include <tensorstash/tensorstash.h>

#include <array>
#include <iostream>
#include <vector>

namespace ts = tensorstash;

int main(int argc, char** argv) try {
  const ts::Stash stash = ts::Stash::serve(argc > 1 ? argv[1] : "stash");

  ts::Writer writer = stash.writer("ramps", {.mode = ts::WriteMode::replace});
  for (int64_t i = 0; i < 1000; ++i) {
    const std::vector<float> image(size_t{28} * 28, static_cast<float>(i) / 4);
    const std::array<int64_t, 1> label = {i % 10};
    writer.append({{"image", ts::DType::float32, {28, 28}, ts::raw_bytes(image)},
                   {"label", ts::DType::int64, {}, ts::raw_bytes(label)}});
  }
  writer.close();

  const ts::Dataset dataset = stash.dataset("ramps");
  const ts::Element element = dataset[7];
  std::cout << "element 7 starts with " << element["image"].values<float>()[0] << '\n';

  ts::Loader loader(dataset, {.batch_size = 32});
  int64_t sum = 0;
  while (const auto batch = loader.next()) {
    for (const int64_t label : (*batch)["label"].values<int64_t>()) sum += label;
  }
  std::cout << "the labels of " << loader.size() << " batches add up to " << sum << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
