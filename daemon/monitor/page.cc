#include <algorithm>
#include <cmath>
#include <span>

#include "codec/fail.h"
#include "codec/size_text.h"
#include "daemon/monitor/overview.h"
#include "daemon/monitor/page_style.h"
#include "daemon/monitor/throughput.h"

// Users' text enters the page through `text` alone.

namespace tensorstash::daemon {
namespace {

using Html = std::string;
using Rates = google::protobuf::RepeatedField<uint64_t>;

constexpr size_t rows_max = 100;

Html text(std::string_view users_text) {
  Html out = "<bdi>";
  for (const char letter : legible(users_text)) {
    const bool is_markup = std::string_view("<>&\"'").find(letter) != std::string_view::npos;
    out += is_markup ? fmt::format("&#{};", int{letter}) : std::string(1, letter);
  }
  return out + "</bdi>";
}

double share(uint64_t part, uint64_t whole) {
  return whole == 0 ? 0 : static_cast<double>(part) / static_cast<double>(whole);
}

std::string number(uint64_t count) {
  return count < 1000 ? std::to_string(count) : fmt::format("{},{:03}", number(count / 1000), count % 1000);
}

std::string ratio(uint64_t raw_bytes, uint64_t stored_bytes) {
  return raw_bytes == 0 || stored_bytes == 0 ? "–" : fmt::format("{:.2f}×", share(raw_bytes, stored_bytes));
}

std::string duration(uint64_t seconds) {
  if (seconds < 60) return fmt::format("{} s", seconds);
  if (seconds < 3600) return fmt::format("{} min", seconds / 60);
  if (seconds < 86'400) return fmt::format("{} h {} min", seconds / 3600, seconds / 60 % 60);
  return fmt::format("{} d {} h", seconds / 86'400, seconds / 3600 % 24);
}

std::string rate(uint64_t bytes) { return size_text(bytes) + "/s"; }
std::string latest(const Rates& rates) { return rates.empty() ? "–" : rate(*rates.rbegin()); }

Html note(const Html& content) { return fmt::format("<p class=note>{}</p>", content); }
Html key(std::string_view style, const Html& label) {
  return fmt::format("<span><i class={}></i>{}</span>", style, label);
}

Html section(std::string_view id, std::string_view title, const Html& content) {
  return fmt::format("<section id={}><h2>{}</h2>{}</section>\n", id, title, content);
}

Html card(std::string_view id, std::string_view title, const Html& figure, const Html& detail) {
  return section(id, title, fmt::format("<p class=figure>{}</p>{}", figure, note(detail)));
}

/// Shows its first rows, and says how many more there are.
class Table {
 public:
  struct Column {
    std::string_view title;
    /// A column that is `optional` gives way on a narrow screen.
    std::string_view style;
    bool shown = true;
  };

  explicit Table(std::vector<Column> columns) : columns_(std::move(columns)) {}

  template <typename Items, typename Cells>
  Html of(const Items& items, Cells cells_of) const {
    std::vector<Html> titles;
    titles.reserve(columns_.size());
    for (const Column& column : columns_) titles.emplace_back(column.title);
    Html out = "<table>" + row("th", titles);
    const auto count = static_cast<size_t>(items.size());
    for (size_t i = 0; i < std::min(count, rows_max); ++i) out += row("td", cells_of(items[static_cast<int>(i)]));
    return out + "</table>" + (count > rows_max ? note(fmt::format("And {} more.", number(count - rows_max))) : "");
  }

 private:
  Html row(std::string_view tag, const std::vector<Html>& cells) const {
    Html out = "<tr>";
    for (size_t i = 0; i < cells.size(); ++i) {
      if (columns_[i].shown) out += fmt::format(R"(<{0} class="{1}">{2}</{0}>)", tag, columns_[i].style, cells[i]);
    }
    return out + "</tr>\n";
  }

  std::vector<Column> columns_;
};

Html space(const wire::Status& status) {
  const uint64_t used = status.disk_bytes();
  const uint64_t kept = used - status.evictable_bytes();
  const uint64_t disk_allows = used + status.free_bytes() - std::min(status.free_bytes(), status.reserve_bytes());
  const bool limit_binds = status.has_limit_bytes() && status.limit_bytes() <= disk_allows;
  const uint64_t room = limit_binds ? status.limit_bytes() : disk_allows;
  Html keys =
      key("kept", size_text(kept) + " kept") + key("evictable", size_text(status.evictable_bytes()) + " evictable");
  keys += fmt::format("<span>{} free on the disk, with a reserve of {}</span>", size_text(status.free_bytes()),
                      size_text(status.reserve_bytes()));
  if (status.has_limit_bytes() && !limit_binds)
    keys += fmt::format("<span>the limit is {}</span>", size_text(status.limit_bytes()));
  for (const wire::Status::User& user : status.users()) {
    keys += fmt::format("<span>{} has {}{}</span>", text(user.name()), size_text(user.disk_bytes()),
                        user.has_limit_bytes() ? " of a quota of " + size_text(user.limit_bytes()) : "");
  }
  return section("space", "Space",
                 fmt::format(R"(<p class=figure>{} <small>of {} {}</small></p><svg class=bar aria-hidden=true>)"
                             R"(<rect class=evictable fill=currentColor height="100%" width="{:.2f}%"/>)"
                             R"(<rect class=kept fill=currentColor height="100%" width="{:.2f}%"/></svg>)"
                             R"(<p class="note keys">{}</p>)",
                             size_text(used), size_text(room), limit_binds ? "allowed" : "that the disk has room for",
                             100 * share(used, std::max(room, used)), 100 * share(kept, std::max(room, used)), keys));
}

Html cards(const Overview& overview) {
  const wire::Status& status = overview.status;
  const uint64_t hits = overview.counter("cache_hits");
  const uint64_t misses = overview.counter("cache_misses");
  return "<div class=cards>" + space(status) +
         card("read", "Reading", latest(status.read_rates()), size_text(overview.counter("read_bytes")) + " in all") +
         card("written", "Writing", latest(status.write_rates()),
              size_text(overview.counter("written_bytes")) + " in all") +
         card("hits", "Cache hits", hits + misses == 0 ? "–" : fmt::format("{:.1f}%", 100 * share(hits, hits + misses)),
              fmt::format("{} read, {} computed", number(hits), number(misses))) +
         card("ratio", "Compression", ratio(status.raw_bytes(), status.stored_bytes()),
              fmt::format("{} stored in {}", size_text(status.raw_bytes()), size_text(status.stored_bytes()))) +
         "</div>";
}

/// The least of 1, 2 or 5 times a power of ten that is above all the rates.
uint64_t axis_top(const wire::Status& status) {
  uint64_t peak = 1000;
  for (const Rates* rates : {&status.read_rates(), &status.write_rates()}) {
    for (const uint64_t value : *rates) peak = std::max(peak, value);
  }
  for (uint64_t power = 1; power < UINT64_MAX / 10; power *= 10) {
    for (const uint64_t top : {power, 2 * power, 5 * power}) {
      if (top >= peak) return top;
    }
  }
  return peak;
}

Html chart(const wire::Status& status) {
  // A young daemon's first minutes get the whole width.
  const int minute = static_cast<int>(std::chrono::minutes(1) / Throughput::step);
  const int steps = std::max((status.read_rates_size() + minute - 1) / minute, 1) * minute;
  const uint64_t top = axis_top(status);
  const auto line = [&](std::string_view style, const Rates& rates) {
    std::string points;
    for (int i = 0, x = steps - rates.size(); i < rates.size(); ++i, ++x) {
      points += fmt::format("{0},{2:.1f} {1},{2:.1f} ", x, x + 1, 100 - 100 * share(rates[i], top));
    }
    return fmt::format(R"(<polyline class={} points="{}"/>)", style, points);
  };
  return section("throughput", "Throughput",
                 fmt::format(R"(<p class="note keys">{0}{1}<span>before compression</span></p><div class="chart note">)"
                             R"(<p class=rates><span>{2}</span><span>{3}</span><span>0</span></p>)"
                             R"(<svg role=img aria-label="Throughput over time" viewBox="0 0 {4} 100" )"
                             R"(preserveAspectRatio=none><path d="M0 0h{4}M0 50h{4}M0 100h{4}"/>{5}{6}</svg>)"
                             R"(<p class=times><span>{7} min ago</span><span>now</span></p></div>)",
                             key("read", "read"), key("written", "written"), rate(top), rate(top / 2), steps,
                             line("written", status.write_rates()), line("read", status.read_rates()), steps / minute));
}

Html clients(const Overview& overview) {
  const wire::Status& status = overview.status;
  Html out =
      note(fmt::format("{} open connection{}. {}", number(status.connections()), status.connections() == 1 ? "" : "s",
                       overview.viewer ? "Only yours are listed." : "Users see their own when they sign in."));
  const Table table({{"Client"}, {"Writing"}, {"Connections", "number optional"}, {"For", "number"}});
  const auto cells = [](const wire::Status::Client& client) -> std::vector<Html> {
    const int others = client.writing_size() - 1;
    return {client.host().empty() ? fmt::format("process {}", client.pid()) : text(client.host()),
            others < 0 ? "–" : text(client.writing(0)) + (others > 0 ? fmt::format(" +{}", others) : ""),
            number(client.connections()), duration(client.seconds())};
  };
  if (!status.clients().empty()) out += table.of(status.clients(), cells);
  return section("clients", "Clients", out);
}

Html datasets(const Overview& overview) {
  const char* const which = overview.viewer ? "that you can read" : "that are shared with everyone";
  if (overview.datasets.empty()) return section("datasets", "Datasets", note(fmt::format("There are none {}.", which)));
  const Table table({{"Name"},
                     {"Owner", "optional", overview.viewer.has_value()},
                     {"Kind", "optional"},
                     {"Elements", "number optional"},
                     {"Raw", "number optional"},
                     {"On disk", "number"},
                     {"Ratio", "number"}});
  const auto cells = [](const Overview::Dataset& dataset) -> std::vector<Html> {
    return {text(dataset.name),
            text(dataset.owner),
            fmt::format("{}{}", dataset.kind, dataset.sealed ? "" : ", filling"),
            number(dataset.length),
            size_text(dataset.raw_bytes),
            size_text(dataset.disk_bytes),
            ratio(dataset.raw_bytes, dataset.stored_bytes)};
  };
  return section("datasets", "Datasets",
                 note(fmt::format("Those {}, largest first.", which)) + table.of(overview.datasets, cells));
}

Html events(const Overview& overview) {
  const auto count = [&](std::string_view name) { return number(overview.counter(name)); };
  const auto size = [&](std::string_view name) { return size_text(overview.counter(name)); };
  return fmt::format(
      R"(<p class="note keys"><span>Evictions: {} ({})</span><span>Refused: {} for space, {} for access</span>)"
      R"(<span>Remote: {} sent, {} fetched, {} failed</span></p>)",
      count("evictions"), size("evicted_bytes"), count("space_refusals"), count("access_refusals"),
      size("remote_sent_bytes"), size("remote_received_bytes"), count("remote_failures"));
}

Html alarms(const Overview& overview) {
  const auto alarm = [](std::string_view what, uint64_t count, std::string_view advice) {
    return count == 0 ? "" : fmt::format("<p class=alarm>{}: {}. {}</p>", what, number(count), advice);
  };
  return alarm("Damaged versions", overview.status.unreadable().size(), "<code>tensorstash verify</code> lists them.") +
         alarm("Writes that failed on the disk", overview.counter("write_failures"),
               "The daemon's log has the causes.");
}

Html header(const Overview& overview, bool healthy, bool may_sign_in) {
  const Html visitor = may_sign_in ? "<a href=login>Sign in</a>" : "";
  return fmt::format(
      "<header><h1>tensorstash</h1>{}<span class=note>version {}, up {}</span>"
      "<nav class=note><a href=metrics>Metrics</a>{}</nav></header>\n",
      healthy ? "<span class=good>● healthy</span>" : "<span class=bad>● stalled</span>", overview.status.version(),
      duration(overview.status.uptime_seconds()),
      overview.viewer ? fmt::format("<span>Signed in as {}</span>", text(*overview.viewer)) : visitor);
}

}  // namespace

std::string_view page_style() { return style_sheet; }

std::string page_for(const Overview& overview, bool healthy, bool may_sign_in) {
  return fmt::format(
      R"(<!doctype html><html lang=en><meta charset=utf-8><meta name=viewport content="width=device-width">)"
      R"(<meta http-equiv=refresh content={}><title>tensorstash</title><link rel=icon href="data:,"><style>{}</style>)"
      "\n{}<main>{}{}{}{}{}</main><footer>{}</footer></html>\n",
      Throughput::step.count(), style_sheet, header(overview, healthy, may_sign_in), alarms(overview), cards(overview),
      chart(overview.status), clients(overview), datasets(overview), events(overview));
}

}  // namespace tensorstash::daemon
