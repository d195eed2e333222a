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
  Findings::Checked checked{listed};
  try {
    // Opening by name counts as use.
    const Dataset dataset = listed.version.empty() ? stash.dataset(listed.name) : stash.dataset_version(listed.version);
    checked.dataset = dataset.info();
    ProgressBar progress(shown(listed.name));
    checked.verification = dataset.verify([&](uint64_t done) { progress.show(done, dataset.size()); });
  } catch (const Error& error) {
    if (error.code() != Code::data_loss) throw;
    checked.verification.bad_files.emplace_back(error.what());
  }
  return checked;
}

void check_all(const Stash& stash, const std::vector<DatasetInfo>& versions, Findings& findings) {
  for (const DatasetInfo& listed : versions) {
    if (listed.from_remote) {
      findings.read_through.push_back(listed);
      continue;
    }
    try {
      findings.datasets.push_back(listed.sealed ? check(stash, listed)
                                                : Findings::Checked{listed, stash.verify_files(listed.version)});
    } catch (const Error& error) {
      const bool gone_since_listed = error.code() == Code::not_found || error.code() == Code::permission_denied;
      const auto is_it = [&](const DatasetInfo& other) { return other.version == listed.version; };
      if (!gone_since_listed || std::ranges::any_of(stash.list(), is_it)) throw;
    }
  }
}

void check_named(const Stash& stash, const std::string& name, Findings& findings) {
  DatasetInfo named;
  try {
    named = stash.info(name);
  } catch (const Error& error) {
    if (error.code() != Code::not_found || findings.ok()) throw;
    return;
  }
  std::vector<DatasetInfo> versions = stash.list();
  std::erase_if(versions, [&](const DatasetInfo& listed) {
    return listed.name != name || listed.owner != named.owner || listed.from_remote;
  });
  check_all(stash, versions, findings);
  // Unless it is in the remote or has just been replaced, opening it throws the reason why nothing was checked.
  if (named.from_remote || (findings.datasets.empty() && findings.ok()))
    findings.datasets.push_back(check(stash, {.name = name, .owner = named.owner, .own = named.own}));
}

Writer create_like(const Stash& stash, const std::string& name, const DatasetInfo& model) {
  try {
    return stash.writer(name, {.codec = model.codec,
                               .metadata = model.metadata,
                               .checks = model.checks,
                               .check_percent = model.check_percent,
                               .all_or_nothing = true});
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
  name ? check_named(stash, *name, findings) : check_all(stash, stash.list(), findings);
  return findings;
}

Salvaged salvage(const Stash& stash, const std::string& name, const std::string& new_name) {
  const Dataset dataset = stash.dataset(name);
  Writer writer = create_like(stash, new_name, dataset.info());
  Salvaged salvaged{.name = name, .new_name = new_name};
  ProgressBar progress(shown(name));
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
    fail(Code::data_loss, "no element of {} can be read: {}", quote(name), salvaged.left_out.front().problem);
  }
  writer.close();
  return salvaged;
}

}  // namespace tensorstash::command
