#pragma once

#include <memory>

#include "hps/config.hpp"
#include "hps/table.hpp"

namespace hps {

// The table on the calling thread's GPU. Callers share one copy for as long as its files and settings stay
// the same, and the last to let go frees it. The part in host memory is shared among GPUs too. Thread-safe;
// different tables load side by side.
std::shared_ptr<const Table> acquire_table(const TableConfig& config);

}  // namespace hps
