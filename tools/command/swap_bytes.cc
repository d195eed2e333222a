#include "tools/command/swap_bytes.h"

#include "client/formats/input.h"
#include "client/formats/output.h"
#include "codec/limits.h"
#include "codec/tensorflow/saved_model.h"
#include "codec/tensorflow/wire.h"

namespace tensorstash::command {
namespace {

namespace fs = std::filesystem;

constexpr const char* model_file_name = "saved_model.pb";

uint64_t read_swapped(const fs::path& path, bool top_level, Buffer& model) {
  formats::InputFile file(path);
  try {
    tf::check_message_bytes("a model", file.size());
    model.resize(file.size());
    const MutableBytes bytes(model.data(), model.size());
    file.read_at(0, bytes);
    return tf::swap_constants(bytes, top_level);
  } catch (const Error& error) {
    fail(error.code(), "{}: {}", quote(path.native()), error.what());
  }
}

void write_whole(formats::OutputFile file, Bytes content) {
  file.write(content);
  file.finish();
}

void copy_file(const fs::path& path, formats::OutputFile copy) {
  formats::InputFile file(path);
  for (formats::Input in(file); !in.at_end();) copy.write(in.take(in.peek(limits::MiB).size()));
  copy.finish();
}

/// Links are followed, since those of a model that was downloaded into a cache would dangle in another place.
std::vector<fs::path> names_below(const fs::path& folder) {
  std::vector<fs::path> names;
  for (const auto& entry : fs::recursive_directory_iterator(folder, fs::directory_options::follow_directory_symlink)) {
    names.push_back(entry.path().lexically_relative(folder));
  }
  return names;
}

}  // namespace

uint64_t swap_model_bytes(const fs::path& from, const fs::path& to, bool top_level, bool force) {
  std::error_code not_there;
  const bool is_folder = fs::is_directory(from, not_there);
  if (is_folder && !fs::exists(from / model_file_name, not_there)) {
    fail(Code::not_found, "the folder {} holds no {}; models in text form or in chunks cannot be swapped",
         quote(from.native()), model_file_name);
  }
  // Listed before the output is begun, which may lie inside the folder.
  const std::vector<fs::path> names = is_folder ? names_below(from) : std::vector<fs::path>();
  formats::Output output(to, force);
  Buffer model;
  const uint64_t swapped = read_swapped(is_folder ? from / model_file_name : from, top_level, model);
  write_whole(is_folder ? output.file_in_folder(model_file_name) : output.file(), model.bytes());
  std::vector<fs::path> empty_folders;
  for (const fs::path& name : names) {
    if (!fs::is_directory(from / name, not_there)) {
      if (name != model_file_name) copy_file(from / name, output.file_in_folder(name));
    } else if (fs::is_empty(from / name)) {
      empty_folders.push_back(name);
    }
  }
  output.publish();
  for (const fs::path& name : empty_folders) fs::create_directories(to / name);
  return swapped;
}

}  // namespace tensorstash::command
