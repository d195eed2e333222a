#include "daemon/server/log.h"

#include <spdlog/pattern_formatter.h>
#include <spdlog/sinks/rotating_file_sink.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include <array>

#include "codec/limits.h"
#include "system/data_folder.h"

namespace tensorstash::daemon {
namespace {

bool logs_to_journal() {
  const char* stream = std::getenv("JOURNAL_STREAM");  // NOLINT(concurrency-mt-unsafe)
  struct stat status {};
  return stream != nullptr && ::fstat(STDERR_FILENO, &status) == 0 &&
         stream == fmt::format("{}:{}", status.st_dev, status.st_ino);
}

class Priority final : public spdlog::custom_flag_formatter {
 public:
  void format(const spdlog::details::log_msg& message, const std::tm& /*time*/, spdlog::memory_buf_t& out) override {
    constexpr std::array<std::string_view, spdlog::level::n_levels> prefixes = {SD_DEBUG, SD_DEBUG, SD_INFO, SD_WARNING,
                                                                                SD_ERR,   SD_CRIT,  SD_CRIT};
    out.append(prefixes.at(message.level));
  }
  std::unique_ptr<custom_flag_formatter> clone() const override { return std::make_unique<Priority>(); }
};

}  // namespace

void start_logging() {
  spdlog::default_logger()->sinks() = {std::make_shared<spdlog::sinks::stderr_sink_mt>()};
  spdlog::flush_on(spdlog::level::debug);
  if (!logs_to_journal()) return;
  auto formatter = std::make_unique<spdlog::pattern_formatter>();
  formatter->add_flag<Priority>('*').set_pattern("%*%v");
  spdlog::set_formatter(std::move(formatter));
}

void log_to_folder(const std::filesystem::path& folder) try {
  spdlog::default_logger()->sinks() = {
      std::make_shared<spdlog::sinks::rotating_file_sink_mt>(folder / log_file_name, limits::MiB, 1)};
} catch (const spdlog::spdlog_ex&) {
  // On a full disk, serving without a log beats not serving.
}

void set_verbose(bool verbose) { spdlog::set_level(verbose ? spdlog::level::debug : spdlog::level::info); }

void print_last_words(std::string_view line) {
  std::fputs(fmt::format("{}{}\n", logs_to_journal() ? SD_ERR : "", line).c_str(), stderr);
}

}  // namespace tensorstash::daemon
