#pragma once

#include <optional>
#include <vector>

#include "hps/pooling.hpp"

namespace hps {

// What an HPS_POOLED node computes. migrate/graph/pooled_nodes.py writes it as a list of integers: the number
// of outputs and each one's fields, then the number of parts and each one's. An absent input is -1, and a
// part's bags follow their number.
struct PoolingPlan {
  // [samples, places, width]
  struct Output {
    uint32_t places;
    uint32_t width;
  };

  // What one table adds to an output. It names the node's inputs and outputs by their places.
  struct Part {
    uint32_t table_id;
    uint32_t output;
    uint32_t keys;
    std::optional<uint32_t> weights;
    std::optional<uint32_t> divisors;
    bool mean;
    std::vector<Bag> bags;  // largest first
  };

  // Throws unless each place of each output is filled once, and each input is either keys or floats.
  static PoolingPlan parse(const std::vector<int32_t>& numbers);

  std::vector<Output> outputs;
  std::vector<Part> parts;
  std::vector<bool> holds_keys;  // for each input
};

}  // namespace hps
