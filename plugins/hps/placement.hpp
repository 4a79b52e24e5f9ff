#pragma once

#include <cstdint>
#include <vector>

#include "hps/config.hpp"

namespace hps {

uint64_t rows_on_gpu(uint64_t rows, const TableConfig& config);

// Which of a file's rows go to the GPU. Both tiers keep the file's order, so both are written as streams.
class Placement {
 public:
  // Takes `hot_rows` from the front for as long as there is room, and then the file's first rows.
  Placement(uint64_t rows, uint64_t gpu_rows, const std::vector<uint64_t>& hot_rows);

  bool on_gpu(uint64_t row) const { return (bits_[row / 64] >> (row % 64)) & 1; }

  uint64_t gpu_rows_before(uint64_t row) const {
    const uint64_t earlier = bits_[row / 64] & ((uint64_t{1} << (row % 64)) - 1);
    return counts_[row / 64] + static_cast<uint64_t>(__builtin_popcountll(earlier));
  }

  // The row's number in a TableView, where the GPU's rows come first.
  uint64_t position(uint64_t row) const {
    return on_gpu(row) ? gpu_rows_before(row) : gpu_rows_ + row - gpu_rows_before(row);
  }

  bool moves_rows() const { return gpu_rows_before(gpu_rows_) != gpu_rows_; }

 private:
  uint64_t gpu_rows_;
  std::vector<uint64_t> bits_;    // one for each row
  std::vector<uint64_t> counts_;  // of the bits set in all earlier words
};

}  // namespace hps
