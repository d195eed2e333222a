#include <array>

#include "client/progress.h"
#include "client/python/bindings.h"
#include "client/python/indices.h"
#include "codec/limits.h"
#include "codec/size_text.h"

namespace tensorstash::python {
namespace {

using namespace nb::literals;

nb::dict field_as_dict(const Summary& field) {
  const auto dimension = [&](size_t axis) {
    return field.shape[axis] == Summary::varies ? nb::none() : nb::cast(field.shape[axis]);
  };
  const bool mixed = field.kind == NodeKind::mixed;
  nb::list filters;
  for (const std::string& filter : field.filters) filters.append(make_str(filter));
  nb::dict result;
  result["dtype"] = make_str(mixed ? "mixed" : name_of(field.dtype));
  result["shape"] = mixed ? nb::none() : owned(PyList_AsTuple(make_list(field.shape.size(), dimension).ptr()));
  result["elements"] = field.elements;
  result["raw_bytes"] = field.raw_bytes;
  result["stored_bytes"] = field.stored_bytes;
  result["filters"] = filters;
  return result;
}

void open_stash(StashHandle* self, const nb::bytes& place, bool serve, nb::handle decode, nb::handle token,
                const nb::bytes& ca, nb::handle owner, const nb::bytes& remote, const nb::bytes& daemon_program) {
  const ConnectOptions options{.decode = read_path_named(Utf8(decode, "decode").view()),
                               .token = Utf8(token, "the token").string(),
                               .ca = std::string(view_of_bytes(ca)),
                               .owner = Utf8(owner, "owner").string(),
                               .remote = std::string(view_of_bytes(remote)),
                               .daemon_program = std::string(view_of_bytes(daemon_program))};
  const std::string where(view_of_bytes(place));
  const auto open = [&] { return serve ? Stash::serve(where, options) : Stash::connect(where, options); };
  new (self) StashHandle{Native<Stash>(open)};
}

nb::object list(StashHandle& self, bool remote) {
  const std::vector<DatasetInfo> versions =
      without_gil([&] { return remote ? self.stash->list_remote() : self.stash->list(); });
  return make_list(versions.size(), [&](size_t i) { return info_as_dict(versions[i]); });
}

/// Calls a method that takes a dataset's name.
template <auto method>
auto with_name(StashHandle& self, nb::handle name) {
  const std::string text = Utf8(name, "a dataset's name").string();
  return without_gil([&] { return ((*self.stash).*method)(text); });
}

nb::tuple as_tuple(const Progress& progress) {
  return nb::make_tuple(info_as_dict(progress.info), progress.writing,
                        make_list(progress.stored.size(), [&](size_t i) { return nb::bool_(progress.stored[i]); }));
}

nb::tuple version_progress(StashHandle& self, const char* version, nb::handle indices) {
  const std::vector<uint64_t> positions = indices_from(indices, limits::elements);
  return as_tuple(without_gil([&] { return self.stash->version_progress(version, positions); }));
}

void share(StashHandle& self, nb::handle name, uint8_t to, nb::handle who, uint8_t access) {
  const std::string text = Utf8(name, "a dataset's name").string();
  const Grant grant{static_cast<Grant::To>(to), Utf8(who, "a user or group").string(),
                    static_cast<Grant::Access>(access)};
  without_gil([&] { self.stash->share(text, grant); });
}

template <auto method>
uint64_t transfer(StashHandle& self, nb::handle name, bool force, bool progress) {
  const std::string text = Utf8(name, "a dataset's name").string();
  return without_gil([&] { return ((*self.stash).*method)(text, {force, progress_bar(text, progress)}).moved_bytes; });
}

void await_parts(StashHandle& self, nb::handle name, const char* build_key, nb::handle part, bool progress) {
  const std::string text = Utf8(name, "a dataset's name").string();
  const HostPart own = part_from(part);
  without_gil([&] { self.stash->await_parts(text, build_key, own, progress_bar(text, progress)); });
}

nb::dict grant_as_dict(const Grant& grant) {
  constexpr std::array keys = {"everyone", "user", "group"};
  nb::dict result;
  result[keys.at(static_cast<size_t>(grant.to))] =
      grant.to == Grant::To::everyone ? nb::cast(true) : make_path(grant.who);
  result["access"] = make_str(grant.access == Grant::Access::write ? "write" : "read");
  return result;
}

struct TurnHandle {
  Native<Turn> turn;
};

void take_turn(TurnHandle* self, StashHandle& stash, const char* name, const char* task, int64_t since_ms) {
  new (self)
      TurnHandle{Native<Turn>([&] { return stash.stash->turn(name, task, std::chrono::milliseconds(since_ms)); })};
}

nb::dict check_as_dict(const SparseCheck& check) {
  const bool is_bag = check.kind == SparseCheck::Kind::embedding_bag;
  nb::dict result;
  result["kind"] = make_str(name_of(check.kind));
  result["indices"] = make_str(check.indices);
  result[is_bag ? "offsets" : "lengths"] = make_str(check.bags);
  result["weights"] = check.weights ? make_str(*check.weights) : nb::none();
  result["table_height"] = check.table_height;
  if (is_bag) result["include_last_offset"] = check.include_last_offset;
  return result;
}

}  // namespace

std::function<void(uint64_t, uint64_t)> progress_bar(const std::string& name, bool shown) {
  if (!shown) return {};
  return [bar = std::make_shared<ProgressBar>(name)](uint64_t done, uint64_t total) { bar->show(done, total); };
}

nb::object make_path(std::string_view path) {
  return owned(PyUnicode_DecodeFSDefaultAndSize(path.data(), static_cast<Py_ssize_t>(path.size())));
}

HostPart part_from(nb::handle part) {
  return {nb::cast<uint32_t>(part[0]), nb::cast<uint32_t>(part[1]), Utf8(part[2], "a job").string()};
}

nb::dict info_as_dict(const DatasetInfo& info) {
  nb::dict fields;
  info.summary.for_each_field(
      [&](const std::string& path, const Summary& field) { fields[make_str(path)] = field_as_dict(field); });
  nb::dict result;
  result["name"] = make_str(info.name);
  result["version"] = make_str(info.version);
  result["sealed"] = info.sealed;
  result["length"] = info.length;
  result["expected_length"] = info.expected_length ? nb::cast(*info.expected_length) : nb::none();
  result["raw_bytes"] = info.raw_bytes;
  result["disk_bytes"] = info.disk_bytes;
  result["segments"] = info.segments;
  result["codec"] = make_str(name_of(info.codec));
  result["metadata"] = nb::bytes(info.metadata.data(), info.metadata.size());
  result["modified"] = info.modified;
  result["fields"] = fields;
  result["cache_key"] = info.cache_key.empty() ? nb::none() : make_str(info.cache_key);
  result["origin"] = nb::bytes(info.origin.data(), info.origin.size());
  result["checks"] = make_list(info.checks.size(), [&](size_t i) { return check_as_dict(info.checks[i]); });
  result["check_percent"] = info.check_percent;
  result["checkpoint"] = info.checkpoint;
  result["owner"] = make_path(info.owner);
  result["own"] = info.own;
  result["shared"] = make_list(info.shared.size(), [&](size_t i) { return grant_as_dict(info.shared[i]); });
  result["from_remote"] = info.from_remote;
  result["local_bytes"] = info.local_bytes;
  result["room_bytes"] = info.room_bytes;
  return result;
}

void bind_stash(nb::module_& module) {
  nb::class_<StashHandle>(module, "Stash")
      .def("__init__", open_stash, "place"_a, "serve"_a, "decode"_a.none(), "token"_a.none(), "ca"_a, "owner"_a.none(),
           "remote"_a, "daemon_program"_a)
      .def("address", [](StashHandle& self) { return make_path(self.stash->address()); })
      .def("status", status_as_dict)
      .def("list", list)
      .def(
          "info", [](StashHandle& self, nb::handle name) { return info_as_dict(with_name<&Stash::info>(self, name)); },
          "name"_a.none())
      .def(
          "progress",
          [](StashHandle& self, nb::handle name) { return as_tuple(with_name<&Stash::progress>(self, name)); },
          "name"_a.none())
      .def(
          "local_info",
          [](StashHandle& self, nb::handle name) { return info_as_dict(with_name<&Stash::local_info>(self, name)); },
          "name"_a.none())
      .def("share", share, "name"_a.none(), "to"_a, "who"_a, "access"_a)
      .def("push", transfer<&Stash::push>, "name"_a.none(), "force"_a, "progress"_a)
      .def("pull", transfer<&Stash::pull>, "name"_a.none(), "force"_a, "progress"_a)
      .def("remove_remote", with_name<&Stash::remove_remote>, "name"_a.none())
      .def("clean_remote",
           [](StashHandle& self, int64_t seconds) {
             return without_gil([&] { return self.stash->clean_remote(std::chrono::seconds(seconds)); });
           })
      .def("await_parts", await_parts)
      .def("version_progress", version_progress)
      .def("contains", with_name<&Stash::contains>, "name"_a.none())
      .def("remove", with_name<&Stash::remove>, "name"_a.none())
      .def("disconnect", [](StashHandle& self) { without_gil([&] { self.stash->disconnect(); }); });
  nb::class_<TurnHandle>(module, "Turn")
      .def("__init__", take_turn)
      .def("is_held", [](TurnHandle& self) { return self.turn->is_held(); })
      .def("finish", [](TurnHandle& self) { without_gil([&] { self.turn->finish(); }); })
      .def("release", [](TurnHandle& self) { self.turn->release(); });
  module.def("size_text", [](uint64_t bytes) { return make_str(size_text(bytes)); });
  module.def("process_age_ms", [] { return process_age().count(); });
}

}  // namespace tensorstash::python
