#pragma once

#include <string>
#include <vector>

#include "codec/segment_format.h"
#include "daemon/store/manifest_file.h"

// Reads what a segment holds besides its elements, from whichever copy is sound.

namespace tensorstash::daemon {

std::string read_definitions(const Fd& file, const Manifest::Segment& segment);

/// Visits the records in the order in which they lie.
void for_each_record(const Fd& file, const Manifest::Segment& segment, const RecordVisitor& visit);

/// Whether every element is there, and every checksum of theirs holds. It decodes nothing.
bool are_elements_sound(const Fd& file, const Manifest::Segment& segment);

/// Describes any damage that reading the elements would not show.
std::vector<std::string> check_segment(const Fd& file, const Manifest::Segment& segment);

}  // namespace tensorstash::daemon
