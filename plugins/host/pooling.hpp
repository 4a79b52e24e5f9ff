// hps/pooling.hpp's job on the host's cores, over the same index and rows.
#pragma once

#include "hps/pooling.hpp"

namespace hps::host {

// The table's rows are all in `gpu_vectors`, which may be a mapped file, and its keys are 64-bit. Returns
// false if the rows couldn't be read. `instructions` is a place in instruction_sets().
bool pool(const PoolJob& job, unsigned instructions, unsigned threads);

}  // namespace hps::host
