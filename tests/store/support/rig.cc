#include "tests/store/support/rig.h"

#include <fcntl.h>
#include <spdlog/spdlog.h>

#include <cstdlib>

#include "system/random.h"

namespace tensorstash::test {
namespace {

namespace fs = std::filesystem;

std::optional<Element> try_read(MappedVersion& mapped, uint64_t index) try {
  const MappedReads guard;
  RecordSet records;
  mapped.add_records({&index, 1}, records);
  return decode(records, records.records()[0]);
} catch (const Error& error) {
  if (error.code() != Code::data_loss) throw;
  return std::nullopt;
}

}  // namespace

bool soaking() {
  const char* value = std::getenv("TENSORSTASH_SOAK");
  return value != nullptr && std::string_view(value) == "1";
}

TempFolder::TempFolder() {
  // Whoever makes a store here is about to give it plenty to complain of.
  spdlog::set_level(spdlog::level::off);
  std::string name = "/dev/shm/tensorstash-test-XXXXXX";
  if (::mkdtemp(name.data()) == nullptr) fail_errno("make a temporary folder");
  path_ = name;
}

TempFolder::~TempFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

std::string read_file(const Path& path) { return Fd::open(path, O_RDONLY).read_all(); }

void write_file(const Path& path, std::string_view content) {
  Disk().write({path, Fd::open(path, O_WRONLY | O_CREAT | O_TRUNC)}, 0, bytes_of(content));
}

Files files_in(const Path& folder) {
  Files files;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    if (!entry.is_directory()) files[entry.path().lexically_relative(folder)] = read_file(entry.path());
  }
  return files;
}

void write_files(const Path& folder, const Files& files) {
  for (const auto& [path, content] : files) {
    fs::create_directories((folder / path).parent_path());
    write_file(folder / path, content);
  }
}

Request request_for(const std::string& name, Request::Mode mode, std::optional<uint64_t> length) {
  Request request;
  request.set_name(name);
  request.set_mode(mode);
  request.set_codec(static_cast<uint32_t>(Codec::snappy));
  if (length) request.set_length(*length);
  return request;
}

Writer::Writer(Store& store, const Request& request)
    : store_(store),
      writer_(store.open_writer(daemon::Caller::daemon(), request, [hung_up = hung_up_] { return *hung_up; })),
      catalog_(std::make_shared<Catalog>(random_bits(), static_cast<Codec>(request.codec()), request.filters())) {}

Writer::~Writer() {
  error_of([this] { abandon(); });
}

void Writer::put_in_pieces(uint64_t index, const Element& element) {
  for (Buffer& piece : pieces_of(index, element)) send(std::move(piece));
}

void Writer::send(Buffer payload, const Plan* plan) {
  daemon::Frame frame{.payload = std::move(payload), .catalog = catalog_};
  parser_.parse(frame.payload.bytes(), frame.raw);
  if (plan != nullptr) {
    encode_with_plan(frame.raw, *plan, *catalog_, frame.encoded);
  } else {
    encode_frame(frame.raw, *catalog_, frame.encoded);
  }
  store_.append(*writer_, frame);
}

Elements read_all(Version& version) {
  if (!version.manifest()->sealed()) version.prepare_index();
  std::shared_ptr<MappedVersion> mapped = version.mapped(false);
  Elements elements;
  bool repaired = false;
  for (uint64_t index = 0; index < daemon::index_length(*version.manifest()); ++index) {
    std::optional<Element> element = try_read(*mapped, index);
    if (!element && !std::exchange(repaired, true)) element = try_read(*(mapped = version.mapped(true)), index);
    if (element) elements[index] = std::move(*element);
  }
  return elements;
}

Elements small_elements(uint64_t first, uint64_t end, uint64_t seed) {
  Elements elements;
  for (uint64_t index = first; index < end; ++index) elements[index] = small_element(seed * 1000 + index);
  return elements;
}

std::string error_of(const std::function<void()>& action) try {
  action();
  return {};
} catch (const Error& error) {
  return fmt::format("{}: {}", name_of(error.code()), error.what());
}

void SwitchedDisk::write(const daemon::File& file, uint64_t offset, Bytes bytes) {
  if (down) fail_errno("write", EIO);
  Disk::write(file, offset, bytes);
}

}  // namespace tensorstash::test
