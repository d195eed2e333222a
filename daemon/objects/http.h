#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "daemon/objects/patience.h"

namespace tensorstash::daemon {

struct HttpReply {
  enum class Fault : uint8_t { none, unreachable, untrusted, stalled, broken };

  /// 0 if no answer began.
  int status = 0;
  /// By names in lower case.
  std::map<std::string, std::string, std::less<>> headers;
  /// What no receiver took.
  std::string body;
  Fault fault = Fault::none;
  std::string fault_text;

  std::string_view header(std::string_view name) const;
};

/// Takes the body of an answer as it arrives.
class HttpReceiver {
 public:
  virtual ~HttpReceiver() = default;
  /// Sees the status and the headers, and returns whether the body is its to take.
  virtual bool begin(const HttpReply& reply) = 0;
  /// Returns false to hang up, which is no fault.
  virtual bool take(Bytes bytes) = 0;
  /// The body has ended, whole or not.
  virtual void end() {}
};

struct HttpRequest {
  /// GET, PUT or DELETE.
  std::string_view method;
  std::string url;
  /// Each as "name: value".
  std::vector<std::string> headers;
  Bytes body;
  HttpReceiver* receiver = nullptr;
  /// How long nothing may move.
  Patience::Clock::duration stall_max{};
};

/// Sends requests over connections that it keeps for the next caller. Thread-safe.
class HttpClient {
 public:
  /// Where the trusted certificates are. Either may be empty.
  struct Trust {
    std::string file;
    std::string folder;
  };

  /// Trusts the certificates in `ca_file`, or the system's if that is empty.
  explicit HttpClient(const std::string& ca_file);
  ~HttpClient();

  /// Tries once, and reports the network's faults in the reply.
  HttpReply send(const HttpRequest& request, Patience& patience);

 private:
  class Connection;

  Trust trust_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Connection>> idle_;
};

}  // namespace tensorstash::daemon
