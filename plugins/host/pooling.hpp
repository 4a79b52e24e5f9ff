// hps/pooling.hpp's job on the host's cores, over the same index and rows.
#pragma once

#include <vector>

#include "hps/pooling.hpp"

namespace hps::host {

// The names of those that this processor has, best first.
std::vector<const char*> instruction_sets();

// All of the table's rows are `gpu_vectors`, and may be a mapped file. Returns false if they couldn't be
// read. `instructions` is a place in instruction_sets().
bool pool(const PoolJob& job, unsigned instructions, unsigned threads);

}  // namespace hps::host
