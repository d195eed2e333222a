#include "tests/store/workload.h"

#include <numeric>

namespace tensorstash::test {

Workload::Workload(const Path& root, Promises promises)
    : disk_(root), folder_(root / "store"), promises_(std::move(promises)) {}

void Workload::run_tour() {
  using enum Size;
  start();
  begin("a", Request::CREATE);
  append("a", 3);
  flush("a");
  append("a", 1, chunked);
  sync();
  append("a", 1, in_pieces);
  close("a");

  begin("a", Request::EXTEND);
  append("a", 2);
  flush("a");
  append("a", 1, cut_short);
  abandon("a");
  resume("a");
  append("a", 2);
  append("a", 1, cut_short);
  sync();
  kill();
  start();
  resume("a");
  append("a", 1);
  close("a");
  begin("a", Request::EXTEND);
  close("a");

  std::shared_ptr<MappedVersion> reader = open_->find("a").sealed->mapped(false);
  begin("a", Request::REPLACE);
  append("a", 2);
  close("a");
  reader.reset();
  open_->store.registry().sweep();

  begin("b", Request::CREATE, 6);
  put("b", {4, 1});
  resume("b");
  put("b", {1, 3});
  put("b", {4}, in_pieces);
  close("b");
  put("b", {5}, in_pieces);
  flush("b");
  put("b", {0});
  kill();
  start();
  resume("b");
  put("b", {0, 2});
  sync();

  begin("a", Request::REPLACE);
  append("a", 1);
  flush("a");
  abandon("a");
  begin("a", Request::REPLACE);
  append("a", 1);
  flush("a");
  remove("a");
  remove("b");
}

void Workload::run_random(uint64_t seed, int steps) {
  std::mt19937_64 random(seed);
  start();
  for (int step = 0; step < steps; ++step) random_step(random);
}

void Workload::random_step(std::mt19937_64& random) {
  const std::string name(1, static_cast<char>('a' + random() % 2));
  const State& now = state(name);
  const uint64_t choice = random() % 16;
  if (choice == 0) {
    kill();
    return start();
  }
  if (choice == 1) return sync();
  if (choice == 2) return remove(name);
  if (writers_[name].empty()) {
    if (choice < 8) return resume(name);
    if (choice < 11 && !now.fill) return begin(name, now.sealed ? Request::EXTEND : Request::CREATE);
    // The same length again would join a fill that has a live writer.
    const uint64_t length = now.fill && now.fill->length == 3 ? 4 : 3;
    return begin(name, Request::REPLACE, choice % 2 == 0 ? std::optional(length) : std::nullopt);
  }
  if (choice < 6) return flush(name);
  if (choice < 8) return close(name);
  if (choice < 9) return abandon(name);
  const auto size = static_cast<Size>(random() % 3);
  if (!now.fill->length) return append(name, 1 + random() % 2, size);
  if (choice == 9) return resume(name);
  put(name, {random() % *now.fill->length}, size);
}

void Workload::start() {
  open_ = std::make_unique<OpenStore>(disk_, folder_);
  take_stock();
}

void Workload::kill() {
  disk_.killed = true;
  writers_.clear();
  open_.reset();
  disk_.killed = false;
}

void Workload::take_stock() {
  writers_.clear();
  for (auto& [name, allowed] : promises_) allowed.push_back(observe(*open_, name, allowed));
}

void Workload::finish_all() {
  for (const auto& [name, allowed] : promises_) {
    resume(name);
    std::vector<uint64_t> indices(state(name).fill->length.value_or(0));
    std::iota(indices.begin(), indices.end(), 0);
    indices.empty() ? append(name, 1) : put(name, indices);
    close(name);
  }
  take_stock();
}

void Workload::remove_all() {
  for (const auto& [name, allowed] : promises_) remove(name);
  open_->store.registry().sweep();
}

State& Workload::state(const std::string& name) { return promises_.try_emplace(name, 1).first->second.back(); }

void Workload::promise(const std::string& name, State state) {
  if (!state.fill) writers_[name].clear();
  promises_[name] = {std::move(state)};
  on_promise();
}

void Workload::promise_commit(const std::string& name) {
  State next = state(name);
  next.fill->flushed = next.fill->written;
  promise(name, next.fill->is_complete() ? State{next.fill->written} : next);
}

void Workload::begin(const std::string& name, Request::Mode mode, std::optional<uint64_t> length) {
  const std::optional<Elements> sealed = state(name).sealed;
  const Elements base = sealed && (mode == Request::EXTEND || mode == Request::RESUME) ? *sealed : Elements();
  const State next{sealed, {{base, base, length}}};
  promises_[name].push_back({sealed});
  promises_[name].push_back(next);
  writers_[name].emplace_back(open_->store, request_for(name, mode, length));
  promise(name, next);
}

void Workload::resume(const std::string& name) {
  State next = state(name);
  if (!next.fill) return begin(name, Request::RESUME);
  Writer& writer = writers_[name].emplace_back(open_->store, request_for(name, Request::RESUME, next.fill->length));
  uint64_t present = next.fill->length.value_or(writer.first_index());
  const std::vector<uint64_t> runs = writer.missing_runs();
  for (size_t i = 1; i < runs.size(); i += 2) present -= runs[i];
  if (present != next.fill->written.size()) throw BrokenPromise("a resumed writer is told the wrong length");
  next.fill->flushed = next.fill->written;
  promise(name, next);
}

void Workload::put(const std::string& name, std::vector<uint64_t> indices, Size size) {
  Elements elements;
  for (const uint64_t index : indices)
    elements[index] = (size == Size::small ? small_element : large_element)(++last_seed_);
  Writer& writer = writers_[name].back();
  if (size == Size::cut_short) return writer.send(std::move(pieces_of(indices[0], elements[indices[0]])[0]));
  state(name).fill->written.insert(elements.begin(), elements.end());
  if (size != Size::in_pieces) return writer.put(elements);
  for (const auto& [index, element] : elements) writer.put_in_pieces(index, element);
}

void Workload::append(const std::string& name, uint64_t count, Size size) {
  std::vector<uint64_t> indices(count);
  std::iota(indices.begin(), indices.end(), state(name).fill->written.size());
  put(name, std::move(indices), size);
}

void Workload::flush(const std::string& name) {
  writers_[name].back().flush();
  promise_commit(name);
}

void Workload::close(const std::string& name) {
  const State::Fill fill = *state(name).fill;
  if (!fill.length) promises_[name].push_back({fill.written});
  writers_[name].back().close();
  writers_[name].pop_back();
  fill.length ? promise_commit(name) : promise(name, {fill.written});
}

void Workload::abandon(const std::string& name) {
  writers_[name].back().abandon();
  writers_[name].pop_back();
  promise_commit(name);
}

void Workload::sync() {
  open_->store.sync();
  for (auto& [name, writers] : writers_) {
    if (writers.empty()) continue;
    // The timer answers nobody, but a writer's next request throws if it failed.
    writers.back().missing_runs();
    const State::Fill& fill = *state(name).fill;
    if (fill.written.size() > fill.flushed.size()) promise_commit(name);
  }
}

void Workload::remove(const std::string& name) {
  const State before = state(name);
  promises_[name].push_back({before.sealed});
  promises_[name].emplace_back();
  try {
    open_->store.remove(daemon::Caller::daemon(), name);
  } catch (const Error& error) {
    // It says as much as a delete does: the name is free.
    if (error.code() != Code::not_found || before.sealed || before.fill) throw;
  }
  promise(name, {});
}

}  // namespace tensorstash::test
