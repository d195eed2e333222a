#include "daemon/objects/http.h"

#include <curl/curl.h>
#include <unistd.h>

#include <algorithm>
#include <exception>
#include <filesystem>

#include "codec/fail.h"
#include "daemon/objects/text.h"

namespace tensorstash::daemon {
namespace {

using Fault = HttpReply::Fault;

constexpr long buffer_bytes = 512 << 10;
/// A larger body waits for the server's go-ahead, since a refusal in mid-upload can arrive as a mere reset.
constexpr size_t unasked_bytes_max = 8 << 20;
/// Far above a page of 1,000 keys.
constexpr size_t kept_bytes_max = 32 << 20;

/// The system's certificates. libcurl knows only where the distribution that built it keeps them.
HttpClient::Trust system_trust() {
  HttpClient::Trust named{variable("SSL_CERT_FILE"), variable("SSL_CERT_DIR")};
  if (!named.file.empty() || !named.folder.empty()) return named;
  // Each new connection parses a whole bundle, but only one file of a folder that is indexed by hash.
  constexpr const char* folder = "/etc/ssl/certs";
  constexpr int whole_set_min = 50;
  int hashed = 0;
  std::error_code error;
  for (std::filesystem::directory_iterator next(folder, error), end; !error && next != end; next.increment(error)) {
    if (next->path().extension() == ".0" && ++hashed == whole_set_min) return {"", folder};
  }
  for (const char* file : {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
                           "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}) {
    if (::access(file, R_OK) == 0) return {file, ""};
  }
  return {};
}

Fault fault_for(CURLcode code) {
  switch (code) {
    case CURLE_COULDNT_CONNECT:
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_RESOLVE_PROXY:
    case CURLE_SSL_CONNECT_ERROR:
    case CURLE_UNSUPPORTED_PROTOCOL:
    case CURLE_URL_MALFORMAT:
      return Fault::unreachable;
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
      return Fault::untrusted;
    default:
      return Fault::broken;
  }
}

/// The state of one request, for libcurl's callbacks.
struct Transfer {
  const HttpRequest& request;
  HttpReply reply;
  size_t supplied = 0;
  bool moved = false;
  bool receiving = false;
  bool hung_up = false;
  std::exception_ptr thrown;

  bool on_header(std::string_view line) {
    if (line.starts_with("HTTP/")) {
      reply.headers.clear();
      reply.status = static_cast<int>(number_in(line.substr(line.find(' ') + 1, 3)).value_or(0));
    } else if (const size_t colon = line.find(':'); colon != std::string_view::npos) {
      reply.headers[lower_case(line.substr(0, colon))] = trim(line.substr(colon + 1));
    } else if (trim(line).empty() && reply.status >= 200) {
      receiving = request.receiver != nullptr && request.receiver->begin(reply);
    }
    return true;
  }

  bool on_body(std::string_view bytes) {
    if (!receiving) return reply.body.append(bytes).size() <= kept_bytes_max;
    hung_up = !request.receiver->take(bytes_of(bytes));
    return !hung_up;
  }

  template <bool (Transfer::*handle)(std::string_view)>
  static size_t receive(char* data, size_t /*one*/, size_t count, void* self) {
    auto& transfer = *static_cast<Transfer*>(self);
    transfer.moved = true;
    try {
      if ((transfer.*handle)({data, count})) return count;
    } catch (...) {
      transfer.thrown = std::current_exception();
    }
    return CURL_WRITEFUNC_ERROR;
  }

  static size_t supply(char* data, size_t /*one*/, size_t count, void* self) {
    auto& transfer = *static_cast<Transfer*>(self);
    count = std::min(count, transfer.request.body.size() - transfer.supplied);
    std::copy_n(transfer.request.body.data() + transfer.supplied, count, reinterpret_cast<uint8_t*>(data));
    transfer.supplied += count;
    return count;
  }
};

}  // namespace

/// libcurl cannot share connections between threads, so each has handles of its own, lent to one caller at a time.
class HttpClient::Connection {
 public:
  Connection() {
    if (!multi_ || !easy_) fail(Code::resource_exhausted, "cannot set up a connection: out of memory or descriptors");
  }

  HttpReply send(const HttpRequest& request, const Trust& trust, Patience& patience) {
    Transfer transfer{request};
    std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers(
        curl_slist_append(nullptr, request.body.size() > unasked_bytes_max ? "Expect: 100-continue" : "Expect:"),
        curl_slist_free_all);
    for (const std::string& header : request.headers) {
      if (!headers || curl_slist_append(headers.get(), header.c_str()) == nullptr) throw std::bad_alloc();
    }
    configure(transfer, headers.get(), trust);

    if (curl_multi_add_handle(multi_.get(), easy_.get()) != CURLM_OK) throw std::bad_alloc();
    const auto detach = [this](CURL* easy) { curl_multi_remove_handle(multi_.get(), easy); };
    const std::unique_ptr<CURL, decltype(detach)> attached(easy_.get(), detach);
    const std::optional<CURLcode> result = run(transfer, patience);
    if (transfer.thrown) std::rethrow_exception(transfer.thrown);
    if (transfer.receiving) request.receiver->end();
    if (!result) {
      transfer.reply.fault = Fault::stalled;
      transfer.reply.fault_text = "the server does not answer";
    } else if (*result != CURLE_OK && !transfer.hung_up) {
      transfer.reply.fault = fault_for(*result);
      transfer.reply.fault_text = curl_easy_strerror(*result);
    }
    return std::move(transfer.reply);
  }

 private:
  void configure(Transfer& transfer, curl_slist* headers, const Trust& trust) {
    const HttpRequest& request = transfer.request;
    const auto set = [this](CURLoption option, auto value) { curl_easy_setopt(easy_.get(), option, value); };
    curl_easy_reset(easy_.get());
    set(CURLOPT_URL, request.url.c_str());
    set(CURLOPT_HTTPHEADER, headers);
    set(CURLOPT_USERAGENT, "tensorstash/" TENSORSTASH_VERSION);
    set(CURLOPT_HTTP_VERSION, long{CURL_HTTP_VERSION_1_1});
    set(CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_QUICK_EXIT, 1L);  // Giving up does not wait for a name server.
    set(CURLOPT_BUFFERSIZE, buffer_bytes);
    set(CURLOPT_HEADERFUNCTION, &Transfer::receive<&Transfer::on_header>);
    set(CURLOPT_HEADERDATA, &transfer);
    set(CURLOPT_WRITEFUNCTION, &Transfer::receive<&Transfer::on_body>);
    set(CURLOPT_WRITEDATA, &transfer);
    set(CURLOPT_CAINFO, trust.file.empty() ? nullptr : trust.file.c_str());
    set(CURLOPT_CAPATH, trust.folder.empty() ? nullptr : trust.folder.c_str());
    if (request.method == "DELETE") set(CURLOPT_CUSTOMREQUEST, "DELETE");
    if (request.method == "PUT") {
      // With no way to rewind, libcurl cannot send a body twice behind the back of a conditional write.
      set(CURLOPT_UPLOAD, 1L);
      set(CURLOPT_UPLOAD_BUFFERSIZE, buffer_bytes);
      set(CURLOPT_INFILESIZE_LARGE, static_cast<curl_off_t>(request.body.size()));
      set(CURLOPT_READFUNCTION, &Transfer::supply);
      set(CURLOPT_READDATA, &transfer);
      // An empty body needs no rewinding, but only a request on a used connection is ever repeated.
      if (request.body.empty()) set(CURLOPT_FRESH_CONNECT, 1L);
    }
  }

  /// Returns nothing after a stall.
  std::optional<CURLcode> run(Transfer& transfer, Patience& patience) {
    curl_off_t sent = 0;
    for (auto last_moved = Patience::Clock::now();;) {
      int count = 0;
      if (curl_multi_perform(multi_.get(), &count) != CURLM_OK) return CURLE_OUT_OF_MEMORY;
      const curl_off_t sent_before = sent;
      curl_easy_getinfo(easy_.get(), CURLINFO_SIZE_UPLOAD_T, &sent);
      patience.reach(static_cast<uint64_t>(sent));
      patience.tick();
      if (const CURLMsg* done = curl_multi_info_read(multi_.get(), &count)) return done->data.result;
      const auto now = Patience::Clock::now();
      if (std::exchange(transfer.moved, false) || sent != sent_before) last_moved = now;
      if (now - last_moved > transfer.request.stall_max) return std::nullopt;
      curl_multi_poll(multi_.get(), nullptr, 0, Patience::tick_interval.count(), nullptr);
    }
  }

  std::unique_ptr<CURLM, decltype(&curl_multi_cleanup)> multi_{curl_multi_init(), curl_multi_cleanup};
  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> easy_{curl_easy_init(), curl_easy_cleanup};
};

std::string_view HttpReply::header(std::string_view name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? std::string_view() : found->second;
}

HttpClient::HttpClient(const std::string& ca_file) : trust_(ca_file.empty() ? system_trust() : Trust{ca_file, ""}) {
  static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  if (started != CURLE_OK) fail(Code::unavailable, "cannot start libcurl: {}", curl_easy_strerror(started));
}

HttpClient::~HttpClient() = default;

HttpReply HttpClient::send(const HttpRequest& request, Patience& patience) {
  std::unique_ptr<Connection> connection;
  if (const std::lock_guard lock(mutex_); !idle_.empty()) {
    connection = std::move(idle_.back());
    idle_.pop_back();
  }
  if (!connection) connection = std::make_unique<Connection>();
  HttpReply reply = connection->send(request, trust_, patience);
  const std::lock_guard lock(mutex_);
  // Whatever silenced this connection may have cut the idle ones too.
  if (reply.fault == Fault::stalled) idle_.clear();
  // After a server's error, a new connection may reach a healthier machine.
  if (reply.fault == Fault::none && reply.status < 500) idle_.push_back(std::move(connection));
  return reply;
}

}  // namespace tensorstash::daemon
