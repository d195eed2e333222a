#include "tools/command/recovery.h"

#include <algorithm>

#include "client/progress.h"
#include "codec/checker.h"
#include "codec/fail.h"
#include "tools/command/terminal.h"

namespace tensorstash::command {
namespace {

/// A dataset too damaged to open is a finding, so that the others are still checked.
Findings::Checked check(const Stash& stash, const DatasetInfo& listed) {
  Findings::Checked checked{.name = listed.name, .length = listed.length};
  try {
    const Dataset dataset =
        listed.cache_key.empty() ? stash.dataset(listed.name) : stash.dataset_version(listed.version);
    checked.length = dataset.size();
    ProgressBar progress(listed.name);
    checked.verification = dataset.verify([&](uint64_t done) { progress.show(done, dataset.size()); });
  } catch (const Error& error) {
    if (error.code() != Code::data_loss) throw;
    checked.verification.bad_files.emplace_back(error.what());
  }
  return checked;
}

Writer create_like(const Stash& stash, const std::string& name, const DatasetInfo& model) {
  try {
    return stash.writer(name, {.codec = model.codec,
                               .metadata = model.metadata,
                               .checks = model.checks,
                               .check_percent = model.check_percent});
  } catch (const Error& error) {
    if (error.code() != Code::already_exists) throw;
    // The library's message suggests writer modes, which the command does not have.
    fail(Code::already_exists, "the dataset {} already exists; choose another name, or delete it first", quote(name));
  }
}

}  // namespace

bool Findings::ok() const {
  return unreadable.empty() &&
         std::ranges::all_of(datasets, [](const Checked& dataset) { return dataset.verification.ok(); });
}

Findings verify(const Stash& stash, const std::optional<std::string>& name) {
  Findings findings{.unreadable = stash.status().unreadable};
  for (const DatasetInfo& listed : stash.list()) {
    if (name && listed.name != *name) continue;
    if (!listed.sealed) {
      findings.filling.push_back(listed.name);
      continue;
    }
    try {
      findings.datasets.push_back(check(stash, listed));
    } catch (const Error& error) {
      const bool deleted_since_listed = error.code() == Code::not_found && !stash.contains(listed.name);
      if (!deleted_since_listed) throw;
    }
  }
  // Opening a name that was not listed as sealed throws the reason.
  if (name && findings.datasets.empty() && findings.ok()) findings.datasets.push_back(check(stash, {.name = *name}));
  return findings;
}

Salvaged salvage(const Stash& stash, const std::string& name, const std::string& new_name) {
  const Dataset dataset = stash.dataset(name);
  Writer writer = create_like(stash, new_name, dataset.info());
  Salvaged salvaged{.name = name, .new_name = new_name};
  ProgressBar progress(name);
  Checker checker(dataset.info().checks);
  for (uint64_t index = 0; index < dataset.size(); ++index) {
    progress.show(index, dataset.size());
    Element element;
    try {
      element = dataset[index];
      checker.check(element.schema, index, element.extents.data(), element.fields());
    } catch (const Error& error) {
      if (error.code() != Code::data_loss && element.schema == nullptr) throw;
      salvaged.left_out.push_back({index, error.what()});
      continue;
    }
    writer.append(element);
    ++salvaged.copied;
  }
  if (salvaged.copied == 0 && !salvaged.left_out.empty()) {
    writer.abandon();
    stash.remove(new_name);
    fail(Code::data_loss, "no element of {} can be read: {}", quote(name), salvaged.left_out.front().problem);
  }
  writer.close();
  return salvaged;
}

}  // namespace tensorstash::command
