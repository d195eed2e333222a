#pragma once

#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "codec/chunking.h"

// Uncompressed elements on a socket. Each is a header (its schema, index and extents), then its chunks' raw bytes.
// Neither a header nor a chunk straddles two frames.

namespace tensorstash {

/// Writes headers, and spells each schema out only the first time.
class HeaderWriter {
 public:
  void put(const std::shared_ptr<const Schema>& schema, uint64_t index, const uint64_t* extents, Buffer& out);
  /// Forgets the schemas, as the reader of the next header will have.
  void reset();

 private:
  std::unordered_map<std::shared_ptr<const Schema>, uint32_t> numbers_;
  const Schema* last_ = nullptr;
  uint32_t last_number_ = 0;
};

struct ElementHeader {
  /// A position in the list of schemas.
  uint32_t schema = 0;
  uint64_t index = 0;
  size_t first_extent = 0;
  uint64_t raw_bytes = 0;
};

/// Reads and checks one header. Appends its extents to `extents`, and a new schema to `schemas`.
ElementHeader read_header(ByteReader& in, std::vector<std::shared_ptr<const Schema>>& schemas,
                          std::vector<uint64_t>& extents);

/// One frame from a writer, taken apart. It points into the frame's bytes.
struct RawFrame {
  struct Element : ElementHeader {
    /// The positions in `chunks` of those that this frame holds.
    size_t first_chunk = 0;
    size_t end_chunk = 0;
    /// How many of its chunks came in earlier frames.
    uint32_t earlier_chunks = 0;
    /// Whether its last chunk is here.
    bool ends = true;
    const uint8_t* data = nullptr;

    bool whole() const { return earlier_chunks == 0 && ends; }
  };

  std::vector<std::shared_ptr<const Schema>> schemas;
  std::vector<uint64_t> extents;
  std::vector<ChunkSpan> chunks;
  std::vector<Element> elements;
};

/// Bounds the daemon's bookkeeping for one frame.
constexpr size_t frame_elements_max = 16'384;

/// Takes a writer's frames apart, in order. A frame holds whole elements, or else chunks of a single one.
/// Schemas last for one frame.
class FrameParser {
 public:
  /// Throws InvalidArgument or OutOfRange at the first bad element, and leaves those before it in `out`.
  void parse(Bytes frame, RawFrame& out);
  /// Whether an element has begun and not ended.
  bool in_element() const { return unfinished_.has_value(); }

 private:
  struct Unfinished {
    std::shared_ptr<const Schema> schema;
    std::vector<uint64_t> extents;
    std::vector<ChunkSpan> chunks;
    ElementHeader header;
    uint32_t next_chunk = 0;
  };

  void parse_elements(ByteReader& in, RawFrame& out);
  void continue_element(Unfinished& unfinished, ByteReader& in, RawFrame& out);

  std::optional<Unfinished> unfinished_;
};

}  // namespace tensorstash
