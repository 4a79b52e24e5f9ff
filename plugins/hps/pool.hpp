#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <vector>

namespace hps {

// Things that are costly to make and that one thread uses at a time. It grows to the number of callers.
template <typename Item>
class Pool {
 public:
  // Returns the item to the pool when it ends, also after an exception.
  using Loan = std::unique_ptr<Item, std::function<void(Item*)>>;

  // The arguments make a new item, if none is idle.
  template <typename... Arguments>
  Loan borrow(const Arguments&... arguments) {
    const std::lock_guard lock(mutex_);
    if (idle_.empty()) {
      idle_.reserve(items_.size() + 1);
      idle_.push_back(items_.emplace_back(std::make_unique<Item>(arguments...)).get());
    }
    Item* item = idle_.back();
    idle_.pop_back();
    return Loan(item, [this](Item* returned) {
      const std::lock_guard returning(mutex_);
      idle_.push_back(returned);
    });
  }

 private:
  std::mutex mutex_;
  std::vector<std::unique_ptr<Item>> items_;
  std::vector<Item*> idle_;
};

}  // namespace hps
