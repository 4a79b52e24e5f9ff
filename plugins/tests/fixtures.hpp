#pragma once

#include <algorithm>
#include <cmath>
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

// A table on disk, and the answers that it should give. Its float32 values count up from `first`.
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

  Sample(const fs::path& folder, const Keys& keys, uint32_t width, RowFormat format)
      : Sample(folder, keys, width) {
    config.format = format;
    if (format == RowFormat::kFloat16) write_file(folder / "emb_vector.fp16", random_halves());
    if (format == RowFormat::kInt8) write_file(folder / "emb_vector.int8", random_bytes());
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
  std::vector<uint16_t> random_halves() {
    std::mt19937 random(1);
    std::vector<uint16_t> halves;
    for (float& value : vectors_) {
      const auto bits = static_cast<int>(random() % 0x7c00);  // any that is finite
      const bool negative = random() % 2;
      const int exponent = bits / 1024, fraction = bits % 1024;
      value =
          std::ldexp(static_cast<float>(exponent ? 1024 + fraction : fraction), std::max(exponent, 1) - 25);
      if (negative) value = -value;
      halves.push_back(static_cast<uint16_t>(negative ? bits + 0x8000 : bits));
    }
    return halves;
  }

  std::vector<uint8_t> random_bytes() {
    std::mt19937 random(1);
    std::uniform_real_distribution<float> uniform(-1, 1);
    std::vector<uint8_t> bytes;
    for (size_t first = 0; first < vectors_.size(); first += config.width) {
      const float scaling[] = {uniform(random), uniform(random)};
      for (size_t at = first; at < first + config.width; ++at) {
        bytes.push_back(static_cast<uint8_t>(random()));
        const volatile float rounded = scaling[0] * static_cast<float>(bytes.back());
        vectors_[at] = rounded + scaling[1];
      }
      const auto* raw = reinterpret_cast<const uint8_t*>(scaling);
      bytes.insert(bytes.end(), raw, raw + sizeof scaling);
    }
    return bytes;
  }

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
