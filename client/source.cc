#include "client/source.h"

#include <algorithm>
#include <deque>
#include <map>

#include "client/channel.h"
#include "client/messages.h"
#include "codec/fail.h"
#include "system/mapped_version.h"

namespace tensorstash {
namespace {

/// Keeps a request well under the frame limit.
constexpr size_t indices_per_request = 65'536;

wire::Request open_request(const std::string& name, const std::string& version, bool descriptor, bool repair) {
  wire::Request request;
  wire::Request::Open& open = *request.mutable_open();
  open.set_name(name);
  open.set_version(version);
  open.set_pass_file(descriptor);
  open.set_repair(repair);
  return request;
}

void describe_fields(const Selection& selection, wire::Request::Read::Fields& out) {
  out.mutable_paths()->Add(selection.paths->begin(), selection.paths->end());
  for (const Slice& slice : selection.slices) {
    wire::Request::Read::Slice& sent = *out.add_slices();
    sent.set_axis(slice.axis);
    sent.set_step(slice.step);
    if (slice.start) sent.set_start(*slice.start);
    if (slice.stop) sent.set_stop(*slice.stop);
  }
}

/// Gives nothing if the segment's file is gone.
std::optional<OpenedSegment> open_segment(Channel& channel, const std::string& version, uint32_t position,
                                          bool descriptor) {
  wire::Request request;
  request.mutable_open_segment()->set_version(version);
  request.mutable_open_segment()->set_segment(position);
  request.mutable_open_segment()->set_pass_file(descriptor);
  Fd file;
  const wire::Reply reply = channel.call(request, &file, Channel::restart_time);
  if (!reply.has_segment()) return std::nullopt;
  return OpenedSegment{std::move(file), reply.segment().salt(), reply.segment().records_end(),
                       reply.segment().definitions(), reply.segment().first_index()};
}

/// Only a new connection tells a folder's daemon of this process's credentials, which may have been set since.
wire::Reply open_with_latest_credentials(Channel& channel, const wire::Request& request, Fd& index) try {
  return channel.call(request, &index);
} catch (const Error& error) {
  if (error.code() != Code::permission_denied || channel.endpoint().remote.empty()) throw;
  channel.close_idle();
  return channel.call(request, &index);
}

/// Has a channel of its own, whose connections hold its lease.
class SocketSource final : public Source {
 public:
  SocketSource(std::shared_ptr<Channel> channel, DatasetInfo info, bool daemon_decodes)
      : Source(std::move(channel), std::move(info)), daemon_decodes_(daemon_decodes) {}

  void fetch(std::span<const uint64_t> indices, const Selection& selection, RecordSet& records) override {
    records.reset(selection);
    const std::shared_ptr<Known> known = known_definitions();
    records.keep(known);
    for (size_t done = 0; done < indices.size(); done += indices_per_request) {
      const auto some = indices.subspan(done, std::min(indices_per_request, indices.size() - done));
      std::deque<ByteReader> frames = receive(some, selection, records);
      const RecordSet::NextFrame next = [&]() -> ByteReader& {
        while (frames.size() > 1 && frames.front().empty()) frames.pop_front();
        return frames.front();
      };
      records.begin_reply();
      for (const uint64_t index : some) {
        if (daemon_decodes_) {
          records.add_uncompressed(index, next);
        } else {
          records.add_sent(index, next,
                           definitions_of(*known, next().varint(IndexEntry::segments_max, "a segment"), index));
        }
      }
      next().expect_end("the daemon's reply");
    }
  }

  void recover() override {
    local_->repair = true;
    // A filling segment may have gained definitions.
    const std::lock_guard lock(local_->mutex);
    local_->definitions = std::make_shared<Known>();
  }
  unsigned batches_ahead_min() const override { return 2; }
  /// Whether a reply since the last call has said that a read-through copy is whole.
  bool take_news_of_whole() { return local_->is_whole.exchange(false); }

 private:
  using Known = std::map<uint64_t, Definitions>;
  struct Local {
    std::atomic<bool> repair = false;
    std::atomic<bool> is_whole = false;
    std::mutex mutex;
    std::shared_ptr<Known> definitions = std::make_shared<Known>();
  };

  std::shared_ptr<Known> known_definitions() {
    const std::lock_guard lock(local_->mutex);
    return local_->definitions;
  }

  /// Never gives an empty list.
  std::deque<ByteReader> receive(std::span<const uint64_t> indices, const Selection& selection, RecordSet& records) {
    wire::Request request;
    wire::Request::Read& read = *request.mutable_read();
    read.set_version(info().version);
    read.mutable_indices()->Add(indices.begin(), indices.end());
    read.set_decode(daemon_decodes_);
    read.set_repair(local_->repair.exchange(false));
    if (selection.paths) describe_fields(selection, *read.mutable_fields());

    std::deque<ByteReader> frames;
    const auto exchange = [&](Connection& connection) {
      frames.assign(1, ByteReader({}));
      connection.send(request);
      FrameHeader header = connection.receive_header();
      for (; header.type == FrameType::data; header = connection.receive_header()) {
        const Block block = allocate_block(header.payload_bytes);
        connection.receive({block.get(), header.payload_bytes});
        frames.emplace_back(Bytes(block.get(), header.payload_bytes));
        records.keep(block);
      }
      if (connection.receive_reply(header).whole()) local_->is_whole = true;
    };
    channel().repeatable(exchange, Channel::restart_time);
    return frames;
  }

  const Definitions& definitions_of(Known& known, uint64_t position, uint64_t index) {
    std::unique_lock lock(local_->mutex);
    if (const auto found = known.find(position); found != known.end()) return found->second;
    lock.unlock();
    const auto opened = open_segment(channel(), info().version, static_cast<uint32_t>(position), false);
    if (!opened) fail(Code::data_loss, "element {} is damaged: its segment is missing", index);
    lock.lock();
    return known.try_emplace(position, opened->salt, bytes_of(opened->definitions), opened->first_index).first->second;
  }

  const bool daemon_decodes_;
  PerProcess<Local> local_;
};

/// A read-through copy that is not whole comes over the socket meanwhile, since only the daemon knows what it has.
class MappedSource final : public Source {
 public:
  MappedSource(const std::shared_ptr<Channel>& channel, const DatasetInfo& info, const Fd& index)
      : Source(channel, info), meanwhile_(channel, info, false) {
    if (!index && !info.from_remote) fail(Code::invalid_argument, "malformed frame: no descriptor came with the reply");
    install(index);
  }

  void fetch(std::span<const uint64_t> indices, const Selection& selection, RecordSet& records) override {
    std::shared_ptr<MappedVersion> version = current();
    // A forked child has no mapping of its own yet.
    if (!version && (!local_->has_asked || meanwhile_.take_news_of_whole())) version = reopen(false);
    if (!version) return meanwhile_.fetch(indices, selection, records);
    records.reset(selection);
    version->add_records(indices, records);
  }

  unsigned batches_ahead_min() const override { return info().from_remote ? meanwhile_.batches_ahead_min() : 1; }
  void recover() override { reopen(true); }

 private:
  struct Local {
    std::mutex mutex;
    std::shared_ptr<MappedVersion> version;
    std::atomic<bool> has_asked = false;
  };

  std::shared_ptr<MappedVersion> current() {
    Local& local = local_.get();
    const std::lock_guard lock(local.mutex);
    return local.version;
  }

  std::shared_ptr<MappedVersion> reopen(bool repair) {
    Fd index;
    channel().call(open_request({}, info().version, true, repair), &index, Channel::restart_time);
    return install(index);
  }

  std::shared_ptr<MappedVersion> install(const Fd& index) {
    const auto open = [this](uint32_t position) {
      return open_segment(channel(), info().version, position, true).value_or(OpenedSegment());
    };
    auto version = index ? std::make_shared<MappedVersion>(index, info().length, info().disk_bytes, open) : nullptr;
    const std::lock_guard lock(local_->mutex);
    local_->has_asked = true;
    return local_->version = std::move(version);
  }

  SocketSource meanwhile_;
  PerProcess<Local> local_;
};

}  // namespace

void Source::prefetch(std::span<const uint64_t> indices) const {
  for (; info_.from_remote && !indices.empty();
       indices = indices.subspan(std::min(indices_per_request, indices.size()))) {
    wire::Request request;
    request.mutable_prefetch()->set_version(info_.version);
    const auto some = indices.first(std::min(indices_per_request, indices.size()));
    request.mutable_prefetch()->mutable_indices()->Add(some.begin(), some.end());
    channel_->call(request, nullptr, Channel::restart_time);
  }
}

std::vector<uint64_t> Source::stored_order(std::vector<uint64_t> positions) const {
  if (!info_.unordered || !info_.sealed) return positions;
  for (std::span<uint64_t> left = positions; !left.empty();) {
    wire::Request request;
    request.mutable_stored_order()->set_version(info_.version);
    auto& runs = *request.mutable_stored_order()->mutable_runs();
    for (size_t i = 0; i < left.size() && static_cast<size_t>(runs.size()) < indices_per_request;) {
      const size_t first = i++;
      while (i < left.size() && left[i] == left[i - 1] + 1) ++i;
      runs.Add(left[first]);
      runs.Add(i - first);
    }
    const wire::Reply reply = channel_->call(request, nullptr, Channel::restart_time);
    const size_t count = std::min<size_t>(reply.indices_size(), left.size());
    if (count == 0) fail(Code::data_loss, "the segments of {} lack some elements", quote(info_.name));
    std::copy_n(reply.indices().begin(), count, left.begin());
    left = left.subspan(count);
  }
  return positions;
}

std::shared_ptr<Source> Source::open(const std::shared_ptr<Channel>& channel, ReadPath path, const std::string& name,
                                     const std::string& version) {
  const bool mapped = path == ReadPath::mapped && channel->endpoint().address.kind != Address::Kind::tcp;
  std::shared_ptr<Channel> own = mapped ? channel : std::make_shared<Channel>(channel->endpoint());
  Fd index;
  const wire::Reply reply = open_with_latest_credentials(*own, open_request(name, version, mapped, false), index);
  if (reply.versions_size() != 1) fail(Code::invalid_argument, "malformed frame: the reply names no version");
  DatasetInfo info = info_from(reply.versions(0));
  info.length = info.expected_length.value_or(info.length);
  if (mapped && info.from_remote) {
    own = std::make_shared<Channel>(channel->endpoint());
    own->call(open_request({}, info.version, false, false));
  }
  if (mapped) return std::make_shared<MappedSource>(own, std::move(info), index);
  return std::make_shared<SocketSource>(own, std::move(info), path == ReadPath::daemon);
}

}  // namespace tensorstash
