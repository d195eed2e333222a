#pragma once

#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "client/element.h"
#include "codec/compressor.h"

namespace tensorstash {

class Channel;

enum class WriteMode : uint8_t {
  create,   ///< Refuses a name that has a sealed version, a live writer or flushed elements.
  replace,  ///< Starts afresh. Readers see the old version until this one is sealed.
  extend,   ///< Starts from the sealed version, if there is one.
  resume,   ///< Shuts out the previous writer, and goes on after what it stored.
};

/// Throws InvalidArgument, listing the choices, for an unknown name.
WriteMode write_mode_named(std::string_view name);

struct WriterOptions {
  WriteMode mode = WriteMode::create;
  Codec codec = Codec::snappy;
  bool filters = true;
  /// If unset, `extend` and `resume` keep what is there.
  std::optional<std::string> metadata;
  /// Set it to `put` elements in any order, from any number of writers, instead of appending them.
  std::optional<uint64_t> length;
};

/// One field of an element that is a flat dict.
struct NamedTensor {
  std::string_view name;
  DType dtype = DType::none;
  std::vector<uint64_t> shape;
  Bytes data;
};

/// The bytes of a contiguous container.
template <typename Container>
Bytes raw_bytes(const Container& values) {
  return {reinterpret_cast<const uint8_t*>(std::data(values)), std::size(values) * sizeof(*std::data(values))};
}

/// Streams elements to the daemon. For one thread at a time, in the process that opened it.
///
/// An element is checked, then copied, before the call returns. One that fails the check is not stored and the writer
/// stays usable. After any other failure every call throws that failure again, and WriteMode::resume goes on.
class Writer {
 public:
  Writer(const std::shared_ptr<Channel>& channel, const std::string& name, const WriterOptions& options);
  Writer(Writer&&) noexcept;
  Writer& operator=(Writer&&) noexcept;
  /// Abandons a writer that is still open.
  ~Writer();

  void append(std::initializer_list<NamedTensor> fields);
  void append(const Element& element);
  /// Any structure: a SchemaBuilder's bytes, and the leaves in its order.
  void append(Bytes schema, std::span<const Tensor> fields);

  /// For a writer with a length. The first value put at an index wins. Throws std::out_of_range past the length.
  void put(uint64_t index, std::initializer_list<NamedTensor> fields);
  void put(uint64_t index, Bytes schema, std::span<const Tensor> fields);
  /// The indices that no writer has put yet.
  std::vector<uint64_t> missing();

  /// Throws what `append` or `put` would for this element, without storing it.
  void check(Bytes schema, std::span<const Tensor> fields);
  /// Whether storing `bytes` more, schema included, might wait for the daemon. If not, it only copies.
  bool may_block(size_t bytes) const;

  /// The number of elements so far, counting those found by `extend` and `resume`; with a length, that length.
  /// A resumed writer refuses to append until this has been called.
  uint64_t size();

  /// Returns once everything before it would survive power loss.
  void flush();
  /// Flushes, seals and closes. A version with a length is sealed only once every index is there.
  void close();
  /// Closes, and leaves the version filling with all that could be stored. Never throws.
  void abandon() noexcept;
  bool is_open() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tensorstash
