// Lets the Python tests call an ObjectStore. Each line of input is a JSON array of calls, which run at once, each in a
// thread. The line that answers holds their outcomes. Objects' bytes travel in files.

#include <fcntl.h>
#include <sys/stat.h>

#include <atomic>
#include <csignal>
#include <fstream>
#include <iostream>
#include <nlohmann/json.hpp>
#include <thread>

#include "daemon/objects/object_store.h"
#include "daemon/objects/s3_request.h"
#include "system/fd.h"

namespace tensorstash::daemon {
namespace {

using nlohmann::json;

json perform(ObjectStore& store, const json& call, const Attempt& attempt) {
  const std::string method = call["method"];
  const std::string key = call["key"];
  const std::string file = call["file"];
  if (method == "get") {
    const auto object = store.get(key, attempt);
    if (object) std::ofstream(file) << object->bytes;
    return object ? json(object->tag) : json();
  }
  if (method == "tag_of") {
    const auto tag = store.tag_of(key, attempt);
    return tag ? json(*tag) : json();
  }
  if (method == "read") {
    std::vector<uint8_t> out(call["size"].get<size_t>());
    store.read(key, call["offset"], out, attempt);
    std::ofstream(file) << text_of(out);
  } else if (method == "put") {
    store.put(key, bytes_of(Fd::open(file, O_RDONLY).read_all()), attempt);
  } else if (method == "put_if") {
    return store.put_if(key, bytes_of(Fd::open(file, O_RDONLY).read_all()), call["tag"], attempt);
  } else if (method == "remove") {
    store.remove(key, attempt);
  } else if (method == "folders") {
    return store.folders(key, attempt);
  } else if (method == "list") {
    json entries = json::array();
    for (const auto& entry : store.list(key, attempt)) entries.push_back({entry.key, entry.size, entry.modified});
    return entries;
  } else if (method == "url_on_aws") {
    return sign({"GET", key}, BucketAddress(call["bucket"], "", call["region"]), {}, 0).http.url;
  }
  return {};
}

json outcome_of(const Error& error) { return {{"code", name_of(error.code())}, {"message", error.what()}}; }

json run(ObjectStore& store, const json& call) {
  std::vector<uint64_t> progress;
  const auto watch = [&](uint64_t bytes) {
    progress.push_back(bytes);
    if (progress.size() == call.value("cancel_at", 0U)) throw Error(Code::incomplete, "cancelled");
    if (bytes > 0 && call.contains("signal_midway")) std::raise(call["signal_midway"]);
  };
  json outcome;
  try {
    outcome["value"] = perform(store, call, {std::chrono::milliseconds(call["patience"].get<int>()), watch});
  } catch (const Error& error) {
    outcome = outcome_of(error);
  }
  outcome["progress"] = progress;
  return outcome;
}

void serve(const char* url) {
  const auto store = ObjectStore::open(url);
  std::cout << "{}" << std::endl;
  for (std::string line; std::getline(std::cin, line);) {
    const json calls = json::parse(line);
    std::vector<json> outcomes(calls.size());
    std::vector<std::jthread> threads;
    threads.reserve(calls.size());
    for (size_t i = 0; i < calls.size(); ++i) threads.emplace_back([&, i] { outcomes[i] = run(*store, calls[i]); });
    threads.clear();
    std::cout << json(outcomes) << std::endl;
  }
}

}  // namespace
}  // namespace tensorstash::daemon

/// Takes the C library's place, so that a test can stop the process while it holds a shared folder's lock.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" int rename(const char* from, const char* to) noexcept {
  static std::atomic<bool> stop = std::getenv("STOP_BEFORE_COMMIT") != nullptr;
  if (std::string_view(from).ends_with("/object") && stop.exchange(false)) std::raise(SIGSTOP);
  return ::renameat(AT_FDCWD, from, AT_FDCWD, to);
}

int main(int count, char** arguments) {  // NOLINT(bugprone-exception-escape)
  if (count != 2) return 2;
  // As in the daemon.
  ::umask(077);
  std::signal(SIGPIPE, SIG_IGN);
  try {
    tensorstash::daemon::serve(arguments[1]);
  } catch (const tensorstash::Error& error) {
    std::cout << tensorstash::daemon::outcome_of(error) << std::endl;
  }
}
