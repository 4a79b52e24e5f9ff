// Looks up a file of int64 keys through ps.json and the store, and writes the vectors to standard output.
#include <cstdio>
#include <iostream>
#include <vector>

#include "hps/config.hpp"
#include "hps/file.hpp"
#include "hps/store.hpp"

int main(int count, char** arguments) try {
  if (count != 5 && count != 6) {
    std::cerr << "usage: host_lookup PS_JSON MODEL TABLE_ID KEY_FILE [TABLE_IDENTITY]\n";
    return 2;
  }
  const auto wanted = hps::TableIdentity::parse(count == 6 ? arguments[5] : "");
  const auto config = hps::read_table_config(arguments[1], arguments[2], std::stoul(arguments[3]), wanted);
  const hps::File key_file(arguments[4]);
  std::vector<int64_t> keys(key_file.bytes() / sizeof(int64_t));
  key_file.read(keys.data(), 0, keys.size() * sizeof(int64_t));

  std::vector<float> vectors(keys.size() * config.width);
  const auto table = hps::acquire_table(config);
  std::cerr << table->describe() << '\n';
  table->lookup({keys.data(), hps::KeyType::kInt64, keys.size(), vectors.data()}, nullptr);
  return std::fwrite(vectors.data(), sizeof(float), vectors.size(), stdout) == vectors.size() ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
