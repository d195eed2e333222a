// Input: a whole file. For `arrays` it is .npy, .npz or safetensors, as its start shows. For `shards` it is a tar file,
// whose headers get their checksums here.
#include <fcntl.h>
#include <fmt/core.h>
#include <isa-l/crc.h>
#include <sys/mman.h>

#include <numeric>

#include "client/formats/archive.h"
#include "client/formats/npy_header.h"
#include "client/formats/numpy.h"
#include "client/formats/safetensors.h"
#include "client/formats/safetensors_header.h"
#include "client/formats/webdataset.h"
#include "tests/fuzz/targets/targets.h"

namespace tensorstash::fuzz {
namespace {

using namespace formats;
using Members = std::vector<std::pair<std::string, std::string>>;

/// A few bytes can declare any number of empty rows.
constexpr size_t elements_max = 2000;
constexpr size_t tar_block_bytes = 512;

bool imports(const Format& format, InputFile& file) try {
  size_t count = 0;
  std::optional<Schema> schema;
  std::vector<uint64_t> extents;
  std::string copy;
  format.read(file, [&](Bytes serialized, std::span<const Tensor> fields) {
    if (++count > elements_max) throw Error(Code::out_of_range, "that is enough");
    if (!schema || text_of(schema->serialized()) != text_of(serialized)) schema.emplace(serialized);
    require(fields.size() == schema->fields().size(), "an element has other fields than its schema");
    extents.clear();
    for (size_t i = 0; i < fields.size(); ++i) {
      const Field& declared = schema->fields()[i];
      require(fields[i].dtype == declared.dtype && fields[i].shape.size() == declared.rank,
              "a field is not as declared");
      extents.insert(extents.end(), fields[i].shape.begin(), fields[i].shape.end());
      extents.push_back(fields[i].data.size());
      copy = text_of(fields[i].data);
    }
    schema->check_extents(extents.data(), Code::unavailable);
  });
  return true;
} catch (const Error& error) {
  if (error.code() == Code::unavailable) throw;
  return false;
}

bool fits(const Format& format, InputFile& file) {
  Fit fit = Fit::no;
  return survives([&] { fit = format.fit(file); }) && fit != Fit::no;
}

std::string compressed(Compression compression, std::string_view content) {
  Buffer out;
  make_compressor(compression)->write(bytes_of(content), true, out);
  return std::string(text_of(out.bytes()));
}

std::string archived(ArchiveWriter::Kind kind, const Members& members) {
  const Fd memory(::memfd_create("seed", MFD_CLOEXEC));
  ArchiveWriter archive(kind, OutputFile(Fd(::fcntl(memory.get(), F_DUPFD_CLOEXEC, 0)), Compression::none));
  for (const auto& [name, content] : members) {
    archive.add(name, content.size());
    archive.write(bytes_of(content));
  }
  archive.finish();
  return memory.read_all();
}

bool run_arrays(Bytes input) {
  InputFile file("input", input);
  for (const Format& format : {npy_format(), npz_format(), safetensors_format()}) {
    if (fits(format, file)) return imports(format, file);
  }
  return false;
}

std::string npy(std::string_view descr, bool fortran, std::string_view shape, size_t size_bytes) {
  const std::string dict =
      fmt::format("{{'descr': {}, 'fortran_order': {}, 'shape': {}}}\n", descr, fortran ? "True" : "False", shape);
  Buffer file(bytes_of(npy_magic));
  file.put_fixed<uint16_t>(2);
  file.put_fixed(static_cast<uint32_t>(dict.size()));
  file.put(bytes_of(dict));
  for (size_t i = 0; i < size_bytes; ++i) file.put_fixed(static_cast<uint8_t>(i % 4 == 0 ? i : 0));
  return std::string(text_of(file.bytes()));
}

/// One deflated member, with every zip64 record.
std::string zip64(std::string_view name, std::string_view content) {
  const std::string stored = compressed(Compression::deflate, content);
  Buffer zip;
  const auto put = [&](auto... parts) { (zip.put_fixed(parts), ...); };
  const auto put_facts = [&](uint16_t extra_bytes) {
    put(uint16_t{45}, uint16_t{0}, uint16_t{8}, 0U, crc32_gzip_refl(0, bytes_of(content).data(), content.size()), ~0U,
        ~0U, static_cast<uint16_t>(name.size()), extra_bytes);
  };
  put(0x04034b50U);
  put_facts(0);
  zip.put(bytes_of(std::string(name) + stored));
  const uint64_t directory = zip.size();
  put(0x02014b50U, uint16_t{45});
  put_facts(28);
  put(std::array<uint16_t, 5>{}, ~0U);
  zip.put(bytes_of(name));
  put(uint16_t{1}, uint16_t{24}, uint64_t{content.size()}, uint64_t{stored.size()}, uint64_t{0});
  const uint64_t end = zip.size();
  put(0x06064b50U, uint64_t{44}, std::array<uint32_t, 3>{}, uint64_t{1}, uint64_t{1}, end - directory, directory);
  put(0x07064b50U, 0U, end, 1U);
  put(0x06054b50U, 0U, ~0U, ~0U, ~0U, uint16_t{0});
  return std::string(text_of(zip.bytes()));
}

std::vector<std::string> array_seeds() {
  std::vector<std::string> all = {
      npy("'<f4'", false, "(9, 5)", 180),         npy("'>c8'", true, "(9, 2, 3)", 432),
      npy("'|u1'", true, "(9, 30, 11)", 2970),    npy("'<i2'", true, "(1100L, 2L)", 4400),
      npy("'<U3'", false, "(9,)", 108),           npy("'|S5'", true, "(9, 2)", 90),
      npy("[('qint16', '>i2')]", false, "()", 2), npy("'|b1'", false, "(9, 0)", 0),
  };
  all.push_back(
      archived(ArchiveWriter::Kind::zip,
               {{"a.npy", all[0]}, {"./b.NPY", all[1]}, {"__MACOSX/._a", "x"}, {"c", all[4]}, {"d", all[6]}}));
  all.push_back(zip64("a.npy", all[2]));
  all.push_back(zip64("a.npy", all[3]));
  all.push_back(compressed(Compression::gzip, all[1]));
  all.push_back(all[0] + all[4]);
  const std::vector<Safetensor> tensors = {{"x", {.dtype = DType::bfloat16, .shape{4, 10}}, 0},
                                           {"y", {.dtype = DType::int8, .shape{4}}, 80},
                                           {"z", {.dtype = DType::boolean}, 84}};
  all.push_back(safetensors_header(tensors) + std::string(85, '\1'));
  return all;
}

void set_tar_checksums(std::string& tar) {
  constexpr size_t magic_at = 257;
  constexpr size_t checksum_at = 148;
  constexpr size_t checksum_bytes = 8;
  for (size_t at = 0; at + tar_block_bytes <= tar.size(); at += tar_block_bytes) {
    if (tar.compare(at + magic_at, 4, "usta") != 0) continue;
    tar.replace(at + checksum_at, checksum_bytes, checksum_bytes, ' ');
    const Bytes block = bytes_of(tar).subspan(at, tar_block_bytes);
    tar.replace(at + checksum_at, checksum_bytes,
                fmt::format("{:07o} ", std::accumulate(block.begin(), block.end(), 0U)));
  }
}

bool run_shards(Bytes input) {
  std::string tar(text_of(input));
  set_tar_checksums(tar);
  InputFile file("input", bytes_of(tar));
  const bool fitted = fits(webdataset_format(), file);
  return imports(webdataset_format(), file) && fitted;
}

std::vector<std::string> shard_seeds() {
  const auto tar = [](const Members& members) { return archived(ArchiveWriter::Kind::tar, members); };
  std::string pax = tar({{"header", "17 path=d/\xc3\xa9.cls\n10 size=2\n"}, {"a.cls", "12"}});
  constexpr size_t type_at = 156;
  pax[type_at] = 'x';
  pax.replace(257, 8,
              std::string_view("ustar\0"
                               "00",
                               8));
  return {tar({{"./a.JPG", "picture"},
               {"./._a.JPG", "x"},
               {"a.seg.png", ""},
               {"__meta__/a.b", "x"},
               {"b\xff.txt", "text"}}),
          tar({{std::string(120, 'k') + ".bin", std::string(600, 'v')}}),
          compressed(Compression::gzip, tar({{"a.txt", "one"}, {"b.txt", "two"}})), pax};
}

}  // namespace

const Target arrays = {"arrays", run_arrays, array_seeds};
const Target shards = {"shards", run_shards, shard_seeds};

}  // namespace tensorstash::fuzz
