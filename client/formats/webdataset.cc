#include "client/formats/webdataset.h"

#include <algorithm>
#include <set>

#include "client/formats/archive.h"
#include "client/formats/array_export.h"
#include "client/formats/npy_header.h"
#include "codec/fail.h"
#include "codec/limits.h"
#include "codec/text.h"

namespace tensorstash::formats {
namespace {

constexpr std::string_view key_field = "__key__";
/// WebDataset's reader adds these to each sample, and refuses a shard that has them.
constexpr std::array<std::string_view, 2> origin_fields = {"__url__", "__local_path__"};
/// What its decoder takes for a decimal integer.
constexpr std::array<std::string_view, 7> integer_extensions = {"cls", "cls2", "class", "count", "index", "inx", "id"};
constexpr ArrayRules rules = {"webdataset", npy_has, true};

struct SplitName {
  std::string_view key;
  std::string_view extension;
};

/// At the first dot after the last slash. Nothing for a member that belongs to no sample.
std::optional<SplitName> split_name(std::string_view member) {
  const std::optional<std::string_view> name = content_name(member);
  if (!name) return std::nullopt;
  const std::string_view top = name->substr(0, name->find('/'));
  const size_t dot = name->find('.', name->rfind('/') + 1);
  if (dot == std::string_view::npos || (top.size() >= 4 && top.starts_with("__") && top.ends_with("__"))) {
    return std::nullopt;
  }
  return SplitName{name->substr(0, dot), name->substr(dot + 1)};
}

/// Gathers neighbouring members that have one key.
class Sample {
 public:
  explicit Sample(const Sink& sink) : sink_(sink) {}

  void add(const SplitName& name, TarReader& tar, const TarReader::Member& member) {
    if (name.key != key_) flush();
    key_ = name.key;
    const auto [extension, is_new] = extensions_.insert(text_of_name(lower_case(name.extension)));
    if (!is_new || *extension == key_field) {
      fail(Code::data_loss, "sample {} has two files with the extension {}", quote(key_), quote(*extension));
    }
    names_bytes_ += extension->size();
    if (parts_.size() == limits::nodes || names_bytes_ > limits::schema_bytes) {
      fail(Code::out_of_range, "sample {} has too many files for one element", quote(key_));
    }
    check_element_bytes(checked_sum(contents_.size(), member.size_bytes));
#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
    if (member.size_bytes > limits::MiB) fail(Code::out_of_range, "a sparse member could fill the fuzzer's memory");
#endif
    parts_.push_back({*extension, contents_.size(), member.size_bytes});
    tar.read(member, contents_);
  }

  void flush() {
    if (parts_.empty()) return;
    const std::string key = text_of_name(key_);
    schema_.clear();
    schema_.open(NodeKind::dict, parts_.size() + 1);
    fields_.clear();
    add_field(key_field, DType::text, bytes_of(key));
    for (const Part& part : parts_)
      add_field(part.extension, DType::bytes, contents_.bytes().subspan(part.start, part.size));
    sink_(schema_.serialized(), fields_);
    parts_.clear();
    extensions_.clear();
    contents_.clear();
    names_bytes_ = 0;
  }

 private:
  struct Part {
    std::string_view extension;
    size_t start;
    size_t size;
  };

  void add_field(std::string_view name, DType dtype, Bytes value) {
    schema_.key(name);
    schema_.leaf(Form::builtin, dtype, 0);
    fields_.push_back({dtype, {}, value});
  }

  const Sink& sink_;
  std::string key_;
  std::set<std::string> extensions_;
  size_t names_bytes_ = 0;
  std::vector<Part> parts_;
  Buffer contents_;
  SchemaBuilder schema_;
  std::vector<Tensor> fields_;
};

Fit fit(InputFile& file) {
  constexpr std::string_view magic = "ustar";
  constexpr size_t magic_end = 262;
  const std::string start = first_bytes(file, magic_end, gzip_or_none(file));
  return start.size() == magic_end && start.ends_with(magic) ? Fit::certain : Fit::no;
}

void read(InputFile& file, const Sink& sink) {
  TarReader tar(file);
  Sample sample(sink);
  while (const std::optional<TarReader::Member> member = tar.next()) {
    if (const std::optional<SplitName> name = split_name(member->name)) sample.add(*name, tar, *member);
  }
  sample.flush();
}

class ShardWriter {
 public:
  explicit ShardWriter(OutputFile file) : tar_(ArchiveWriter::Kind::tar, std::move(file)) {}

  void add(const Element& element) {
    const Schema& schema = *element.schema;
    choose_key(element);
    extensions_.clear();
    for (size_t i = 0; i < schema.fields().size(); ++i) {
      std::string path = schema.path(schema.fields()[i].node);
      if (path == key_field || std::ranges::count(origin_fields, path) > 0) continue;
      std::ranges::replace(path, '/', '.');
      add_field(element, i, path);
    }
    if (extensions_.empty()) fail(Code::invalid_argument, "webdataset cannot hold an element with no fields");
  }

  void finish() { tar_.finish(); }

 private:
  static bool is_lone_string(const Element& element, size_t position) {
    const Field& field = element.schema->fields()[position];
    return field.rank == 0 && (field.dtype == DType::text || field.dtype == DType::bytes) &&
           field.form != Form::big_integer;
  }

  void choose_key(const Element& element) {
    std::string key = fmt::format("{:09}", count_++);
    if (const std::optional<size_t> position = element.schema->find_field(key_field)) {
      if (!is_lone_string(element, *position)) {
        fail(Code::invalid_argument, "webdataset cannot hold field {}, which is not a string", quote(key_field));
      }
      key = name_of_text(text_of(element.field(*position).data));
    }
    if (key == key_ || !splits_back(key, "x")) {
      fail(Code::invalid_argument,
           "webdataset cannot hold {} as field {}: a key is a file's name with no dot, and differs from the one before",
           quote(key), quote(key_field));
    }
    key_ = std::move(key);
  }

  static bool splits_back(std::string_view key, std::string_view extension) {
    const std::string name = fmt::format("{}.{}", key, extension);
    const std::optional<SplitName> split = split_name(name);
    return split && split->key == key && name.find('\0') == std::string::npos;
  }

  /// Strings go as they are, and the rest as WebDataset's decoder expects them.
  void add_field(const Element& element, size_t position, const std::string& name) {
    const Tensor field = element.field(position);
    const std::string last = lower_case(name.substr(name.rfind('.') + 1));
    if (is_lone_string(element, position)) {
      return add_member(element, position,
                        !name.empty()                ? name
                        : field.dtype == DType::text ? "txt"
                                                     : "bin",
                        field.data);
    }
    const DTypeClass kind = traits_of(field.dtype).type_class;
    const StoredArray array = array_of_field(element, position, rules);
    if (field.shape.empty() && std::ranges::count(integer_extensions, last) > 0 &&
        (kind == DTypeClass::signed_integer || kind == DTypeClass::unsigned_integer)) {
      return add_member(element, position, name, bytes_of(decimal(field.data, kind == DTypeClass::signed_integer)));
    }
    content_.clear();
    content_.put(bytes_of(npy_header(array)));
    put_values(element, position, array, content_);
    add_member(element, position, last == "npy" ? name : name.empty() ? "npy" : name + ".npy", content_.bytes());
  }

  static std::string decimal(Bytes integer, bool is_signed) {
    const bool negative = is_signed && integer.back() >= 0x80;
    uint64_t bits = negative ? ~uint64_t{0} : 0;
    std::memcpy(&bits, integer.data(), integer.size());
    return negative ? std::to_string(static_cast<int64_t>(bits)) : std::to_string(bits);
  }

  void add_member(const Element& element, size_t position, const std::string& extension, Bytes content) {
    if (!splits_back(key_, extension) || lower_case(extension) == key_field ||
        !extensions_.insert(lower_case(extension)).second) {
      fail(Code::invalid_argument, "webdataset cannot hold {}: the extension {} is taken or cannot be part of a name",
           describe_field(*element.schema, element.schema->fields()[position].node), quote(extension));
    }
    tar_.add(fmt::format("{}.{}", key_, name_of_text(extension)), content.size());
    tar_.write(content);
  }

  ArchiveWriter tar_;
  uint64_t count_ = 0;
  std::string key_;
  std::set<std::string> extensions_;
  Buffer content_;
};

void write(const Elements& elements, Output& output) {
  const bool gzip = compression_for_name(output.target().native()) == Compression::gzip;
  ShardWriter shard(output.file(gzip ? Compression::gzip : Compression::none));
  elements.for_each([&](const Element& element) { shard.add(element); });
  shard.finish();
}

}  // namespace

Format webdataset_format() { return {"webdataset", {".tar", ".tgz"}, fit, read, write}; }

}  // namespace tensorstash::formats
