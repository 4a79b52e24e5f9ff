// The store's C interface, which migrate/tables/native_library.py calls. No exception leaves it.
#include <exception>

#include "host/instructions.hpp"
#include "host/interaction.hpp"
#include "host/pooling.hpp"
#include "hps/index.hpp"

#define HPS_EXPORT extern "C" __attribute__((visibility("default")))

namespace {

// Null after a success, and otherwise a message that lasts until the thread's next failure.
template <typename Work>
const char* failure_of(const Work& work) noexcept {
  thread_local char message[256];
  try {
    work();
    return nullptr;
  } catch (const std::exception& error) {
    std::strncpy(message, error.what(), sizeof message - 1);
    return message;
  }
}

}  // namespace

// Null beyond the last.
HPS_EXPORT const char* hps_instruction_set(unsigned number) {
  const char* name = nullptr;
  failure_of([&] {
    const auto& names = hps::host::instruction_sets();
    if (number < names.size()) name = names[number];
  });
  return name;
}

HPS_EXPORT const char* hps_index_build(const int64_t* keys, uint64_t count, unsigned threads,
                                       hps::Index** index) {
  return failure_of([&] { *index = new hps::Index(keys, count, threads); });
}

HPS_EXPORT void hps_index_free(hps::Index* index) { delete index; }

// -1 for a key that the table lacks.
HPS_EXPORT void hps_index_find(const hps::Index* index, const int64_t* keys, uint64_t count, int64_t* rows) {
  for (uint64_t at = 0; at < count; ++at) {
    const hps::Row row = hps::find_row(index->view(), keys[at]);
    rows[at] = row == hps::kNoRow ? -1 : int64_t{row};
  }
}

HPS_EXPORT const char* hps_interact(const float* dense, const float* vectors, float* output, uint64_t samples,
                                    uint32_t slots, uint32_t width, unsigned instructions) {
  return failure_of(
      [&] { hps::host::interact({dense, vectors, output, samples, slots, width}, instructions); });
}

HPS_EXPORT const char* hps_pool(const hps::Index* index, const void* vectors, uint64_t rows, uint32_t width,
                                hps::RowFormat format, float default_value, const hps::PoolRequest* request,
                                unsigned instructions, unsigned threads, uint64_t* totals,
                                int64_t padding_key, const uint8_t* real) {
  return failure_of([&] {
    const hps::TableView table{index->view(), vectors, nullptr, rows, width, default_value, false, format};
    if (!hps::host::pool({table, *request}, instructions, threads, {totals, padding_key, real})) {
      throw hps::Error("it has become shorter, or its disk has failed.");
    }
  });
}
