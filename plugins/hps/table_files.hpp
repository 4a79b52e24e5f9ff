#pragma once

#include <optional>
#include <string>

#include "hps/config.hpp"
#include "hps/file.hpp"
#include "hps/host_array.hpp"

namespace hps {

HostArray<int64_t> read_hot_key_file(const File& file, bool keys_are_32_bit);

// A table's files, open and checked against each other and against ps.json.
class TableFiles {
 public:
  explicit TableFiles(TableConfig config);

  const TableConfig& config() const { return config_; }
  uint64_t rows() const { return keys_.bytes() / sizeof(int64_t); }
  uint64_t row_bytes() const { return config_.row_bytes(); }

  // Equal only if loading would give the same table.
  std::string identity() const;

  // Keys come in the form that the kernel looks for.
  HostArray<int64_t> read_keys() const { return read_keys(0, rows()); }
  HostArray<int64_t> read_keys(uint64_t first_row, uint64_t count) const;
  HostArray<int64_t> read_hot_keys() const;
  void read_vectors(void* target, uint64_t first_row, uint64_t count) const;

  void check_unchanged() const;

 private:
  TableConfig config_;
  File keys_;
  File vectors_;
  std::optional<File> hot_keys_;
};

}  // namespace hps
