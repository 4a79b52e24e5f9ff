// hps/pooling.hpp's job on the host's cores, over the same index and rows.
#pragma once

#include "hps/pooling.hpp"

namespace hps::host {

// As TableTally in migrate/tables/tally.py. A key of weight 0 is padding too.
struct TableTally {
  uint64_t* totals = nullptr;     // the keys and the unknown keys, which are added to. Null to count nothing
  int64_t padding_key = 0;        // unless the table stores it
  const uint8_t* real = nullptr;  // [samples, columns], 0 for padding; or null
};

// The table's rows are all in `gpu_vectors`, which may be a mapped file, and its keys are 64-bit. Returns
// false if the rows couldn't be read. `instructions` is a place in instruction_sets().
bool pool(const PoolJob& job, unsigned instructions, unsigned threads, const TableTally& counter = {});

}  // namespace hps::host
