#include "client/formats/recording.h"

#include <fcntl.h>
#include <unistd.h>

#include "codec/limits.h"

namespace tensorstash::formats {
namespace {

constexpr size_t recorded_bytes_max = 8 * limits::MiB;

}  // namespace

InputFile Recording::load(Path path, uint64_t size_bytes) {
  // Asking for a byte more shows where the file ends, without another system call.
  const size_t start = files_.size();
  const ssize_t got =
      ::pread(Fd::open(path, O_RDONLY | O_NONBLOCK).get(), files_.extend(size_bytes + 1), size_bytes + 1, 0);
  files_.resize(start + size_bytes);
  if (got != static_cast<ssize_t>(size_bytes)) throw Error(Code::unavailable, "the file cannot be read in one go");
  return {std::move(path), files_.bytes().subspan(start)};
}

Recording::Place Recording::keep(Bytes bytes) {
  const size_t offset = reinterpret_cast<uintptr_t>(bytes.data()) - reinterpret_cast<uintptr_t>(files_.data());
  const bool in_files = offset < files_.size();
  const size_t used = copies_.size() + std::span(elements_).size_bytes() + std::span(fields_).size_bytes() +
                      std::span(axes_).size_bytes();
  if (used + (in_files ? 0 : bytes.size()) > recorded_bytes_max)
    throw Error(Code::out_of_range, "the recording is full");
  if (in_files) return {true, offset, bytes.size()};
  copies_.put(bytes);
  return {false, copies_.size() - bytes.size(), bytes.size()};
}

void Recording::add(InputFile::Mark mark, Bytes schema, std::span<const Tensor> fields) {
  const RecordedElement element{mark, keep(schema), fields_.size(), fields.size()};
  for (const Tensor& field : fields) {
    fields_.push_back({field.dtype, axes_.size(), field.shape.size(), keep(field.data)});
    axes_.insert(axes_.end(), field.shape.begin(), field.shape.end());
  }
  elements_.push_back(element);
}

void Recording::replay(size_t position, const std::string& path, const Sink& sink) {
  const RecordedElement& element = elements_[position];
  replayed_.clear();
  for (const RecordedField& field : std::span(fields_).subspan(element.first_field, element.fields)) {
    replayed_.push_back({field.dtype, Shape(axes_).subspan(field.first_axis, field.rank), at(field.data)});
  }
  try {
    sink(at(element.schema), replayed_);
  } catch (const Error&) {
    InputFile origin(path, Bytes());
    origin.mark(element.mark.offset, element.mark.decompressed);
    origin.locate_errors([] { throw; });
  }
}

void Recording::clear() {
  files_.clear();
  copies_.clear();
  elements_.clear();
  fields_.clear();
  axes_.clear();
}

}  // namespace tensorstash::formats
