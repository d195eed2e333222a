#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "client/stash.h"
#include "client/view.h"

namespace tensorstash {

/// Called many times a second, on the thread that does the work. If it throws, the work is undone.
using ProgressCallback = std::function<void(uint64_t done, uint64_t total)>;

struct ImportOptions {
  /// If empty, each file's content or name tells.
  std::string format;
  /// With no length, and any mode but `resume`.
  WriterOptions writer;
  /// Counts the bytes of the files.
  ProgressCallback progress;
  /// The arrays to take from each npz or safetensors file, in this order. If empty, all. Other formats refuse it.
  std::vector<std::string> fields;
};

struct Imported {
  /// Not counting those that an extended dataset already had.
  uint64_t elements = 0;
  uint64_t files = 0;
  uint64_t bytes = 0;
  /// What was found in folders and left out, as it describes data and holds none.
  std::vector<std::filesystem::path> skipped;
};

/// Stores the elements of files, folders and globs, in the order given and within each in natural order. If it fails,
/// the stash is as it was. An error names the file and the offset.
Imported import_files(const Stash& stash, const std::string& name, const std::vector<std::filesystem::path>& paths,
                      const ImportOptions& options = {});

struct ExportOptions {
  /// If empty, the path's name tells.
  std::string format;
  /// Whether to replace what is at the path.
  bool force = false;
  /// Counts elements. A format that reads them twice counts them twice.
  ProgressCallback progress;
  /// Decides what a mix holds.
  uint64_t epoch = 0;
};

/// Writes a file or a folder, which appears whole or not at all. Throws InvalidArgument, naming the element and the
/// field, for what the format cannot hold.
void export_files(const View& view, const std::filesystem::path& path, const ExportOptions& options = {});

/// The same for `size` elements from anywhere. `read` returns one or more of them, from `first` on, and must give the
/// same ones if it is asked again.
void export_files(uint64_t size, const std::function<std::vector<Element>(uint64_t first)>& read,
                  const std::filesystem::path& path, const ExportOptions& options = {});

}  // namespace tensorstash
