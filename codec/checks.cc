#include "codec/checks.h"

#include <limits>

#include "codec/fail.h"
#include "codec/limits.h"

namespace tensorstash {
namespace {

constexpr size_t checks_max = 1024;
constexpr uint64_t table_height_max = std::numeric_limits<int64_t>::max();

void check_limits(const SparseCheck& check, size_t position) {
  if (position == checks_max) fail(Code::out_of_range, "a dataset may have at most {} checks", checks_max);
  for (const std::string& path : {check.indices, check.bags, check.weights.value_or("")}) {
    if (path.size() > limits::name_bytes) {
      fail(Code::out_of_range, "a check names a field of {} bytes, over the limit of {}", path.size(),
           limits::name_bytes);
    }
  }
  if (check.table_height > table_height_max) {
    fail(Code::out_of_range, "a table_height of {} is over the limit of {}", check.table_height, table_height_max);
  }
}

}  // namespace

std::string describe(const SparseCheck& check) {
  const bool is_bag = check.kind == SparseCheck::Kind::embedding_bag;
  return fmt::format("{}(indices={}, {}={}{}, table_height={}{})", name_of(check.kind), quote(check.indices),
                     is_bag ? "offsets" : "lengths", quote(check.bags),
                     check.weights ? ", weights=" + quote(*check.weights) : "", check.table_height,
                     is_bag && !check.include_last_offset ? ", include_last_offset=False" : "");
}

std::string serialize_checks(std::span<const SparseCheck> checks) {
  Buffer out;
  for (size_t i = 0; i < checks.size(); ++i) {
    const SparseCheck& check = checks[i];
    check_limits(check, i);
    out.put_fixed(check.kind);
    out.put_sized(bytes_of(check.indices));
    out.put_sized(bytes_of(check.bags));
    out.put_fixed(check.weights.has_value());
    if (check.weights) out.put_sized(bytes_of(*check.weights));
    out.put_varint(check.table_height);
    out.put_fixed(check.include_last_offset);
  }
  if (out.size() > limits::metadata_bytes) {
    fail(Code::out_of_range, "checks of {} bytes are over the limit of {}", out.size(), limits::metadata_bytes);
  }
  return std::string(text_of(out.bytes()));
}

std::vector<SparseCheck> parse_checks(Bytes serialized) {
  std::vector<SparseCheck> checks;
  for (ByteReader in(serialized); !in.empty();) {
    SparseCheck& check = checks.emplace_back();
    check.kind = static_cast<SparseCheck::Kind>(in.varint(1, "a check's kind"));
    check.indices = text_of(in.sized());
    check.bags = text_of(in.sized());
    if (in.varint(1, "a check's flag") == 1) check.weights = text_of(in.sized());
    check.table_height = in.varint();
    check.include_last_offset = in.varint(1, "a check's flag") == 1;
    check_limits(check, checks.size() - 1);
  }
  return checks;
}

void check_percent(uint64_t percent) {
  if (percent > 100) fail(Code::invalid_argument, "check_percent must be from 0 to 100, not {}", percent);
}

}  // namespace tensorstash
