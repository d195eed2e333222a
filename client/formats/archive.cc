#include "client/formats/archive.h"

#include <archive.h>
#include <archive_entry.h>

#include <clocale>

#include "codec/fail.h"
#include "codec/limits.h"

namespace tensorstash::formats {
namespace {

constexpr int64_t tar_block_bytes = 512;
constexpr uint64_t step_bytes = 256 * limits::KiB;
/// The start of 1980, the earliest that zip can tell, and a day for time zones. The same data gives the same file.
constexpr time_t member_time = 315'619'200;

/// libarchive converts names to and from the thread's locale.
template <typename Action>
int in_locale(locale_t locale, const Action& action) {
  auto* const previous = ::uselocale(locale);
  const int result = action();
  ::uselocale(previous);
  return result;
}

/// Into ASCII it cannot convert, so it leaves a name's bytes alone. Into UTF-8 it would normalise them.
int read_header(archive* handle, archive_entry** entry) {
  static auto* const ascii = ::newlocale(LC_CTYPE_MASK, "C", nullptr);
  const int result = in_locale(ascii, [&] { return archive_read_next_header(handle, entry); });
  const char* const reason = result == ARCHIVE_WARN ? archive_error_string(handle) : nullptr;
  return reason != nullptr && std::string_view(reason).ends_with("to current locale.") ? ARCHIVE_OK : result;
}

/// The locale has a zip file declare its names to be UTF-8.
int write_header(archive* handle, archive_entry* entry) {
  static auto* const utf8 = ::newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  return in_locale(utf8, [&] { return archive_write_header(handle, entry); });
}

}  // namespace

std::optional<std::string_view> content_name(std::string_view member) {
  while (member.starts_with("./")) member.remove_prefix(2);
  const std::string_view last = member.substr(member.rfind('/') + 1);
  if (last.empty() || last.starts_with('.') || member.starts_with("__MACOSX/") ||
      member.find("/__MACOSX/") != std::string_view::npos) {
    return std::nullopt;
  }
  return member;
}

ArchiveHandle::ArchiveHandle(archive* handle, Code failure_code)
    : handle_(handle != nullptr ? handle : throw std::bad_alloc()), failure_code_(failure_code) {}

ArchiveHandle::~ArchiveHandle() { archive_free(handle_); }

int64_t ArchiveHandle::checked(int64_t result) const {
  if (failure_) std::rethrow_exception(failure_);
  if (result >= 0) return result;
  const char* const reason = archive_error_string(handle_);
  fail(failure_code_, "the archive {}: {}",
       failure_code_ == Code::data_loss ? "is cut short or damaged" : "cannot be written",
       quote(reason != nullptr ? reason : "a header is malformed"));
}

ssize_t ArchiveHandle::guarded(const std::function<size_t()>& action) noexcept try {
  return failure_ ? -1 : static_cast<ssize_t>(action());
} catch (...) {
  failure_ = std::current_exception();
  return -1;
}

TarReader::TarReader(InputFile& file)
    : ArchiveHandle(archive_read_new(), Code::data_loss),
      file_(file),
      compression_(gzip_or_none(file)),
      in_(file, compression_) {
  checked(archive_read_support_format_tar(handle()));
  // It then reads to the very end, so that a block of zeros hides nothing and gzip's checksum is reached.
  checked(archive_read_set_options(handle(), "tar:read_concatenated_archives"));
  const auto give = [](archive*, void* reader, const void** data) -> la_ssize_t {
    auto& self = *static_cast<TarReader*>(reader);
    return self.guarded([&] {
      const Bytes bytes = self.in_.take(self.in_.peek(step_bytes).size());
      *data = bytes.data();
      return bytes.size();
    });
  };
  checked(archive_read_open(handle(), this, nullptr, give, nullptr));
}

std::optional<TarReader::Member> TarReader::next() {
  while (true) {
    if (archive_file_count(handle()) > 0) checked(archive_read_data_skip(handle()));
    const int64_t start = archive_filter_bytes(handle(), 0);
    file_.mark(static_cast<uint64_t>(start), compression_ != Compression::none);
    archive_entry* entry = nullptr;
    if (checked(read_header(handle(), &entry)) == ARCHIVE_EOF) {
      if (archive_filter_bytes(handle(), 0) - start >= tar_block_bytes) return std::nullopt;
      fail(Code::data_loss, "the file is cut short: it lacks the mark that ends a tar archive");
    }
    const char* const name = archive_entry_pathname(entry);
    if (archive_entry_filetype(entry) == AE_IFREG && archive_entry_hardlink(entry) == nullptr && name != nullptr) {
      return Member{name, static_cast<uint64_t>(archive_entry_size(entry))};
    }
  }
}

void TarReader::read(const Member& member, Buffer& out) {
  for (uint64_t done = 0; done < member.size_bytes; done += step_bytes) {
    const uint64_t count = std::min(step_bytes, member.size_bytes - done);
    if (static_cast<uint64_t>(checked(archive_read_data(handle(), out.extend(count), count))) != count) {
      fail(Code::data_loss, "{} has less than its {} bytes", quote(member.name), member.size_bytes);
    }
  }
}

ArchiveWriter::ArchiveWriter(Kind kind, OutputFile file)
    : ArchiveHandle(archive_write_new(), Code::invalid_argument), file_(std::move(file)) {
  if (kind == Kind::tar) {
    checked(archive_write_set_format_gnutar(handle()));
  } else {
    checked(archive_write_set_format_zip(handle()));
    checked(archive_write_zip_set_compression_store(handle()));
  }
  checked(archive_write_set_bytes_per_block(handle(), 0));
  const auto take = [](archive*, void* writer, const void* data, size_t size) -> la_ssize_t {
    auto& self = *static_cast<ArchiveWriter*>(writer);
    if (self.abandoned_) return -1;
    return self.guarded([&] {
      self.file_.write({static_cast<const uint8_t*>(data), size});
      return size;
    });
  };
  checked(archive_write_open(handle(), this, nullptr, take, nullptr));
}

ArchiveWriter::~ArchiveWriter() {
  // Closing frees what the format holds, and would otherwise pad an unfinished member to its full size.
  abandoned_ = true;
  archive_write_close(handle());
}

void ArchiveWriter::add(const std::string& name, uint64_t size_bytes) {
  const std::unique_ptr<archive_entry, void (*)(archive_entry*)> entry(archive_entry_new(), archive_entry_free);
  if (!entry) throw std::bad_alloc();
  archive_entry_copy_pathname(entry.get(), name.c_str());
  archive_entry_set_mode(entry.get(), AE_IFREG | 0644);
  archive_entry_set_size(entry.get(), static_cast<int64_t>(size_bytes));
  archive_entry_set_mtime(entry.get(), member_time, 0);
  checked(write_header(handle(), entry.get()));
}

void ArchiveWriter::write(Bytes bytes) {
  while (!bytes.empty()) {
    const size_t count = std::min(bytes.size(), step_bytes);
    checked(archive_write_data(handle(), bytes.data(), count));
    bytes = bytes.subspan(count);
  }
}

void ArchiveWriter::finish() {
  checked(archive_write_close(handle()));
  file_.finish();
}

}  // namespace tensorstash::formats
