// A pooled lookup over one table, and its right answers, for the tests on the host and on a GPU.
#pragma once

#include "hps/pooling_plan.hpp"
#include "tests/fixtures.hpp"

namespace hps::test {

struct PoolingCase {
  // Keys are drawn from `candidates`. With `scaled` it has weights, padding, a mean and divisors.
  PoolingCase(const Keys& candidates, const std::vector<int32_t>& bag_sizes, uint64_t rows, bool is_scaled)
      : sizes(bag_sizes), samples(rows), scaled(is_scaled) {
    std::mt19937_64 random(rows);
    for (const int32_t size : sizes) columns += static_cast<uint64_t>(size);
    for (uint64_t at = 0; at < samples * columns; ++at) {
      keys.push_back(candidates[random() % candidates.size()]);
      weights.push_back(static_cast<float>(random() % 5) * 0.3f);
    }
    for (uint64_t at = 0; at < samples * sizes.size(); ++at)
      divisors.push_back(static_cast<float>(1 + at % 7));
  }

  // Its inputs are the keys, then with `scaled` the weights and the divisors.
  std::vector<int32_t> plan(uint32_t width) const {
    const auto bags = static_cast<int32_t>(sizes.size());
    std::vector<int32_t> numbers{1, bags, static_cast<int32_t>(width), 1, 0, 0, 0};
    numbers.insert(numbers.end(), {scaled ? 1 : -1, scaled ? 2 : -1, scaled, bags});
    int32_t first = 0, place = 0;
    for (const int32_t size : sizes) {
      numbers.insert(numbers.end(), {first, size, place, place});
      first += size;
      ++place;
    }
    return numbers;
  }

  Vectors expected(const Sample& sample) const {
    const uint32_t width = sample.config.width;
    const Vectors vectors = sample.expected(keys);
    Vectors answer;
    for (uint64_t bag = 0, first = 0; bag < samples * sizes.size(); ++bag) {
      const auto size = static_cast<uint64_t>(sizes[bag % sizes.size()]);
      for (uint32_t value = 0; value < width; ++value) {
        float sum = 0;
        for (uint64_t at = first; at < first + size; ++at) {
          const volatile float rounded = vectors[at * width + value] * (scaled ? weights[at] : 1);
          sum += rounded;
        }
        answer.push_back(scaled ? sum / static_cast<float>(size) / divisors[bag] : sum);
      }
      first += size;
    }
    return answer;
  }

  std::vector<int32_t> sizes;
  uint64_t samples;
  bool scaled;
  uint64_t columns = 0;
  Keys keys;
  Vectors weights;
  Vectors divisors;
};

}  // namespace hps::test
