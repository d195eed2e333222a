#include "client/writer.h"

#include <array>
#include <map>
#include <stdexcept>

#include "client/channel.h"
#include "client/frame_sender.h"
#include "client/interrupt.h"
#include "client/messages.h"
#include "codec/byte_order.h"
#include "codec/checker.h"
#include "codec/names.h"
#include "system/clock.h"
#include "system/random.h"

namespace tensorstash {
namespace {

constexpr size_t known_schemas_max = 256;
/// Parsed, they take some thirty times as much.
constexpr size_t known_schema_bytes_max = 512 * limits::KiB;
/// An abandoned writer waits this long for the daemon to store what it has sent.
constexpr std::chrono::seconds abandon_time{5};

/// A daemon that is stopping takes no request, and its successor may hold the same socket.
constexpr int openings_max = 3;

struct ProcessId {
  uint64_t bits = random_bits();
};

/// What to do after the stream has broken. An import, a cache or a build takes no mode="resume".
std::string_view way_on_for(const WriterOptions& options) {
  if (options.all_or_nothing || !options.cache_key.empty() || !options.build_key.empty()) return "run it again";
  return R"(all that was flushed is safe, and mode="resume" goes on)";
}

/// A flat dict in the form that the general methods take.
struct FlatDict {
  explicit FlatDict(std::initializer_list<NamedTensor> named) {
    schema.open(NodeKind::dict, named.size());
    for (const NamedTensor& field : named) {
      schema.key(field.name);
      schema.leaf(
          field.dtype == DType::none || (is_string(field.dtype) && field.shape.empty()) ? Form::builtin : Form::array,
          field.dtype, field.shape.size());
      fields.push_back({field.dtype, field.shape, field.data});
    }
  }
  SchemaBuilder schema;
  std::vector<Tensor> fields;
};

}  // namespace

WriteMode write_mode_named(std::string_view name) {
  constexpr std::array<std::string_view, 4> names = {"create", "replace", "extend", "resume"};
  return choice_named<WriteMode>("mode", name, names);
}

struct Writer::State {
  /// Leaves the element's schema and extents in this object, and returns its size.
  uint64_t check(uint64_t index, Bytes serialized, std::span<const Tensor> fields, Checked checked = Checked::no) try {
    if (!schema || text_of(schema->serialized()) != text_of(serialized)) schema = schema_for(serialized);
    if (fields.size() != schema->fields().size()) {
      fail(Code::invalid_argument, "the schema has {} fields, and {} were given", schema->fields().size(),
           fields.size());
    }
    extents.clear();
    for (size_t i = 0; i < fields.size(); ++i) {
      const Field& expected = schema->fields()[i];
      if (fields[i].dtype != expected.dtype || fields[i].shape.size() != expected.rank) {
        fail(Code::invalid_argument, "field {} is not of its schema's dtype and rank",
             quote(schema->path(expected.node)));
      }
      extents.insert(extents.end(), fields[i].shape.begin(), fields[i].shape.end());
      extents.push_back(fields[i].data.size());
    }
    const uint64_t raw_bytes = schema->check_extents(extents.data(), Code::invalid_argument);
    for (const Tensor& field : fields) {
      if (is_string(field.dtype) && !field.shape.empty()) check_strings(field);
      if (big_endian) swap_width(field.dtype);
    }
    if (checker.is_active() && checked == Checked::no) checker.check(schema, index, extents.data(), fields);
    return raw_bytes;
  } catch (const Error& error) {
    if (error.code() != Code::data_loss) throw;
    fail(Code::invalid_argument, "the element is malformed: {}", error.what());
  }

  std::shared_ptr<const Schema> schema_for(Bytes serialized) {
    if (const auto found = known_schemas.find(text_of(serialized)); found != known_schemas.end()) return found->second;
    known_schema_bytes += serialized.size();
    if (known_schemas.size() == known_schemas_max || known_schema_bytes > known_schema_bytes_max) {
      known_schemas.clear();
      known_schema_bytes = serialized.size();
    }
    auto parsed = std::make_shared<const Schema>(serialized);
    return known_schemas.emplace(text_of(parsed->serialized()), parsed).first->second;
  }

  void check_open() const {
    if (process != process_generation()) {
      fail(Code::invalid_argument, "a writer belongs to the process that opened it; open another after a fork");
    }
    if (failure) std::rethrow_exception(failure);
    if (!sender) fail(Code::invalid_argument, "the writer of {} is closed; open another to write more", quote(name));
  }

  /// Any failure from here on leaves the stream in an unknown state, and so ends the writer.
  template <typename Action>
  auto on_stream(Action action) {
    const auto end_with = [this](Code code, std::string_view cause) {
      sender.reset();
      failure = std::make_exception_ptr(Error(code, fmt::format("writing {} failed: {}", quote(name), cause)));
    };
    try {
      return action(*sender);
    } catch (const Disconnected& error) {
      end_with(error.code(), fmt::format("{}; {}", error.what(), way_on));
    } catch (const Error& error) {
      end_with(error.code(), error.what());
    } catch (const std::exception& error) {
      end_with(Code::unavailable, fmt::format("{}; {}", error.what(), way_on));
      throw;
    }
    std::rethrow_exception(failure);
  }

  wire::Reply call(wire::Request::Empty* (wire::Request::*choose)()) {
    wire::Request request;
    (request.*choose)();
    return call(request);
  }

  wire::Reply call(const wire::Request& request) {
    check_open();
    return on_stream([&](FrameSender& stream) { return stream.call(request); });
  }

  void store(uint64_t index, Bytes serialized, std::span<const Tensor> fields, Checked checked) {
    const uint64_t raw_bytes = check(index, serialized, fields, checked);
    on_stream([&](FrameSender& stream) { stream.add(schema, index, extents.data(), raw_bytes, fields); });
  }

  std::string name;
  std::string_view way_on;
  DatasetInfo opened;
  std::optional<uint64_t> length;
  uint64_t next_index = 0;
  bool must_read_size = false;
  uint64_t process = process_generation();
  std::optional<FrameSender> sender;
  std::exception_ptr failure;
  bool big_endian = false;
  Checker checker;

  std::map<std::string_view, std::shared_ptr<const Schema>> known_schemas;
  size_t known_schema_bytes = 0;
  std::shared_ptr<const Schema> schema;
  std::vector<uint64_t> extents;
};

Writer::Writer(const std::shared_ptr<Channel>& channel, const std::string& name, const WriterOptions& options)
    : state_(std::make_unique<State>()) {
  check_name(name);
  wire::Request request;
  wire::Request::OpenWriter& open = *request.mutable_open_writer();
  open.set_name(name);
  open.set_mode(static_cast<wire::Request::OpenWriter::Mode>(options.mode));
  open.set_codec(static_cast<uint32_t>(options.codec));
  open.set_filters(options.filters);
  open.set_shared_pipe(true);
  if (options.metadata) open.set_metadata(*options.metadata);
  if (options.length) open.set_length(*options.length);
  check_metadata(open.metadata());
  if (options.checks) open.set_checks(serialize_checks(*options.checks));
  if (options.check_percent) {
    check_percent(*options.check_percent);
    open.set_check_percent(static_cast<uint32_t>(*options.check_percent));
  }
  open.set_big_endian(options.big_endian);
  open.set_all_or_nothing(options.all_or_nothing);
  open.set_cache_key(options.cache_key);
  open.set_version(options.version);
  open.set_build_key(options.build_key);
  open.set_origin(options.origin);
  if (options.part) put_part(*options.part, *open.mutable_part());
  open.set_process(process_wide<ProcessId>().bits);

  state_->name = name;
  state_->way_on = way_on_for(options);
  state_->length = options.length;
  Fd pipe_memory;
  std::unique_ptr<Connection> connection;
  wire::Reply reply;
  for (int attempt = 1; !connection; ++attempt) {
    // A cache that is in use waits for a daemon that is restarting, as readers do.
    connection = channel->connect(options.version.empty() ? Channel::Duration() : Channel::restart_time);
    // Only now, since the daemon compares it with its own clock and connecting may take seconds.
    if (options.length && options.mode == WriteMode::replace) open.set_process_age_ms(process_age().count());
    try {
      reply = connection->call(request, &pipe_memory);
    } catch (const Disconnected& error) {
      if (error.when != Disconnected::When::before_request || attempt == openings_max) throw;
      connection.reset();
    }
  }
  state_->opened = info_from(reply.versions().at(0));
  state_->big_endian = options.big_endian;
  state_->checker = Checker(state_->opened.checks, state_->opened.check_percent, options.big_endian);
  state_->next_index = reply.length();
  state_->must_read_size = options.mode == WriteMode::resume;
  state_->sender.emplace(std::move(connection), pipe_memory);
}

Writer::Writer(Writer&&) noexcept = default;

Writer& Writer::operator=(Writer&& other) noexcept {
  abandon();
  state_ = std::move(other.state_);
  return *this;
}

Writer::~Writer() { abandon(); }

void Writer::append(std::initializer_list<NamedTensor> fields) {
  const FlatDict dict(fields);
  append(dict.schema.serialized(), dict.fields);
}

void Writer::append(const Element& element) { append(element.schema->serialized(), element.fields()); }

void Writer::append(Bytes schema, std::span<const Tensor> fields, Checked checked) {
  State& state = *state_;
  state.check_open();
  if (state.length) fail(Code::invalid_argument, "a writer with a length takes put, not append");
  if (state.must_read_size) {
    fail(Code::invalid_argument,
         "a resumed writer goes on after what is already stored; read its length, and skip that many elements");
  }
  state.store(state.next_index, schema, fields, checked);
  ++state.next_index;
}

void Writer::put(uint64_t index, std::initializer_list<NamedTensor> fields) {
  const FlatDict dict(fields);
  put(index, dict.schema.serialized(), dict.fields);
}

void Writer::put(uint64_t index, Bytes schema, std::span<const Tensor> fields, Checked checked) {
  State& state = *state_;
  state.check_open();
  if (!state.length) fail(Code::invalid_argument, "put needs a writer that was opened with a length");
  if (index >= *state.length) {
    throw std::out_of_range(fmt::format("index {} is past the writer's length, {}", index, *state.length));
  }
  state.store(index, schema, fields, checked);
}

std::vector<uint64_t> Writer::missing() {
  if (!state_->length) fail(Code::invalid_argument, "missing needs a writer that was opened with a length");
  const wire::Reply reply = state_->call(&wire::Request::mutable_missing);
  std::vector<uint64_t> indices;
  for (int i = 0; i + 1 < reply.runs_size(); i += 2) {
    for (uint64_t offset = 0; offset < reply.runs(i + 1); ++offset) indices.push_back(reply.runs(i) + offset);
  }
  return indices;
}

Claims Writer::claim(std::span<const uint64_t> indices, uint32_t samples) {
  wire::Request request;
  request.mutable_claim()->mutable_indices()->Add(indices.begin(), indices.end());
  request.mutable_claim()->set_samples(samples);
  const wire::Reply reply = state_->call(request);
  Claims claims{.samples = {reply.samples().begin(), reply.samples().end()},
                .sealed = reply.sealed(),
                .all_claimed = reply.all_claimed()};
  for (size_t i = 0; i < std::min<size_t>(indices.size(), reply.states_size()); ++i) {
    const int state = reply.states(static_cast<int>(i));
    if (state != wire::Reply::DONE) (state == wire::Reply::YOURS ? claims.mine : claims.awaited).push_back(indices[i]);
  }
  return claims;
}

const DatasetInfo& Writer::opened() const { return state_->opened; }

void Writer::check(uint64_t position, Bytes schema, std::span<const Tensor> fields) {
  state_->check(state_->length ? position : state_->next_index + position, schema, fields);
}

bool Writer::checks_values() const { return state_->checker.is_active(); }

bool Writer::may_block(size_t bytes) const { return state_->sender && state_->sender->may_send(bytes); }

uint64_t Writer::size() {
  state_->must_read_size = false;
  return state_->length.value_or(state_->next_index);
}

void Writer::push() {
  state_->check_open();
  state_->on_stream([](FrameSender& stream) { stream.push(); });
}

void Writer::checkpoint(uint64_t position) {
  wire::Request request;
  request.set_checkpoint(position);
  state_->call(request);
}

void Writer::flush() { state_->call(&wire::Request::mutable_flush); }

void Writer::close() {
  if (!state_->sender && !state_->failure) return;
  state_->call(&wire::Request::mutable_close);
  state_->sender.reset();
}

void Writer::abandon() noexcept {
  if (!is_open()) return;
  try {
    state_->sender->connection().set_deadline(std::chrono::steady_clock::now() + abandon_time);
    state_->call(&wire::Request::mutable_abandon);
  } catch (const std::exception&) {
    // Hanging up tells the daemon the same.
  }
  state_->sender.reset();
}

bool Writer::is_open() const { return state_ && state_->sender && state_->process == process_generation(); }

}  // namespace tensorstash
