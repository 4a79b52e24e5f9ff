// Each thread owns a range of slots, reads every key in order and inserts those whose home is in its range.
// That needs no atomics, and the last row of a repeated key wins whatever the number of threads.
#include "hps/index.hpp"

#include <algorithm>
#include <array>
#include <vector>

namespace hps {
namespace {

constexpr uint64_t kBatch = 2048;
constexpr uint64_t kPrefetchDistance = 32;

// False if the slots from `at` to `end` all hold other keys.
bool insert(Slot* slots, uint64_t at, uint64_t end, const Slot& entry) {
  for (; at < end; ++at) {
    if (slots[at].row == kNoRow || slots[at].key == entry.key) {
      slots[at] = entry;
      return true;
    }
  }
  return false;
}

// Returns the entries that ran off the end of the range, in order.
std::vector<Slot> fill_range(const HostArray<Slot>& slots, uint64_t begin, uint64_t end, const int64_t* keys,
                             uint64_t count) {
  std::fill(slots.data() + begin, slots.data() + end, Slot{0, kNoRow});
  std::vector<Slot> overflow;
  std::array<uint64_t, kBatch> rows;
  std::array<uint64_t, kBatch> homes;

  for (uint64_t first = 0; first < count; first += kBatch) {
    uint64_t mine = 0;
    for (uint64_t row = first; row < std::min(count, first + kBatch); ++row) {
      // No branch: whether a key is this thread's can't be predicted.
      rows[mine] = row;
      homes[mine] = home_slot(keys[row], slots.size());
      mine += homes[mine] - begin < end - begin;
    }
    for (uint64_t i = 0; i < mine; ++i) {
      if (i + kPrefetchDistance < mine) __builtin_prefetch(&slots[homes[i + kPrefetchDistance]], 1);
      const Slot entry{keys[rows[i]], rows[i]};
      if (!insert(slots.data(), homes[i], end, entry)) overflow.push_back(entry);
    }
  }
  return overflow;
}

}  // namespace

Index::Index(const int64_t* keys, uint64_t count, unsigned threads) : slots_(capacity_for(count)) {
  const uint64_t capacity = slots_.size();
  std::vector<std::vector<Slot>> overflows(threads);
  parallel_ranges(capacity, threads, [&](unsigned part, uint64_t begin, uint64_t end) {
    overflows[part] = fill_range(slots_, begin, end, keys, count);
  });
  for (const auto& overflow : overflows) {
    for (const Slot& entry : overflow) {
      if (!insert(slots_.data(), home_slot(entry.key, capacity), capacity, entry)) {
        insert(slots_.data(), 0, capacity, entry);
      }
    }
  }
}

}  // namespace hps
