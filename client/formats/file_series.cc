#include "client/formats/file_series.h"

#include <algorithm>
#include <deque>

#include "client/crew.h"
#include "client/formats/recording.h"
#include "codec/fail.h"
#include "codec/limits.h"

namespace tensorstash::formats {
namespace {

constexpr uint64_t small_bytes_max = 256 * limits::KiB;
constexpr uint64_t batch_bytes_max = 2 * small_bytes_max;
constexpr size_t batch_files_max = 64;
constexpr size_t batches_ahead = 4;

void read_file(InputFile& file, const Format* known, FieldNames fields, const Sink& sink) {
  const Format& format = known != nullptr ? *known : detect_format(file);
  check_takes_fields(format, fields, file.path().native());
  file.locate_errors([&] { fields.empty() ? format.read(file, sink) : format.read_fields(file, fields, sink); });
}

void read_directly(const PlannedFile& planned, FieldNames fields, const Sink& sink,
                   const std::function<void(uint64_t)>& on_read) {
  // Some bytes are read twice, and some not at all.
  uint64_t left = planned.bytes;
  InputFile file(planned.path, [&](uint64_t bytes) {
    bytes = std::min(bytes, left);
    left -= bytes;
    on_read(bytes);
  });
  read_file(file, planned.format, fields, sink);
  on_read(left);
}

/// Neighbouring small files, read on any thread. It stops at the first that fails or decompresses to too much, which is
/// then read directly, so that any error comes in its turn.
class Batch final : public Job {
 public:
  Batch(std::span<const PlannedFile> files, FieldNames fields, Recording recording)
      : files_(files), fields_(fields), recording_(std::move(recording)) {}

  /// Once it has been waited for. Returns its memory, for another batch.
  Recording deliver(const Sink& sink, const std::function<void(uint64_t)>& on_read) {
    size_t element = 0;
    uint64_t bytes = 0;
    for (size_t i = 0; i < ends_.size(); ++i) {
      for (; element < ends_[i]; ++element) recording_.replay(element, files_[i].path, sink);
      bytes += files_[i].bytes;
    }
    on_read(bytes);
    for (const PlannedFile& file : files_.subspan(ends_.size())) read_directly(file, fields_, sink, on_read);
    recording_.clear();
    return std::move(recording_);
  }

  /// Once this returns, no thread looks at its files or fields.
  void abandon() {
    const std::lock_guard lock(reading_);
    files_ = {};
  }

 private:
  size_t prepare() override try {
    const std::lock_guard lock(reading_);
    for (const PlannedFile& planned : files_) {
      InputFile file = recording_.load(planned.path, planned.bytes);
      read_file(file, planned.format, fields_, [&](Bytes schema, std::span<const Tensor> fields) {
        recording_.add(file.last_mark(), schema, fields);
      });
      ends_.push_back(recording_.size());
    }
    return 0;
  } catch (const Error&) {
    return 0;
  }

  void do_piece(size_t /*piece*/) override {}

  std::mutex reading_;
  std::span<const PlannedFile> files_;
  FieldNames fields_;
  Recording recording_;
  /// For each file that was read whole, where its elements end in the recording.
  std::vector<size_t> ends_;
};

/// A pipe or a device has no size, and is refused when it is read directly.
bool is_small(const PlannedFile& file) {
  return file.bytes > 0 && file.bytes <= small_bytes_max && (file.format == nullptr || file.format->bytes == nullptr);
}

/// Takes as many of `files` as make a batch.
std::span<const PlannedFile> take_batch(std::span<const PlannedFile>& files) {
  size_t count = 0;
  for (uint64_t bytes = 0; count < std::min(files.size(), batch_files_max); ++count) {
    bytes += files[count].bytes;
    if (bytes > batch_bytes_max) break;
  }
  return std::exchange(files, files.subspan(count)).first(count);
}

void read_small_files(std::span<const PlannedFile> files, FieldNames fields, const Sink& sink,
                      const std::function<void(uint64_t)>& on_read) {
  Crew& crew = Crew::get();
  std::deque<std::shared_ptr<Batch>> batches;
  try {
    for (Recording spare; !files.empty() || !batches.empty(); batches.pop_front()) {
      while (!files.empty() && batches.size() < batches_ahead) {
        batches.push_back(std::make_shared<Batch>(take_batch(files), fields, std::exchange(spare, {})));
        crew.post(batches.back(), &batches);
      }
      crew.wait(batches.front());
      spare = batches.front()->deliver(sink, on_read);
    }
  } catch (...) {
    crew.cancel(&batches);
    for (const std::shared_ptr<Batch>& batch : batches) batch->abandon();
    throw;
  }
}

}  // namespace

void check_takes_fields(const Format& format, FieldNames fields, const std::string& path) {
  if (fields.empty() || format.read_fields != nullptr) return;
  fail(Code::invalid_argument,
       "--field, or fields= in Python, chooses among the arrays of npz and safetensors files, but the format of {} is "
       "{}",
       quote(path), format.name);
}

void read_files(std::span<const PlannedFile> files, FieldNames fields, const Sink& sink,
                const std::function<void(uint64_t)>& on_read) {
  while (!files.empty()) {
    const auto small = static_cast<size_t>(std::ranges::find_if_not(files, is_small) - files.begin());
    small > 1 ? read_small_files(files.first(small), fields, sink, on_read)
              : read_directly(files.front(), fields, sink, on_read);
    files = files.subspan(std::max<size_t>(small, 1));
  }
}

}  // namespace tensorstash::formats
