#pragma once

#include <memory>

#include "hps/config.hpp"
#include "hps/row_source.hpp"

namespace hps::redis {

// The table in the cluster that `config.redis` names. Throws unless it is whole, as does every fetch.
std::unique_ptr<const RowSource> open_rows(const TableConfig& config);

}  // namespace hps::redis
