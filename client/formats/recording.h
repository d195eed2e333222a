#pragma once

#include "client/formats/format.h"

namespace tensorstash::formats {

/// Holds small files and their elements, until it is their turn.
class Recording {
 public:
  /// Reads a whole file, which lasts until the next call. Throws if it has not the size that is expected.
  InputFile load(Path path, uint64_t size_bytes);
  /// Copies what does not lie in a loaded file. Throws OutOfRange if that makes more than a few MiB.
  void add(InputFile::Mark mark, Bytes schema, std::span<const Tensor> fields);

  size_t size() const { return elements_.size(); }
  /// An Error that `sink` throws gains `path` and the element's mark.
  void replay(size_t position, const std::string& path, const Sink& sink);
  void clear();

 private:
  struct Place {
    bool in_files;
    size_t start;
    size_t size;
  };
  struct RecordedField {
    DType dtype;
    size_t first_axis;
    size_t rank;
    Place data;
  };
  struct RecordedElement {
    InputFile::Mark mark;
    Place schema;
    size_t first_field;
    size_t fields;
  };

  Place keep(Bytes bytes);
  Bytes at(Place place) const { return (place.in_files ? files_ : copies_).bytes().subspan(place.start, place.size); }

  Buffer files_;
  Buffer copies_;
  std::vector<RecordedElement> elements_;
  std::vector<RecordedField> fields_;
  std::vector<uint64_t> axes_;
  std::vector<Tensor> replayed_;
};

}  // namespace tensorstash::formats
