#include "daemon/server/workers.h"

#include <boost/asio/post.hpp>
#include <boost/asio/thread_pool.hpp>

namespace tensorstash::daemon {

struct Workers::Pool : boost::asio::thread_pool {
  using thread_pool::thread_pool;
};

Workers::Workers(unsigned threads) : size_(threads), pool_(std::make_unique<Pool>(threads)) {}

Workers::~Workers() { pool_->join(); }

void Workers::post(std::function<void()> task) { boost::asio::post(*pool_, std::move(task)); }

}  // namespace tensorstash::daemon
