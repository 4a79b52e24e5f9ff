#include "hps/local_table.hpp"

#include <algorithm>
#include <cstring>
#include <vector>

#include "hps/error.hpp"
#include "hps/index.hpp"
#include "hps/parallel.hpp"

namespace hps {
namespace {

constexpr uint64_t kChunkBytes = 4 << 20;

float* floats(const device::Memory& memory) { return static_cast<float*>(memory.get()); }

std::vector<uint64_t> find_hot_rows(const TableFiles& files, const Index& index) {
  std::vector<uint64_t> rows;
  for (const int64_t key : files.read_hot_keys()) {
    const uint64_t row = find_row(index.view(), key);
    if (row != kNoRow) rows.push_back(row);
  }
  return rows;
}

}  // namespace

LocalTable::LocalTable(const TableFiles& files, int gpu, unsigned threads)
    : folder_(files.config().folder),
      gpu_(gpu),
      rows_(files.rows()),
      gpu_rows_(rows_on_gpu(rows_, files.config().gpu_share)) {
  allocate(files);
  try {
    const Placement placement = load_index(files, threads);
    parallel_ranges(rows_, threads, [&](unsigned, uint64_t begin, uint64_t end) {
      device::select(gpu_);
      load_vectors(files, placement, begin, end);
    });
  } catch (const Error&) {
    files.check_unchanged();  // the better explanation, if it applies
    throw;
  }
  files.check_unchanged();
}

// Comes first, so that a table that doesn't fit fails before minutes of reading.
void LocalTable::allocate(const TableFiles& files) {
  const TableConfig& config = files.config();
  const uint64_t capacity = Index::capacity_for(rows_);
  const uint64_t index_bytes = capacity * sizeof(Slot);
  const uint64_t gpu_bytes = gpu_rows_ * files.row_bytes();
  const uint64_t host_bytes = (rows_ - gpu_rows_) * files.row_bytes();
  try {
    slots_ = device::allocate(gpu_, index_bytes);
    gpu_vectors_ = device::allocate(gpu_, gpu_bytes);
    host_vectors_ = device::allocate_pinned(gpu_, host_bytes);
  } catch (const Error& error) {
    throw Error(error.what(), " The table ", config.folder, " needs ", index_bytes,
                " bytes on the GPU for its index, ", gpu_bytes, " there for vectors and ", host_bytes,
                " on the host. gpucacheper in ps.json sets the GPU's share of the vectors.");
  }
  view_ = {{static_cast<const Slot*>(slots_.get()), capacity},
           floats(gpu_vectors_),
           floats(host_vectors_),
           gpu_rows_,
           config.width,
           config.default_value,
           config.keys_are_32_bit};
}

Placement LocalTable::load_index(const TableFiles& files, unsigned threads) {
  Index index(files.read_keys().data(), rows_, threads);
  Placement placement(rows_, gpu_rows_, find_hot_rows(files, index));
  if (placement.moves_rows()) index.renumber([&](uint64_t row) { return placement.position(row); }, threads);
  device::upload(gpu_, slots_.get(), index.view().slots, index.view().capacity * sizeof(Slot));
  return placement;
}

void LocalTable::load_vectors(const TableFiles& files, const Placement& placement, uint64_t begin,
                              uint64_t end) {
  const uint64_t width = view_.width;
  const uint64_t row_bytes = files.row_bytes();
  const uint64_t chunk_rows = std::clamp<uint64_t>(kChunkBytes / row_bytes, 1, end - begin);
  const HostArray<float> chunk(chunk_rows * width);
  uint64_t next_on_gpu = placement.gpu_rows_before(begin);
  uint64_t next_on_host = begin - next_on_gpu;

  for (uint64_t first = begin; first < end; first += chunk_rows) {
    const uint64_t count = std::min(chunk_rows, end - first);
    files.read_vectors(chunk.data(), first, count);
    // The host's rows leave the chunk and the GPU's close ranks, to go up in one copy.
    uint64_t kept = 0;
    for (uint64_t at = 0; at < count; ++at) {
      if (placement.on_gpu(first + at)) {
        if (kept != at) std::memcpy(&chunk[kept * width], &chunk[at * width], row_bytes);
        ++kept;
      } else {
        std::memcpy(floats(host_vectors_) + next_on_host++ * width, &chunk[at * width], row_bytes);
      }
    }
    device::upload(gpu_, floats(gpu_vectors_) + next_on_gpu * width, chunk.data(), kept * row_bytes);
    next_on_gpu += kept;
  }
}

std::string LocalTable::describe() const {
  return text(rows_, " rows of ", view_.width, " floats, ", gpu_rows_, " on GPU ", gpu_, " and ",
              rows_ - gpu_rows_, " in pinned host memory, from ", folder_);
}

}  // namespace hps
