#pragma once

#include "hps/row_source.hpp"
#include "hps/table_files.hpp"

namespace hps {

// Stands in for Redis while an engine is checked. Each fetch reads through the key file, which is slow but
// needs no memory, however large the table.
class ScannedRows final : public RowSource {
 public:
  explicit ScannedRows(const TableConfig& config) : files_(config) {}

  uint64_t rows() const override { return files_.rows(); }
  std::vector<bool> fetch(const std::vector<int64_t>& keys, uint8_t* vectors) const override;
  std::string identity() const override { return files_.identity(); }
  std::string describe() const override;

 private:
  TableFiles files_;
};

}  // namespace hps
