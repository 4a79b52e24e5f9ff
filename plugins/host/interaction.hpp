// DLRM's interaction. As ONNX it copies every vector, multiplies each pair twice and then picks values one by
// one, which costs more than the lookups do.
#pragma once

#include <cstdint>

namespace hps::host {

struct Interaction {
  const float* dense;    // [samples, width]
  const float* vectors;  // [samples, slots, width]
  float* output;  // for each sample: its dense vector, each vector's products with those before it, and 0
  uint64_t samples;
  uint32_t slots;
  uint32_t width;
};

// `instructions` is a place in instruction_sets().
void interact(const Interaction& job, unsigned instructions);

}  // namespace hps::host
