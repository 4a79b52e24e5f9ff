#pragma once

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "hps/config.hpp"
#include "hps/error.hpp"

namespace hps::test {

namespace fs = std::filesystem;
using Keys = std::vector<int64_t>;
using Vectors = std::vector<float>;

class TemporaryFolder {
 public:
  TemporaryFolder() {
    std::string pattern = fs::temp_directory_path() / "hps-test-XXXXXX";
    if (!mkdtemp(pattern.data())) throw Error("Could not create ", pattern);
    path_ = pattern;
  }
  ~TemporaryFolder() { fs::remove_all(path_); }
  TemporaryFolder(const TemporaryFolder&) = delete;

  fs::path operator/(const fs::path& name) const { return path_ / name; }

 private:
  fs::path path_;
};

template <typename Items>
fs::path write_file(const fs::path& path, const Items& items) {
  fs::create_directories(path.parent_path());
  std::ofstream file(path, std::ios::binary);
  file.write(reinterpret_cast<const char*>(items.data()), static_cast<long>(items.size() * sizeof items[0]));
  if (!file.flush()) throw Error("Could not write ", path);
  return path;
}

inline Keys random_keys(size_t count, uint64_t seed) {
  std::mt19937_64 random(seed);
  Keys keys(count);
  for (int64_t& key : keys) key = static_cast<int64_t>(random());
  return keys;
}

// A table on disk whose floats count up from `first`, and the answers that it should give.
class Sample {
 public:
  Sample(const fs::path& folder, const Keys& keys, uint32_t width, float first = 1)
      : vectors_(keys.size() * width) {
    for (size_t at = 0; at < vectors_.size(); ++at) vectors_[at] = first + static_cast<float>(at);
    for (size_t row = 0; row < keys.size(); ++row) rows_[keys[row]] = row;
    write_file(folder / "key", keys);
    write_file(folder / "emb_vector", vectors_);
    config.folder = folder;
    config.width = width;
  }

  Vectors expected(const Keys& keys) const {
    Vectors answer;
    for (const int64_t key : keys) {
      const auto found = rows_.find(key);
      if (found == rows_.end()) {
        answer.insert(answer.end(), config.width, config.default_value);
      } else {
        const float* vector = &vectors_[found->second * config.width];
        answer.insert(answer.end(), vector, vector + config.width);
      }
    }
    return answer;
  }

  TableConfig config;

 private:
  Vectors vectors_;
  std::map<int64_t, size_t> rows_;
};

inline std::string replaced(std::string whole, const std::string& part, const std::string& replacement) {
  const size_t at = whole.find(part);
  if (at == std::string::npos) throw std::logic_error("No " + part + " in " + whole);
  return whole.replace(at, part.size(), replacement);
}

}  // namespace hps::test

#define CHECK_REFUSED(expression, words) \
  CHECK_THROWS_WITH_AS(expression, doctest::Contains(words), hps::Error)
