#pragma once

#include <memory>
#include <vector>

#include "hps/pooling_plan.hpp"
#include "hps/table.hpp"

namespace hps {

// An input of an HPS_POOLED node, in GPU memory.
struct Matrix {
  const void* values;
  KeyType key_type;  // if they are keys
  uint64_t rows;
  uint64_t columns;
};

// A plan, ready to run on the calling thread's GPU.
class PooledLookups {
 public:
  // Each part has a table, whose width is that of the part's output.
  PooledLookups(PoolingPlan plan, std::vector<std::shared_ptr<const Table>> tables);

  // As Table::lookup. An output has as many samples as its parts' keys have rows.
  void run(const std::vector<Matrix>& inputs, float* const* outputs, device::Stream stream) const;

 private:
  PoolRequest request_for(size_t number, const std::vector<Matrix>& inputs, float* const* outputs) const;

  const PoolingPlan plan_;
  const std::vector<std::shared_ptr<const Table>> tables_;
  const int gpu_;
  std::vector<device::Memory> bags_;  // of each part
};

}  // namespace hps
