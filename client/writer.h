#pragma once

#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include "client/element.h"
#include "client/info.h"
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

/// One host's share in a fill that goes through the remote.
struct HostPart {
  /// Of a build: which of how many.
  uint32_t number = 0;
  uint32_t count = 0;
  /// What the hosts of one run have in common.
  std::string job;
};

struct WriterOptions {
  WriteMode mode = WriteMode::create;
  Codec codec = Codec::snappy;
  bool filters = true;
  /// If unset, `extend` and `resume` keep what is there.
  std::optional<std::string> metadata;
  /// Set it to `put` elements in any order, from any number of writers, instead of appending them.
  std::optional<uint64_t> length;
  /// What elements must pass, and how many in each hundred are checked. If unset, a writer that adds to a version keeps
  /// what is there; a new version has no checks, and 100.
  std::optional<std::vector<SparseCheck>> checks;
  std::optional<uint64_t> check_percent;
  /// The fields' numbers are big-endian, and the daemon swaps them. The lengths in an array of strings never are.
  bool big_endian = false;
  /// If the writer is abandoned or its process dies before a flush, its version is deleted and not left filling.
  bool all_or_nothing = false;

  /// Set it to fill the cache with this name and key. Writers with a length always join, and one without starts afresh.
  /// If `Writer::opened` is sealed, there is nothing to write.
  std::string cache_key;
  /// Of a cache: `replace` discards this version if it is still there, and other modes join it or throw NotFound.
  std::string version;
  /// Set it to go on from the last checkpoint of a fill with the same key, or else to start afresh. Only a checkpoint
  /// or a close keeps what was appended. `create` then refuses only what was written without such a key.
  std::string build_key;
  /// What went into either key.
  std::string origin;

  /// Set it, with a length or a build key, if other hosts fill the dataset too. Closing then uploads this host's part,
  /// and the dataset appears in the remote once all parts are there. A daemon with no remote ignores it.
  std::optional<HostPart> part;
};

/// The answer to `Writer::claim`. An index in neither list is stored.
struct Claims {
  /// This writer is to put these.
  std::vector<uint64_t> mine;
  /// Other writers are computing these; ask again.
  std::vector<uint64_t> awaited;
  std::vector<uint64_t> samples;
  bool sealed = false;
  /// Whether the cache is complete once the claims of all writers are met. The next claim then seals it.
  bool all_claimed = false;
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
  static_assert(std::is_trivially_copyable_v<std::remove_reference_t<decltype(*std::data(values))>>,
                "its items hold pointers: flatten nested containers, and lay out strings with put_strings");
  return {reinterpret_cast<const uint8_t*>(std::data(values)), std::size(values) * sizeof(*std::data(values))};
}

/// Streams elements to the daemon. For one thread at a time, in the process that opened it.
///
/// An element is checked, then copied, before the call returns. One that fails the check is not stored and the writer
/// stays usable. After any other failure every call throws that failure again, and WriteMode::resume goes on.
class Writer {
 public:
  /// Whether `check` has passed this element at this place, which spares running the sparse checks twice.
  enum class Checked : uint8_t { no, yes };

  Writer(const std::shared_ptr<Channel>& channel, const std::string& name, const WriterOptions& options);
  Writer(Writer&&) noexcept;
  Writer& operator=(Writer&&) noexcept;
  /// Abandons a writer that is still open.
  ~Writer();

  void append(std::initializer_list<NamedTensor> fields);
  void append(const Element& element);
  /// Any structure: a SchemaBuilder's bytes, and the leaves in its order.
  void append(Bytes schema, std::span<const Tensor> fields, Checked checked = Checked::no);

  /// For a writer with a length. The first value put at an index wins. Throws std::out_of_range past the length.
  void put(uint64_t index, std::initializer_list<NamedTensor> fields);
  void put(uint64_t index, Bytes schema, std::span<const Tensor> fields, Checked checked = Checked::no);
  /// The indices that no writer has put yet.
  std::vector<uint64_t> missing();
  /// For a cache with a length. Gives up this writer's earlier claims, and claims those of the distinct `indices` that
  /// nobody has stored or claimed. Claims end with the writer. It also picks up to `samples` stored indices.
  Claims claim(std::span<const uint64_t> indices, uint32_t samples = 0);
  /// The version as it was when this writer opened: as in a listing, but with the checks that this writer runs.
  const DatasetInfo& opened() const;

  /// Throws what `append` or `put` would for this element, without storing it. `position` is the index to put it at,
  /// or how many elements will be appended before it.
  void check(uint64_t position, Bytes schema, std::span<const Tensor> fields);
  /// Whether an element's values can make it fail, and not only its schema and sizes.
  bool checks_values() const;
  /// Whether storing `bytes` more, schema included, might wait for the daemon. If not, it only copies.
  bool may_block(size_t bytes) const;

  /// The number of elements so far, counting those found by `extend` and `resume`; with a length, that length.
  /// A resumed writer refuses to append until this has been called.
  uint64_t size();

  /// Sends the elements that are waiting for a frame to fill, so that they outlive this process.
  void push();
  /// Returns once everything before it would survive power loss.
  void flush();
  /// A build's flush, which saves `position` along with the elements.
  void checkpoint(uint64_t position);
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
