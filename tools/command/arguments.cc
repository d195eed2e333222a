#include "tools/command/arguments.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <charconv>
#include <set>
#include <string_view>

#include "client/formats/format.h"
#include "codec/error.h"
#include "codec/quantity.h"

namespace tensorstash::command {
namespace {

constexpr const char* footer = R"(Examples:
  tensorstash --address ./stash ls
  tensorstash --address ./stash get train 0 --json
  tensorstash share train --group ml
  tensorstash --address tls://host:7878 --ca ca.pem --owner alice info train

Over TCP, the token comes from $TENSORSTASH_TOKEN.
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

std::chrono::seconds parse_age(const std::string& text) try {
  return parse_duration(text);
} catch (const Error& error) {
  throw UsageError(std::string("--older-than: ") + error.what());
}

/// An unset shell variable must not send `rm` to the default daemon, or to the caller's own dataset.
CLI::Option* add_text(CLI::App& app, const std::string& names, const char* type, const char* description,
                      const std::function<void(const std::string&)>& set) {
  const auto check_and_set = [set, name = names.substr(names.find("--"))](const std::string& text) {
    if (text.empty()) throw UsageError(name + " is empty");
    set(text);
  };
  return app.add_option_function<std::string>(names, check_and_set, description)->type_name(type);
}

void add_shared_options(CLI::App& app, Arguments& arguments) {
  const auto into = [](std::string& target) { return [&target](const std::string& text) { target = text; }; };
  add_text(app, "-a,--address", "ADDRESS",
           "A store's folder, unix:PATH, tls://HOST:PORT or tcp://HOST:PORT\n"
           "(default: $TENSORSTASH_ADDRESS, else the system daemon)",
           into(arguments.address));
  add_text(app, "--ca", "FILE", "The certificates to trust for tls:// (default: $TENSORSTASH_CA, else the system's)",
           into(arguments.ca));
  add_text(app, "--owner", "USER", "Whose datasets and tokens names mean (default: yours)", into(arguments.owner));
  app.add_flag("--json", arguments.json, "Print one JSON value, and errors as JSON on standard error");
}

CLI::App* add_command(CLI::App& parent, Arguments& arguments, const char* word, const char* description,
                      const char* details) {
  CLI::App* const added = parent.add_subcommand(word, description)->group("Commands")->footer(details);
  add_shared_options(*added, arguments);
  return added;
}

/// Adds the commands under one parent.
struct Actions {
  CLI::App* operator()(Action action, const char* word, const char* description, const char* details) const {
    return add_command(parent, arguments, word, description, details)->callback([&set = arguments.action, action] {
      set = action;
    });
  }

  CLI::App& parent;
  Arguments& arguments;
};

CLI::Option* add_name(CLI::App* action, Arguments& arguments, const char* description = "The dataset") {
  const auto set_name = [&arguments](const std::string& name) { arguments.name = name; };
  return action->add_option_function<std::string>("NAME", set_name, description)->type_name("");
}

void add_format(CLI::App& action, Arguments& arguments, const char* description) {
  std::vector<std::string> names;
  for (const formats::Format& format : formats::all_formats()) names.emplace_back(format.name);
  action.add_option("--format", arguments.format, description)
      ->type_name("FORMAT")
      ->check(CLI::IsMember(names, CLI::ignore_case));
}

void add_dataset_actions(CLI::App& app, Arguments& arguments) {
  const Actions add_action{app, arguments};
  add_action(Action::ls, "ls", "List the datasets", "A name that is being replaced has two lines: sealed and filling.")
      ->add_flag("--remote", arguments.remote, "List those in the daemon's remote");

  CLI::App* const info = add_action(Action::info, "info", "Show a dataset's fields, sizes and filters",
                                    "A ? in a shape is a dimension that differs between elements.");
  add_name(info, arguments)->required();

  CLI::App* const get = add_action(Action::get, "get", "Show one element",
                                   "Long values are abridged and floats are rounded; --json gives them exactly.");
  add_name(get, arguments)->required();
  const auto set_index = [&arguments](const std::string& text) { arguments.index = parse_index(text); };
  get->add_option_function<std::string>("INDEX", set_index, "The element, from 0; -1 is the last")
      ->type_name("")
      ->required();

  CLI::App* const rm = add_action(Action::rm, "rm", "Delete a dataset",
                                  "Deletes its sealed and filling versions, without asking. Open readers carry on.");
  add_name(rm, arguments)->required();
  rm->add_flag("--remote", arguments.remote, "Delete the one in the daemon's remote, and not the local one");

  CLI::App* const verify = add_action(Action::verify, "verify", "Check every element and file for damage",
                                      "Changes nothing. Exits with 1 if it finds damage; salvage then saves the rest.");
  add_name(verify, arguments, "The dataset (default: all that you can read, but for read-through copies)");

  CLI::App* const salvage =
      add_action(Action::salvage, "salvage", "Copy a dataset's undamaged elements to a new dataset",
                 "Keeps the order and the metadata. Elements after one that is left out get lower indices.");
  add_name(salvage, arguments, "The damaged dataset, which stays as it is")->required();
  salvage->add_option("NEW", arguments.new_name, "A name that is not in use")->type_name("")->required();
}

void add_file_actions(CLI::App& app, Arguments& arguments) {
  const Actions add_action{app, arguments};
  CLI::App* const in = add_action(Action::import_files, "import", "Make a dataset from files",
                                  "Folders and globs are read in natural order. If it fails, nothing has changed.");
  add_name(in, arguments)->required();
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
  add_name(out, arguments)->required();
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
}

void add_share(CLI::App& app, Arguments& arguments) {
  CLI::App* const share =
      Actions{app, arguments}(Action::share, "share", "Show or change who can use a dataset",
                              "It holds for the name, until that is deleted. Others read it with --owner.");
  add_name(share, arguments)->required();
  const auto grant_to = [&arguments](Grant::To to) {
    return [&arguments, to](const std::string& who = {}) { arguments.grant = Grant{to, who}; };
  };
  auto* const user = add_text(*share, "--user", "USER", "Let a user read it", grant_to(Grant::To::user));
  auto* const group = add_text(*share, "--group", "GROUP", "Let a group read it", grant_to(Grant::To::group));
  share->add_flag_callback("--everyone", grant_to(Grant::To::everyone), "Let everyone read it")
      ->excludes(user->excludes(group), group);
  auto* const write = share->add_flag("--write", arguments.write, "Let them add to it and replace it too");
  share->add_flag("--revoke", arguments.revoke, "Take back what they were given")->excludes(write);
}

void add_service_actions(CLI::App& app, Arguments& arguments) {
  const Actions add_action{app, arguments};
  add_action(Action::status, "status", "Show the daemon's space, throughput and clients",
             "An admin sees every user and client, and others only their own.");
  add_share(app, arguments);

  CLI::App* const token = add_command(app, arguments, "token", "Manage the tokens that let clients in over TCP",
                                      "A token acts as the user who made it, or as --owner if an admin did.");
  const Actions add_token_action{*token->require_subcommand(1), arguments};
  CLI::App* const create = add_token_action(Action::create_token, "create", "Make a token and print its secret",
                                            "It is shown only now. Clients take it from $TENSORSTASH_TOKEN.");
  add_name(create, arguments, "What to call the token")->required();
  create->add_flag("--write", arguments.write, "Let it write too");
  add_token_action(Action::list_tokens, "ls", "List the tokens", "An admin sees everyone's.");
  CLI::App* const revoke =
      add_token_action(Action::revoke_token, "revoke", "Revoke a token", "It ends open connections' access too.");
  add_name(revoke, arguments, "The token")->required();

  add_action(Action::certificate, "certificate", "Print the certificate that TLS clients are to trust",
             "Save it on their hosts, and name it with --ca or $TENSORSTASH_CA.");
}

void add_remote_actions(CLI::App& app, Arguments& arguments) {
  const Actions add_action{app, arguments};
  constexpr const char* resumes = "If it is cut short, run it again: it goes on where it stopped.";
  CLI::App* const push = add_action(Action::push, "push", "Copy a dataset to the daemon's remote", resumes);
  add_name(push, arguments)->required();
  push->add_flag("--force", arguments.force, "Replace even a version that another host pushed");

  CLI::App* const pull = add_action(Action::pull, "pull", "Copy a dataset from the remote, and keep it", resumes);
  add_name(pull, arguments)->required();
  pull->add_flag("--force", arguments.force, "Replace even a local dataset that has not been pushed");

  CLI::App* const clean =
      add_action(Action::clean_remote, "clean-remote", "Delete abandoned uploads and replaced versions in the remote",
                 "Choose a time that is longer than any push takes, and than any job reads a replaced version.");
  add_text(*clean, "--older-than", "TIME", "Spare what is younger, such as 12h (default: 1d)",
           [&arguments](const std::string& text) { arguments.older_than = parse_age(text); });
}

void settle_grant(Arguments& arguments) {
  if (arguments.grant) {
    using enum Grant::Access;
    arguments.grant->access = arguments.revoke ? none : arguments.write ? write : read;
  } else if (arguments.write || arguments.revoke) {
    throw UsageError("say with whom: --user, --group or --everyone");
  }
}

void describe(CLI::App& app, Arguments& arguments) {
  app.set_version_flag("--version", "tensorstash " TENSORSTASH_VERSION, "Print the version and exit");
  app.get_formatter()->label("SUBCOMMAND", "COMMAND");
  app.require_subcommand(1);
  add_shared_options(app, arguments);
  for (const auto add : {add_dataset_actions, add_file_actions, add_service_actions, add_remote_actions})
    add(app, arguments);
  app.footer(footer);
}

Syntax syntax_of(const CLI::App& app) {
  Syntax syntax{app.get_name(), app.get_description()};
  for (const CLI::Option* option : app.get_options()) {
    if (option->get_positional()) {
      syntax.operands.push_back(option->get_name());
      continue;
    }
    syntax.options.push_back(
        {{}, option->get_expected_max() > 0 ? option->get_type_name() : "", option->get_description()});
    for (const std::string& name : option->get_snames()) syntax.options.back().names.push_back("-" + name);
    for (const std::string& name : option->get_lnames()) syntax.options.back().names.push_back("--" + name);
  }
  for (const CLI::App* command : app.get_subcommands({})) syntax.commands.push_back(syntax_of(*command));
  return syntax;
}

}  // namespace

Syntax command_syntax() {
  Arguments unused;
  CLI::App app;
  describe(app, unused);
  return syntax_of(app);
}

bool parse_arguments(int argc, const char* const* argv, Arguments& arguments) {
  // Parsing may fail before it reaches the flag.
  const auto* const options_end = std::find(argv, argv + argc, std::string_view("--"));
  arguments.json = std::find(argv, options_end, std::string_view("--json")) != options_end;

  CLI::App app("Inspects and looks after the datasets in a tensorstash store.", "tensorstash");
  describe(app, arguments);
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
  if (arguments.action == Action::share) settle_grant(arguments);
  // CLI11 takes a value in brackets for a list, and would leave other paths than were typed.
  const std::set<std::string_view> typed(argv, argv + argc);
  for (const std::string& path : arguments.paths) {
    if (!typed.contains(path)) throw UsageError("put ./ before a path that starts with a bracket");
  }
  return true;
}

}  // namespace tensorstash::command
