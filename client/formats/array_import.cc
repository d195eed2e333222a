#include "client/formats/array_import.h"

#include <algorithm>
#include <deque>
#include <map>
#include <numeric>
#include <set>

#include "client/formats/fortran_rows.h"
#include "codec/byte_order.h"
#include "codec/fail.h"
#include "codec/limits.h"
#include "codec/text.h"

namespace tensorstash::formats {
namespace {

#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
constexpr uint64_t step_bytes = 64;
constexpr uint64_t transposing_bytes = 2 * limits::KiB;
#else
constexpr uint64_t step_bytes = 128 * limits::KiB;
/// Shared by a file's arrays in Fortran order.
constexpr uint64_t transposing_bytes = 32 * limits::MiB;
#endif
constexpr size_t listed_arrays_max = 20;

/// Gives one array's rows, one after another.
class RowReader {
 public:
  RowReader(InputFile& file, const FileArray& source, uint64_t budget_bytes)
      : file_(file),
        source_(source),
        array_(source.array),
        budget_bytes_(budget_bytes),
        row_bytes_(array_.row_bytes()),
        unread_rows_(array_.rows()),
        shape_(array_.row_shape().begin(), array_.row_shape().end()),
        is_lone_string_(array_.holds_strings() && shape_.empty()) {
    if (array_.holds_strings() && !is_lone_string_) shape_.push_back(array_.width);
  }

  void describe_leaf(SchemaBuilder& schema) const {
    schema.leaf(shape_.empty() ? Form::scalar : array_.form, dtype(), shape_.size());
  }

  /// Lasts until the next call.
  Tensor next() {
    if (held_rows_ == 0) read_rows();
    Bytes row(next_, row_bytes_);
    if (!array_.shape.empty()) {
      next_ += row_bytes_;
      --held_rows_;
    }
    return {dtype(), shape_, is_lone_string_ ? string_in(row) : row};
  }

  /// Verifies an array from which no row was asked.
  void finish() {
    if (next_ == nullptr) read_rows();
  }

 private:
  DType dtype() const {
    if (!is_lone_string_) return array_.dtype;
    return array_.form == Form::fixed_text ? DType::text : DType::bytes;
  }

  void read_rows() {
    naming_array(source_.name, [&] { needs_transposing(array_) ? read_transposed() : read_in_order(); });
  }

  void read_transposed() {
    if (!fortran_) fortran_ = std::make_unique<FortranRows>(file_, source_, budget_bytes_);
    fortran_->next(own_);
    held_rows_ = own_.size() / row_bytes_;
    hold(own_.bytes());
  }

  void read_in_order() {
    if (!stream_) {
      file_.mark(source_.place.offset);
      stream_ = std::make_unique<ArrayStream>(file_, source_.place);
      stream_->take(source_.header_bytes);
    }
    held_rows_ =
        row_bytes_ == 0 ? unread_rows_ : std::min(unread_rows_, std::max<uint64_t>(step_bytes / row_bytes_, 1));
    unread_rows_ -= held_rows_;
    if (unread_rows_ > 0) return hold(stream_->take(held_rows_ * row_bytes_));
    // Closing early spares a file of many small arrays a buffer and a decompressor for each.
    own_.resize(0);
    stream_->take_into(held_rows_ * row_bytes_, own_);
    stream_->finish();
    stream_.reset();
    hold(own_.bytes());
  }

  void hold(Bytes rows) {
    next_ = rows.data();
    if (!array_.big_endian) return;
    own_.resize(rows.size());
    swap_bytes(array_.dtype, rows, own_.data());
    next_ = own_.data();
  }

  /// Without the NULs that pad it.
  Bytes string_in(Bytes row) {
    if (array_.form == Form::fixed_bytes) return row.first(text_of(row).find_last_not_of('\0') + 1);
    text_.clear();
    naming_array(source_.name, [this, &row] {
      const size_t used = text_of(row).find_last_not_of('\0') + 1;
      for (size_t at = 0; at < used; at += sizeof(char32_t)) put_utf8(load<char32_t>(row.data() + at), text_);
    });
    return bytes_of(text_);
  }

  InputFile& file_;
  const FileArray& source_;
  const StoredArray& array_;
  uint64_t budget_bytes_;
  uint64_t row_bytes_;
  uint64_t unread_rows_;
  std::vector<uint64_t> shape_;
  bool is_lone_string_;

  std::unique_ptr<ArrayStream> stream_;
  std::unique_ptr<FortranRows> fortran_;
  Buffer own_;
  std::string text_;
  const uint8_t* next_ = nullptr;
  uint64_t held_rows_ = 0;
};

/// Abridged if there are many.
template <typename Describe>
std::string listing(size_t count, Describe describe_one) {
  std::string text;
  for (size_t i = 0; i < std::min(count, listed_arrays_max); ++i) text += (i == 0 ? "" : ", ") + describe_one(i);
  return count > listed_arrays_max ? fmt::format("{} and {} more", text, count - listed_arrays_max) : text;
}

[[noreturn]] void refuse_lengths(std::span<const FileArray> arrays, const FileArray& odd) {
  std::vector<const FileArray*> listed;
  for (const FileArray& each : arrays) {
    if (each.array.shape.empty()) continue;
    if (&each == &odd && listed.size() >= listed_arrays_max) {
      listed.insert(listed.begin() + listed_arrays_max - 1, &each);
    } else {
      listed.push_back(&each);
    }
  }
  const auto length_of = [&](size_t i) {
    return fmt::format("{} has {}", quote(listed[i]->name), listed[i]->array.rows());
  };
  fail(Code::invalid_argument,
       "the first axis counts elements, but the arrays differ in length: {}; choose arrays of one length with --field, "
       "or fields= in Python",
       listing(listed.size(), length_of));
}

uint64_t count_elements(InputFile& file, std::span<const FileArray> arrays) {
  const FileArray* counted = nullptr;
  uint64_t element_bytes = 0;
  for (const FileArray& each : arrays) {
    file.mark(each.place.offset);
    element_bytes = checked_sum(element_bytes, each.array.row_bytes());
    if (each.array.shape.empty()) continue;
    if (counted == nullptr) counted = &each;
    if (each.array.rows() != counted->array.rows()) refuse_lengths(arrays, each);
  }
  check_element_bytes(element_bytes);
  if (counted == nullptr) return arrays.empty() ? 0 : 1;
  if (counted->array.rows() > limits::elements) {
    fail(Code::out_of_range, "{} elements are over the limit of {}", counted->array.rows(), limits::elements);
  }
  return counted->array.rows();
}

void import_rows(InputFile& file, std::span<const FileArray> arrays, bool as_dict, const Sink& sink) {
  const uint64_t count = count_elements(file, arrays);
  const auto transposed = static_cast<uint64_t>(std::ranges::count_if(arrays, needs_transposing, &FileArray::array));
  const uint64_t budget_bytes = std::max(transposing_bytes / std::max<uint64_t>(transposed, 1), step_bytes);
  std::deque<RowReader> readers;
  SchemaBuilder schema;
  if (as_dict) schema.open(NodeKind::dict, arrays.size());
  for (const FileArray& array : arrays) {
    if (as_dict) schema.key(array.name);
    readers.emplace_back(file, array, budget_bytes).describe_leaf(schema);
  }
  // Refuses too many arrays, or two of one name, before any is read.
  std::vector<Tensor> fields(Schema(schema.serialized()).fields().size());
  for (uint64_t i = 0; i < count; ++i) {
    std::ranges::transform(readers, fields.begin(), &RowReader::next);
    sink(schema.serialized(), fields);
  }
  for (RowReader& reader : readers) reader.finish();
}

}  // namespace

void import_dict_of_arrays(InputFile& file, std::span<const FileArray> arrays, const Sink& sink) {
  import_rows(file, arrays, true, sink);
}

void import_array(InputFile& file, const FileArray& array, const Sink& sink) {
  import_rows(file, {&array, 1}, false, sink);
}

std::vector<size_t> choose_arrays(std::span<const std::string> names, FieldNames chosen) {
  std::vector<size_t> positions(chosen.empty() ? names.size() : 0);
  std::iota(positions.begin(), positions.end(), 0);
  if (chosen.empty()) return positions;
  // Two arrays of one name are both taken, so that they are refused as they would be without a choice.
  std::multimap<std::string_view, size_t> by_name;
  for (size_t i = 0; i < names.size(); ++i) by_name.emplace(names[i], i);
  std::set<std::string_view> taken;
  for (const std::string& name : chosen) {
    if (!taken.insert(name).second) continue;
    const auto [first, last] = by_name.equal_range(name);
    if (first == last) {
      fail(Code::invalid_argument, "there is no array {}; the file has {}", quote(name),
           names.empty() ? "none" : listing(names.size(), [&](size_t i) { return quote(names[i]); }));
    }
    for (auto found = first; found != last; ++found) positions.push_back(found->second);
  }
  return positions;
}

void naming_array(std::string_view name, const std::function<void()>& action) try {
  action();
} catch (const Error& error) {
  if (name.empty()) throw;
  fail(error.code(), "array {}: {}", quote(name), error.what());
}

}  // namespace tensorstash::formats
