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

uint8_t* bytes_of(const device::Memory& memory) { return static_cast<uint8_t*>(memory.get()); }

std::vector<uint64_t> find_hot_rows(const TableFiles& files, const Index& index) {
  std::vector<uint64_t> rows;
  for (const int64_t key : files.read_hot_keys()) {
    const Row row = find_row(index.view(), key);
    if (row != kNoRow) rows.push_back(row);
  }
  return rows;
}

}  // namespace

template <typename Allocate>
auto LocalTable::with_advice(const Allocate& allocate) const {
  try {
    return allocate();
  } catch (const Error& error) {
    throw Error(error.what(), " The table ", config_.folder, " needs up to ",
                HashedKeys::buckets_for(rows_) * sizeof(Bucket), " bytes on the GPU for its index, ",
                gpu_rows_ * config_.row_bytes(), " there for vectors and ",
                (rows_ - gpu_rows_) * config_.row_bytes(), " on the host. In ps.json, ",
                config_.gpu_rows ? "gpu_rows_per_table" : "gpucacheper",
                " sets the GPU's share of the vectors.");
  }
}

LocalTable::LocalTable(const TableFiles& files, int gpu, unsigned threads,
                       std::shared_ptr<HostRows> host_rows)
    : config_(files.config()),
      gpu_(gpu),
      rows_(files.rows()),
      gpu_rows_(rows_on_gpu(rows_, config_)),
      host_rows_(gpu_rows_ < rows_ ? std::move(host_rows) : std::make_shared<HostRows>()) {
  check_row_count(rows_);
  // The allocations come first, so that a table that doesn't fit fails before minutes of reading.
  gpu_vectors_ = with_advice([&] { return device::allocate(gpu_, gpu_rows_ * config_.row_bytes()); });
  const uint64_t host_bytes = (rows_ - gpu_rows_) * config_.row_bytes();
  std::unique_ptr<const PortableMemory> unfilled;
  std::unique_lock filling(host_rows_->filling);
  if (host_rows_->memory) {
    filling.unlock();
  } else {
    unfilled = with_advice([&] { return std::make_unique<PortableMemory>(gpu_, host_bytes); });
  }
  uint8_t* const host_vectors = (unfilled ? unfilled : host_rows_->memory)->data();
  view_ = {{},
           gpu_vectors_.get(),
           host_bytes ? device::address_on(gpu_, host_vectors) : nullptr,
           gpu_rows_,
           config_.width,
           config_.default_value,
           config_.keys_are_32_bit,
           config_.format};
  std::optional<Placement> placement;
  try {
    placement = load_index(files, threads);
    parallel_ranges(rows_, threads, [&](unsigned, uint64_t begin, uint64_t end) {
      device::select(gpu_);
      load_vectors(files, *placement, unfilled ? host_vectors : nullptr, begin, end);
    });
  } catch (const Error&) {
    files.check_unchanged();  // the better explanation, if it applies
    throw;
  }
  files.check_unchanged();
  if (!unfilled) return;
  host_rows_->placement = std::move(placement);
  host_rows_->memory = std::move(unfilled);
}

Placement LocalTable::load_index(const TableFiles& files, unsigned threads) {
  Index index(files.read_keys().data(), rows_, threads);
  const std::optional<Placement>& settled = host_rows_->placement;
  const Placement placement = settled ? *settled : Placement(rows_, gpu_rows_, find_hot_rows(files, index));
  if (placement.moves_rows()) index.renumber([&](uint64_t row) { return placement.position(row); }, threads);
  index_ = with_advice([&] { return device::allocate(gpu_, index.bytes()); });
  device::upload(gpu_, index_.get(), index.view().entries, index.bytes());
  view_.index = index.view();
  view_.index.entries = index_.get();
  return placement;
}

// `host_vectors` is null where another GPU has filled them.
void LocalTable::load_vectors(const TableFiles& files, const Placement& placement, uint8_t* host_vectors,
                              uint64_t begin, uint64_t end) {
  const uint64_t row_bytes = files.row_bytes();
  const uint64_t chunk_rows = std::clamp<uint64_t>(kChunkBytes / row_bytes, 1, end - begin);
  const HostArray<uint8_t> chunk(chunk_rows * row_bytes);
  uint64_t next_on_gpu = placement.gpu_rows_before(begin);
  uint64_t next_on_host = begin - next_on_gpu;

  for (uint64_t first = begin; first < end; first += chunk_rows) {
    const uint64_t count = std::min(chunk_rows, end - first);
    files.read_vectors(chunk.data(), first, count);
    // The host's rows leave the chunk and the GPU's close ranks, to go up in one copy.
    uint64_t kept = 0;
    for (uint64_t at = 0; at < count; ++at) {
      if (placement.on_gpu(first + at)) {
        if (kept != at) std::memcpy(&chunk[kept * row_bytes], &chunk[at * row_bytes], row_bytes);
        ++kept;
      } else if (host_vectors) {
        std::memcpy(host_vectors + next_on_host++ * row_bytes, &chunk[at * row_bytes], row_bytes);
      }
    }
    device::upload(gpu_, bytes_of(gpu_vectors_) + next_on_gpu * row_bytes, chunk.data(), kept * row_bytes);
    next_on_gpu += kept;
  }
}

std::string LocalTable::describe() const {
  return text(rows_, " rows of ", config_.describe_row(), ", ", gpu_rows_, " on GPU ", gpu_, " and ",
              rows_ - gpu_rows_, " in pinned host memory, from ", config_.folder);
}

}  // namespace hps
