#pragma once

#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "client/element.h"
#include "client/formats/input.h"
#include "client/formats/output.h"

namespace tensorstash::formats {

/// Takes each imported element, as Writer::append does: a SchemaBuilder's bytes, and the leaves in its order.
/// It checks them, and has its own copy by the time it returns.
using Sink = std::function<void(Bytes schema, std::span<const Tensor> fields)>;

using FieldNames = std::span<const std::string>;

/// What is being exported.
struct Elements {
  uint64_t size = 0;
  /// Visits them all in order, in bounded memory, as often as it is called. An Error that `visit` throws gains the
  /// element's index.
  std::function<void(const std::function<void(const Element&)>& visit)> for_each;
};

/// How well a file's content fits a format.
enum class Fit : uint8_t { no, possible, certain };

struct Format {
  std::string_view name;
  /// In lower case. One matches if the file's name has it at its end, or before a dot or a hyphen.
  std::vector<std::string_view> extensions;
  /// May throw DataLoss to say no.
  Fit (*fit)(InputFile& file) = nullptr;
  /// Marks each part of the file before it reads it, and throws DataLoss for damage: the caller names the place.
  void (*read)(InputFile& file, const Sink& sink) = nullptr;
  /// Throws InvalidArgument, naming the field, for what the format cannot hold. The caller publishes the output.
  void (*write)(const Elements& elements, Output& output) = nullptr;
  /// How much there is to read, where that is more than the file itself.
  uint64_t (*bytes)(InputFile& file) = nullptr;
  /// As `read`, but gives only these fields, or all if there are none. Null if the format's fields cannot be chosen.
  void (*read_fields)(InputFile& file, FieldNames fields, const Sink& sink) = nullptr;
};

std::span<const Format> all_formats();
/// In any letter case. Throws InvalidArgument, listing the choices, for an unknown name.
const Format& format_named(std::string_view name);
/// Null if the name has no format's extension. Of several, the last counts.
const Format* format_for_name(const Path& path);
/// Content that is certain decides, then the name, then content that only one format could have written.
/// Otherwise it throws InvalidArgument, asking for --format.
const Format& detect_format(InputFile& file);

/// How a field is named in an error: `field "meta/id"`, or `the element` if it is a lone value.
std::string describe_field(const Schema& schema, uint32_t node);

}  // namespace tensorstash::formats
