#include "host/interaction.hpp"

#include <algorithm>

#include "host/instructions.hpp"
#include "hps/host_array.hpp"

namespace hps::host {
namespace {

constexpr uint64_t kColumns = 4;

// The products of kRows vectors with kColumns others, which stay in registers until they are whole.
template <typename Set, uint64_t kRows>
HPS_INLINE void multiply_block(const float* rows, const float* columns, uint64_t stride, float* dots,
                               uint64_t side) {
  using Floats = typename Set::Floats;
  Floats sums[kRows][kColumns];
  HPS_UNROLL
  for (auto& row : sums) {
    HPS_UNROLL
    for (Floats& sum : row) sum = Floats{};
  }
  for (uint64_t first = 0; first < stride; first += sizeof(Floats) / sizeof(float)) {
    HPS_UNROLL
    for (uint64_t row = 0; row < kRows; ++row) {
      HPS_UNROLL
      for (uint64_t column = 0; column < kColumns; ++column) {
        Floats a, b;
        std::memcpy(&a, rows + row * stride + first, sizeof a);
        std::memcpy(&b, columns + column * stride + first, sizeof b);
        Set::add_product(sums[row][column], a, b);
      }
    }
  }
  HPS_UNROLL
  for (uint64_t row = 0; row < kRows; ++row) Set::totals(dots + row * side, sums[row]);
}

uint64_t rounded_up(uint64_t count, uint64_t step) { return (count + step - 1) / step * step; }

struct Interact {
  template <typename Set>
  static HPS_INLINE void run(const Interaction& job) {
    constexpr uint64_t kLanes = sizeof(typename Set::Floats) / sizeof(float), kRows = kLanes == 16 ? 4 : 2;
    const uint64_t slots = job.slots, width = job.width;
    // A sample's vectors are copied here, aligned and padded with zeros to whole blocks.
    const uint64_t stride = rounded_up(width, kLanes), side = rounded_up(slots + 1, kColumns);
    const HostArray<float> features(side * stride), dots(side * side);
    std::fill(features.begin(), features.end(), 0.0f);

    float* target = job.output;
    for (uint64_t sample = 0; sample < job.samples; ++sample) {
      const float* vectors = job.vectors + sample * slots * width;
      std::copy_n(job.dense + sample * width, width, features.data());
      for (uint64_t slot = 0; slot < slots; ++slot)
        std::copy_n(vectors + slot * width, width, &features[(slot + 1) * stride]);
      for (uint64_t row = 0; row <= slots; row += kRows) {
        for (uint64_t column = 0; column < row + kRows - 1; column += kColumns) {
          multiply_block<Set, kRows>(&features[row * stride], &features[column * stride], stride,
                                     &dots[row * side + column], side);
        }
      }
      target = std::copy_n(features.data(), width, target);
      for (uint64_t row = 1; row <= slots; ++row) target = std::copy_n(&dots[row * side], row, target);
      *target++ = 0;
    }
  }
};

}  // namespace

void interact(const Interaction& job, unsigned instructions) { run_with<Interact>(instructions, job); }

}  // namespace hps::host
