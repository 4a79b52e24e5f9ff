// Each request gets an index of its own keys, which points at the GPU's rows or at freshly fetched ones in
// pinned memory. The kernel that serves a LocalTable then serves this too.
#include "hps/cached_table.hpp"

#include <algorithm>
#include <cstring>
#include <unordered_set>

#include "hps/error.hpp"
#include "hps/index.hpp"
#include "hps/placement.hpp"
#include "hps/table_files.hpp"

namespace hps {
namespace {

// The key's slot, or the empty one where it belongs.
Slot& slot_for(Slot* slots, uint64_t capacity, int64_t key) {
  uint64_t at = home_slot(key, capacity);
  while (slots[at].row != kNoRow && slots[at].key != key) at = at + 1 == capacity ? 0 : at + 1;
  return slots[at];
}

device::Memory allocate_share(int gpu, uint64_t bytes) {
  try {
    return device::allocate(gpu, bytes);
  } catch (const Error& error) {
    throw Error(error.what(), " The GPU's share of the table needs ", bytes,
                " bytes. Lower gpucacheper in ps.json; Redis answers for the rest.");
  }
}

}  // namespace

void* CachedTable::PinnedBuffer::reserve(int gpu, size_t bytes) {
  if (bytes > bytes_) {
    // Pinning stalls the whole GPU, so it should seldom happen.
    const size_t larger = std::max(bytes, 2 * bytes_);
    memory_ = device::allocate_pinned(gpu, larger);
    bytes_ = larger;
  }
  return memory_.get();
}

CachedTable::CachedTable(const TableConfig& config, std::unique_ptr<const RowSource> source, int gpu)
    : config_(config),
      source_(std::move(source)),
      gpu_(gpu),
      room_(rows_on_gpu(source_->rows(), config.gpu_share)),
      gpu_vectors_(allocate_share(gpu, room_ * row_bytes())),
      kept_slots_(Index::capacity_for(room_)) {
  std::fill(kept_slots_.begin(), kept_slots_.end(), Slot{0, kNoRow});
  if (config_.hot_keys) keep_hot_keys(*config_.hot_keys);
}

void CachedTable::lookup(const Request& request, device::Stream stream) const {
  if (request.count == 0) return;
  if (device::is_capturing(stream)) {
    throw Error("A CUDA graph can't capture a lookup in Redis. Turn CUDA graphs off for this model.");
  }
  const auto space = workspaces_.borrow();
  const size_t key_bytes = request.count * (request.key_type == KeyType::kInt32 ? 4 : 8);
  void* keys = space->keys.reserve(gpu_, key_bytes);
  device::download(keys, request.keys, key_bytes, stream);

  const uint64_t capacity = Index::capacity_for(request.count);
  auto* slots = static_cast<Slot*>(space->slots.reserve(gpu_, capacity * sizeof(Slot)));
  const auto lacking = index_request({keys, request.key_type, request.count, nullptr}, slots, capacity);
  auto* vectors = static_cast<float*>(space->vectors.reserve(gpu_, lacking.size() * row_bytes()));
  const std::vector<bool> found = fetch(lacking, vectors);

  const TableView view{{slots, capacity},
                       static_cast<const float*>(gpu_vectors_.get()),
                       vectors,
                       room_,
                       config_.width,
                       config_.default_value,
                       config_.keys_are_32_bit};
  device::launch_lookup(gpu_, view, request, stream);
  device::synchronize(stream);
  keep(lacking, found, vectors);
}

// Returns the keys that the GPU lacks, which get the rows from room_ on.
std::vector<int64_t> CachedTable::index_request(const Request& on_host, Slot* slots,
                                                uint64_t capacity) const {
  std::fill(slots, slots + capacity, Slot{0, kNoRow});
  std::vector<int64_t> lacking;
  const std::shared_lock lock(indexing_);
  for (uint64_t at = 0; at < on_host.count; ++at) {
    int64_t key = on_host.key_type == KeyType::kInt32 ? static_cast<const int32_t*>(on_host.keys)[at]
                                                      : static_cast<const int64_t*>(on_host.keys)[at];
    if (config_.keys_are_32_bit) key = as_unsigned_32(key);
    Slot& slot = slot_for(slots, capacity, key);
    if (slot.row != kNoRow) continue;
    slot = {key, find_row(kept_index(), key)};
    if (slot.row != kNoRow) continue;
    slot.row = room_ + lacking.size();
    lacking.push_back(key);
  }
  return lacking;
}

std::vector<bool> CachedTable::fetch(const std::vector<int64_t>& keys, float* vectors) const {
  if (keys.empty()) return {};
  std::vector<bool> found = source_->fetch(keys, vectors);
  for (size_t at = 0; at < keys.size(); ++at) {
    if (!found[at]) std::fill_n(vectors + at * config_.width, config_.width, config_.default_value);
  }
  return found;
}

// Overwrites `vectors`. Rather than wait for another thread, it leaves the rows for a later request.
void CachedTable::keep(const std::vector<int64_t>& keys, const std::vector<bool>& found,
                       float* vectors) const {
  const std::unique_lock turn(keeping_, std::try_to_lock);
  if (!turn) return;
  std::vector<int64_t> added;
  for (size_t at = 0; at < keys.size() && kept_rows_ + added.size() < room_; ++at) {
    if (!found[at] || find_row(kept_index(), keys[at]) != kNoRow) continue;
    std::memmove(vectors + added.size() * config_.width, vectors + at * config_.width, row_bytes());
    added.push_back(keys[at]);
  }
  if (added.empty()) return;
  device::upload(gpu_, static_cast<float*>(gpu_vectors_.get()) + kept_rows_ * config_.width, vectors,
                 added.size() * row_bytes());
  const std::unique_lock lock(indexing_);
  for (const int64_t key : added) slot_for(kept_slots_.data(), kept_slots_.size(), key) = {key, kept_rows_++};
}

void CachedTable::keep_hot_keys(const std::filesystem::path& path) const {
  constexpr size_t kChunkKeys = 1 << 15;
  const HostArray<int64_t> hot = read_hot_key_file(File(path), config_.keys_are_32_bit);
  for (size_t first = 0; first < hot.size() && kept_rows_ < room_; first += kChunkKeys) {
    std::vector<int64_t> keys;
    std::unordered_set<int64_t> seen;
    for (size_t at = first; at < std::min(hot.size(), first + kChunkKeys); ++at) {
      if (seen.insert(hot[at]).second) keys.push_back(hot[at]);
    }
    const HostArray<float> vectors(keys.size() * config_.width);
    keep(keys, fetch(keys, vectors.data()), vectors.data());
  }
}

std::string CachedTable::describe() const {
  return text(source_->rows(), " rows of ", config_.width, " floats, up to ", room_, " kept on GPU ", gpu_,
              ", from ", source_->describe());
}

}  // namespace hps
