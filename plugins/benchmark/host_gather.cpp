// The index and the kernel's body behind a C interface, so that benchmarks/store.py can time them on the very
// arrays that it gives NumPy.
#include <exception>

#include "hps/index.hpp"
#include "hps/lookup.hpp"

#define HPS_EXPORT extern "C" __attribute__((visibility("default")))

namespace {

// A GPU hides memory latency behind other threads. One core has to ask ahead instead.
constexpr uint64_t kSlotsAhead = 32;
constexpr uint64_t kVectorsAhead = 12;
constexpr uint32_t kFloatsPerLine = 16;

void prefetch(const hps::TableView& table, const int64_t* keys, uint64_t count, uint64_t item) {
  if (item + kSlotsAhead >= count) return;
  const hps::Slot* home = table.index.slots + hps::home_slot(keys[item + kSlotsAhead], table.index.capacity);
  __builtin_prefetch(home);
  __builtin_prefetch(home + 1);
  const uint64_t row = hps::find_row(table.index, keys[item + kVectorsAhead]);
  if (row == hps::kNoRow) return;
  const float* vector = hps::vector_at(table, row);
  for (uint32_t at = 0; at < table.width; at += kFloatsPerLine) __builtin_prefetch(vector + at);
  __builtin_prefetch(vector + table.width - 1);
  asm volatile("");  // or the compiler drops a function that only prefetches
}

}  // namespace

HPS_EXPORT hps::Index* build_index(const int64_t* keys, uint64_t count, unsigned threads) {
  try {
    return new hps::Index(keys, count, threads);
  } catch (const std::exception&) {
    return nullptr;
  }
}

HPS_EXPORT void free_index(hps::Index* index) { delete index; }

// One thread, with a key to itself. The width is a multiple of 4, and both arrays are aligned to 16 bytes.
HPS_EXPORT void gather(const hps::Index* index, const float* vectors, uint64_t rows, uint32_t width,
                       const int64_t* keys, uint64_t count, float* output, bool ask_ahead) {
  const hps::TableView table{index->view(), vectors, nullptr, rows, width, 0, false};
  const hps::Request request{keys, hps::KeyType::kInt64, count, output};
  const hps::Geometry geometry{0, count};
  for (uint64_t thread = 0; thread < count; ++thread) {
    if (ask_ahead) prefetch(table, keys, count, thread);
    hps::lookup_thread<int64_t, hps::Piece<4>>(table, request, geometry, thread);
  }
}
