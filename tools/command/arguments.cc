#include "tools/command/arguments.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <charconv>
#include <set>
#include <string_view>

#include "client/formats/format.h"
#include "codec/error.h"

namespace tensorstash::command {
namespace {

constexpr const char* footer = R"(Examples:
  tensorstash --address ./stash ls
  tensorstash --address ./stash get train 0 --json
  tensorstash --address unix:/path/to/socket verify

Exit status: 0 on success, 1 on failure or if verify finds damage, 2 for a mistake in the arguments.)";

/// CLI11 would read "010" as octal.
int64_t parse_index(const std::string& text) {
  int64_t index = 0;
  const char* const end = text.data() + text.size();
  const auto [parsed_to, error] = std::from_chars(text.data(), end, index);
  if (error != std::errc{} || parsed_to != end) {
    throw UsageError("INDEX must be a decimal integer of at most 64 bits, not " + quote(text));
  }
  return index;
}

void add_shared_options(CLI::App& app, Arguments& arguments) {
  const auto set_address = [&arguments](const std::string& address) {
    // An unset shell variable must not send `rm` to the default daemon.
    if (address.empty()) throw UsageError("--address is empty");
    arguments.address = address;
  };
  app.add_option_function<std::string>("-a,--address", set_address,
                                       "A store's folder, unix:PATH or tcp://HOST:PORT\n"
                                       "(default: $TENSORSTASH_ADDRESS, else the system daemon)")
      ->type_name("ADDRESS");
  app.add_flag("--json", arguments.json, "Print one JSON value, and errors as JSON on standard error");
}

void add_format(CLI::App& action, Arguments& arguments, const char* description) {
  std::vector<std::string> names;
  for (const formats::Format& format : formats::all_formats()) names.emplace_back(format.name);
  action.add_option("--format", arguments.format, description)
      ->type_name("FORMAT")
      ->check(CLI::IsMember(names, CLI::ignore_case));
}

void add_actions(CLI::App& app, Arguments& arguments) {
  const auto add_action = [&](Action action, const char* word, const char* description, const char* details) {
    CLI::App* const added = app.add_subcommand(word, description)->group("Commands")->footer(details);
    added->callback([&arguments, action] { arguments.action = action; });
    add_shared_options(*added, arguments);
    return added;
  };
  const auto add_name = [&](CLI::App* action, const char* description = "The dataset") {
    const auto set_name = [&arguments](const std::string& name) { arguments.name = name; };
    return action->add_option_function<std::string>("NAME", set_name, description)->type_name("");
  };

  add_action(Action::ls, "ls", "List the datasets", "A name that is being replaced has two lines: sealed and filling.");

  add_name(add_action(Action::info, "info", "Show a dataset's fields, sizes and filters",
                      "A ? in a shape is a dimension that differs between elements."))
      ->required();

  CLI::App* const get = add_action(Action::get, "get", "Show one element",
                                   "Long values are abridged and floats are rounded; --json gives them exactly.");
  add_name(get)->required();
  const auto set_index = [&arguments](const std::string& text) { arguments.index = parse_index(text); };
  get->add_option_function<std::string>("INDEX", set_index, "The element, from 0; -1 is the last")
      ->type_name("")
      ->required();

  add_name(add_action(Action::rm, "rm", "Delete a dataset",
                      "Deletes its sealed and filling versions, without asking. Open readers carry on."))
      ->required();

  add_name(add_action(Action::verify, "verify", "Check every element and file for damage",
                      "Changes nothing. Exits with 1 if it finds damage; salvage then saves the rest."),
           "The dataset (default: all of them)");

  CLI::App* const salvage =
      add_action(Action::salvage, "salvage", "Copy a dataset's undamaged elements to a new dataset",
                 "Keeps the order and the metadata. Elements after one that is left out get lower indices.");
  add_name(salvage, "The damaged dataset, which stays as it is")->required();
  salvage->add_option("NEW", arguments.new_name, "A name that is not in use")->type_name("")->required();

  CLI::App* const in = add_action(Action::import_files, "import", "Make a dataset from files",
                                  "Folders and globs are read in natural order. If it fails, nothing has changed.");
  add_name(in)->required();
  in->add_option("PATH", arguments.paths, "Files, folders or globs")->type_name("")->required();
  add_format(*in, arguments, "By default, each file's content or name tells");
  in->add_option("--field", "An array to take from each npz or safetensors file; repeat it for more (default: all)")
      ->type_name("NAME")
      ->take_all()
      ->each([&arguments](const std::string& name) { arguments.fields.push_back(name); });
  in->add_option("--mode", arguments.mode, "What to do if the dataset exists; create, the default, refuses")
      ->type_name("MODE")
      ->check(CLI::IsMember({"create", "replace", "extend"}));
  in->add_option("--codec", arguments.codec, "By default snappy")
      ->type_name("CODEC")
      ->check(CLI::IsMember({"snappy", "zstd", "none"}));

  CLI::App* const out = add_action(Action::export_files, "export", "Write a dataset to a file or a folder",
                                   "The output appears whole or not at all.");
  add_name(out)->required();
  const auto set_path = [&arguments](const std::string& path) { arguments.paths = {path}; };
  out->add_option_function<std::string>("PATH", set_path, "What to make")->type_name("")->required();
  add_format(*out, arguments, "By default, the path's extension tells");
  out->add_flag("--force", arguments.force, "Replace what is there");

  CLI::App* const swap =
      add_action(Action::swap_bytes, "swap-bytes", "Change the byte order of a TensorFlow model's constants",
                 "Needs no daemon. Keeps every other byte, so swapping twice gives the original.");
  swap->add_option("IN", arguments.from, "A SavedModel's folder or file, or a MetaGraphDef")->type_name("")->required();
  swap->add_option("OUT", arguments.to, "The folder or file to make")->type_name("")->required();
  swap->add_flag("--all", arguments.top_level, "Swap those of the top-level graph too, not only of functions");
  swap->add_flag("--force", arguments.force, "Replace OUT if it exists");

  add_action(Action::status, "status", "Show the daemon's state and disk use", "");
}

}  // namespace

bool parse_arguments(int argc, const char* const* argv, Arguments& arguments) {
  // Parsing may fail before it reaches the flag.
  const auto* const options_end = std::find(argv, argv + argc, std::string_view("--"));
  arguments.json = std::find(argv, options_end, std::string_view("--json")) != options_end;

  CLI::App app("Inspects and looks after the datasets in a tensorstash store.", "tensorstash");
  app.set_version_flag("--version", "tensorstash " TENSORSTASH_VERSION, "Print the version and exit");
  app.get_formatter()->label("SUBCOMMAND", "COMMAND");
  app.require_subcommand(1);
  add_shared_options(app, arguments);
  add_actions(app, arguments);
  app.footer(footer);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& answer) {
    app.exit(answer);
    return false;
  } catch (const CLI::ParseError& error) {
    if (!app.get_subcommands().empty() || error.get_name() != "RequiredError") throw UsageError(error.what());
    const auto unknown = app.remaining();
    throw UsageError(unknown.empty() ? "a command is required" : quote(unknown.front()) + " is not a command");
  }
  // CLI11 takes a value in brackets for a list, and would leave other paths than were typed.
  const std::set<std::string_view> typed(argv, argv + argc);
  for (const std::string& path : arguments.paths) {
    if (!typed.contains(path)) throw UsageError("put ./ before a path that starts with a bracket");
  }
  return true;
}

}  // namespace tensorstash::command
