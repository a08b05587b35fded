// Wakes one sleeping thread. A ring that comes before the wait is not lost.
#pragma once

#include <condition_variable>
#include <mutex>
#include <utility>

#include "server/engine/clock.h"

namespace quarkd {

class Doorbell {
 public:
  void Ring() {
    const std::lock_guard lock(mutex_);
    rung_ = true;
    changed_.notify_one();
  }

  // Returns whether it was rung.
  bool Wait(Clock::duration timeout) {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, timeout, [this] { return rung_; });
    return std::exchange(rung_, false);
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  bool rung_ = false;
};

}  // namespace quarkd
