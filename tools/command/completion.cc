#include "tools/command/completion.h"

#include <fmt/core.h>
#include <grp.h>
#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <map>

#include "tools/command/terminal.h"

namespace tensorstash::command {
namespace {

/// A daemon that hangs must not hang the shell.
constexpr unsigned seconds_max = 3;

/// With their descriptions.
using Candidates = std::map<std::string, std::string>;

/// Where the words so far have led.
struct Position {
  const Syntax::Option* option_named(std::string_view word) const {
    const auto found = std::ranges::find_if(
        command->options, [&](const auto& option) { return std::ranges::count(option.names, word) > 0; });
    return found == command->options.end() ? nullptr : &*found;
  }

  void take(const std::string& word) {
    if (awaited != nullptr) {
      given[std::exchange(awaited, nullptr)->names.back()] = word;
    } else if (word == "--" && takes_options) {
      takes_options = false;
    } else if (word.starts_with('-') && takes_options) {
      const size_t equals = word.find('=');
      const Syntax::Option* const option = option_named(word.substr(0, equals));
      if (option == nullptr) return;
      given[option->names.back()] = equals == std::string::npos ? "" : word.substr(equals + 1);
      if (equals == std::string::npos && !option->value.empty()) awaited = option;
    } else if (const auto next = std::ranges::find(command->commands, word, &Syntax::word);
               next != command->commands.end()) {
      command = &*next;
    } else {
      ++operands;
    }
  }

  /// The kind of value that comes next, such as "FILE", or nothing.
  std::string expected() const {
    if (awaited != nullptr) return awaited->value;
    if (operands < command->operands.size()) return command->operands[operands];
    return command->word == "import" ? "PATH" : "";
  }

  const Syntax* command;
  /// An option whose value is still to come.
  const Syntax::Option* awaited = nullptr;
  std::map<std::string, std::string> given;
  size_t operands = 0;
  bool takes_options = true;
};

Candidates names_for(Position& at, const std::function<Stash(const Arguments&)>& connect) try {
  Candidates names;
  const std::string& owner = at.given["--owner"];
  const Stash stash = connect({.address = at.given["--address"], .ca = at.given["--ca"], .owner = owner});
  if (at.command->word == "revoke") {
    for (const TokenInfo& token : stash.tokens()) names[token.name];
  } else if (at.command->word != "create") {
    const bool in_remote = at.command->word == "pull" || at.given.contains("--remote");
    for (const DatasetInfo& dataset : in_remote ? stash.list_remote() : stash.list()) {
      if (dataset.own || !owner.empty()) names[dataset.name];
    }
  }
  if (at.takes_options) std::erase_if(names, [](const auto& name) { return name.first.starts_with('-'); });
  return names;
} catch (const Error&) {
  return {};
}

/// Users, groups, or the choices in a kind such as "CODEC:{snappy,zstd}".
Candidates values_of(const std::string& kind) {
  Candidates values;
  // NOLINTBEGIN(concurrency-mt-unsafe)
  for (const passwd* user = nullptr; kind == "USER" && (user = ::getpwent()) != nullptr;) values[user->pw_name];
  for (const group* found = nullptr; kind == "GROUP" && (found = ::getgrent()) != nullptr;) values[found->gr_name];
  // NOLINTEND(concurrency-mt-unsafe)
  for (size_t start = kind.find('{'), end = 0; start != std::string::npos && kind[start] != '}'; start = end) {
    end = kind.find_first_of(",}", start + 1);
    values[kind.substr(start + 1, end - start - 1)];
  }
  return values;
}

}  // namespace

void print_completions(std::span<const char* const> words, const std::function<Stash(const Arguments&)>& connect) {
  if (words.empty()) return;
  ::alarm(seconds_max);
  const Syntax syntax = command_syntax();
  Position at{&syntax};
  for (const char* const word : words.first(words.size() - 1)) at.take(word);
  const std::string typed = words.back();
  const bool is_option = at.awaited == nullptr && at.takes_options && typed.starts_with('-');
  const std::string prefix = is_option ? typed.substr(0, typed.find('=') + 1) : "";
  if (!prefix.empty()) at.awaited = at.option_named(prefix.substr(0, prefix.size() - 1));

  Candidates candidates;
  const std::string kind = is_option && at.awaited == nullptr ? "" : at.expected();
  if (is_option && prefix.empty()) {
    for (const Syntax::Option& option : at.command->options) candidates[option.names.back()] = option.description;
  } else if (kind.empty()) {
    for (const Syntax& command : at.command->commands) candidates[command.word] = command.description;
  } else {
    candidates = kind == "NAME" && at.awaited == nullptr ? names_for(at, connect) : values_of(kind);
  }
  const bool files = kind == "ADDRESS" || kind == "FILE" || kind == "PATH" || kind == "IN" || kind == "OUT";
  fmt::print("{}\n", files ? "files" : "words");
  for (const auto& [value, description] : candidates) {
    const std::string word = prefix + value;
    if (!word.starts_with(typed) || shown_message(word) != word) continue;
    fmt::print("{}{}{}\n", word, description.empty() ? "" : "\t", description.substr(0, description.find('\n')));
  }
}

}  // namespace tensorstash::command
