#pragma once

#include "hps/host_array.hpp"
#include "hps/lookup.hpp"
#include "hps/parallel.hpp"

namespace hps {

// Maps each key to its place in `keys`, in host memory. A repeated key keeps its last row, as in HPS.
class Index {
 public:
  Index(const int64_t* keys, uint64_t count, unsigned threads);

  static uint64_t capacity_for(uint64_t keys) { return 2 * keys + 1; }

  IndexView view() const { return {slots_.data(), slots_.size()}; }

  template <typename NewRow>
  void renumber(const NewRow& new_row, unsigned threads) {
    parallel_ranges(slots_.size(), threads, [&](unsigned, uint64_t begin, uint64_t end) {
      for (uint64_t at = begin; at < end; ++at) {
        if (slots_[at].row != kNoRow) slots_[at].row = new_row(slots_[at].row);
      }
    });
  }

 private:
  HostArray<Slot> slots_;
};

}  // namespace hps
