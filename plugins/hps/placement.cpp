#include "hps/placement.hpp"

#include <algorithm>
#include <cmath>

namespace hps {

uint64_t rows_on_gpu(uint64_t rows, const TableConfig& config) {
  constexpr uint64_t kMostOnDemand = 4096;
  const auto by_share = static_cast<uint64_t>(std::llround(config.gpu_share * static_cast<double>(rows)));
  return std::min({rows, config.gpu_rows.value_or(by_share), config.on_demand ? kMostOnDemand : rows});
}

Placement::Placement(uint64_t rows, uint64_t gpu_rows, const std::vector<uint64_t>& hot_rows)
    : gpu_rows_(gpu_rows), bits_(rows / 64 + 1), counts_(bits_.size()) {
  uint64_t room = gpu_rows;
  const auto take = [&](uint64_t row) {
    if (room == 0 || on_gpu(row)) return;
    bits_[row / 64] |= uint64_t{1} << (row % 64);
    --room;
  };
  for (const uint64_t row : hot_rows) take(row);
  for (uint64_t row = 0; room > 0; ++row) take(row);

  for (size_t word = 1; word < bits_.size(); ++word) {
    counts_[word] = counts_[word - 1] + static_cast<uint64_t>(__builtin_popcountll(bits_[word - 1]));
  }
}

}  // namespace hps
