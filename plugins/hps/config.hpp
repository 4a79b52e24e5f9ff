#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "hps/file.hpp"

namespace hps {

struct TableStamps {
  Stamp key;
  Stamp emb_vector;
};

// What ps.json says about one table, with its paths resolved.
struct TableConfig {
  std::filesystem::path folder;
  uint32_t width = 0;
  float default_value = 0;
  bool keys_are_32_bit = false;
  double gpu_share = 1;
  std::optional<std::filesystem::path> hot_keys;
  std::optional<TableStamps> stamps;
};

// HPS_PS_CONFIG if it is set, otherwise the path that the engine holds.
std::filesystem::path ps_config_path(const std::string& in_engine);

// Looks at no other model's entry, and at no other table's files.
TableConfig read_table_config(const std::filesystem::path& ps_config, const std::string& model,
                              size_t table_id);

}  // namespace hps
