#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "hps/file.hpp"
#include "hps/identity.hpp"
#include "hps/row_format.hpp"

namespace hps {

struct TableStamps {
  Stamp key;
  Stamp emb_vector;
};

struct Address {
  std::string host;
  int port = 0;

  bool operator==(const Address& other) const { return host == other.host && port == other.port; }
  std::string name() const {
    return (host.find(':') == host.npos ? host : '[' + host + ']') + ':' + std::to_string(port);
  }
};

// Any of these may be empty.
struct TlsConfig {
  std::filesystem::path authority;
  std::filesystem::path certificate;
  std::filesystem::path key;
  std::string server_name;
};

struct RedisConfig {
  std::vector<Address> seeds;
  std::string user;
  std::string password;
  std::optional<TlsConfig> tls;
  int64_t timeout_ms = 5000;
  uint32_t partitions = 16;
  std::string tag;       // the table's name in the cluster
  std::string table_id;  // stands for its content
};

// What ps.json says about one table, with its paths resolved.
struct TableConfig {
  std::filesystem::path folder;  // empty if the rows come from Redis
  uint32_t width = 0;
  RowFormat format = RowFormat::kFloat32;
  float default_value = 0;
  bool keys_are_32_bit = false;
  double gpu_share = 1;
  std::optional<uint64_t> gpu_rows;  // in place of the share
  std::optional<std::filesystem::path> hot_keys;
  bool on_demand = false;  // whether rows are read only as requests ask for them
  std::optional<TableStamps> stamps;
  std::string fingerprint;           // that the files must have, if one is known
  std::optional<RedisConfig> redis;  // with a folder too, the files stand in for the cluster

  uint64_t row_bytes() const { return hps::row_bytes(format, width); }

  // As in "8 floats".
  std::string describe_row() const {
    return std::to_string(width) +
           (format == RowFormat::kFloat32 ? " floats" : std::string(" values in ") + name_of(format));
  }
};

// HPS_PS_CONFIG if it is set, otherwise the path that the engine holds.
std::filesystem::path ps_config_path(const std::string& in_engine);

// Looks at no other model's entry, and at no other table's files. `wanted` is the engine's own table.
TableConfig read_table_config(const std::filesystem::path& ps_config, const std::string& model,
                              size_t table_id, const TableIdentity& wanted = {});

}  // namespace hps
