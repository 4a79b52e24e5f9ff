// Each request gets an index of its own keys, which points at the GPU's rows or at freshly fetched ones in
// pinned memory. The kernel that serves a LocalTable then serves this too.
#include "hps/cached_table.hpp"

#include <algorithm>
#include <cstring>
#include <unordered_set>

#include "hps/error.hpp"
#include "hps/placement.hpp"
#include "hps/table_files.hpp"

namespace hps {
namespace {

device::Memory allocate_share(int gpu, uint64_t bytes) {
  try {
    return device::allocate(gpu, bytes);
  } catch (const Error& error) {
    throw Error(error.what(), " The GPU's share of the table needs ", bytes,
                " bytes. Lower gpucacheper in ps.json, or gpu_rows_per_table if it has that. Redis answers "
                "for the rest.");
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
      room_(rows_on_gpu(source_->rows(), config)),
      gpu_vectors_(allocate_share(gpu, room_ * row_bytes())),
      kept_buckets_(HashedKeys::buckets_for(room_)),
      kept_(kept_buckets_.data(), kept_buckets_.size()) {
  if (config_.hot_keys && !config_.on_demand) keep_hot_keys(*config_.hot_keys);
}

void CachedTable::lookup(const Request& request, device::Stream stream) const {
  if (request.count == 0) return;
  with_rows_for(request, stream,
                [&](const TableView& view) { device::launch_lookup(gpu_, view, request, stream); });
}

void CachedTable::pool(const PoolRequest& request, std::vector<PoolJob>&, device::Stream stream) const {
  if (request.samples == 0) return;
  with_rows_for({request.keys, request.key_type, request.samples * request.columns, nullptr}, stream,
                [&](const TableView& view) { device::launch_pooling(gpu_, {{view, request}}, stream); });
}

// Calls launch(view) with a view that answers the request's keys.
template <typename Launch>
void CachedTable::with_rows_for(const Request& request, device::Stream stream, const Launch& launch) const {
  if (device::is_capturing(stream)) {
    throw Error("A CUDA graph can't capture a lookup in Redis. Turn CUDA graphs off for this model.");
  }
  const auto space = workspaces_.borrow();
  const size_t key_bytes = request.count * (request.key_type == KeyType::kInt32 ? 4 : 8);
  void* keys = space->keys.reserve(gpu_, key_bytes);
  if (key_bytes != 0) device::download(keys, request.keys, key_bytes, stream);

  check_row_count(room_ + request.count);
  const uint64_t size = HashedKeys::buckets_for(request.count);
  const HashedKeys index(static_cast<Bucket*>(space->buckets.reserve(gpu_, size * sizeof(Bucket))), size);
  const auto lacking = index_request({keys, request.key_type, request.count, nullptr}, index);
  auto* vectors = static_cast<uint8_t*>(space->vectors.reserve(gpu_, lacking.size() * row_bytes()));
  const auto found = lacking.empty() ? std::vector<bool>() : source_->fetch(lacking, vectors);
  for (size_t at = 0; at < lacking.size(); ++at) {
    if (!found[at]) index.set(lacking[at], kNoRow);
  }

  const TableView view{index.view(),          gpu_vectors_.get(),      vectors,       room_, config_.width,
                       config_.default_value, config_.keys_are_32_bit, config_.format};
  launch(view);
  device::synchronize(stream);
  keep(lacking, found, vectors);
}

// Returns the keys that the GPU lacks, which get the rows from room_ on.
std::vector<int64_t> CachedTable::index_request(const Request& on_host, const HashedKeys& index) const {
  std::vector<int64_t> lacking;
  const std::shared_lock lock(indexing_);
  for (uint64_t at = 0; at < on_host.count; ++at) {
    const int64_t key = key_at(on_host.keys, on_host.key_type, at, config_.keys_are_32_bit);
    if (find_row(index.view(), key) != kNoRow) continue;
    const Row kept = find_row(kept_.view(), key);
    index.set(key, kept != kNoRow ? kept : static_cast<Row>(room_ + lacking.size()));
    if (kept == kNoRow) lacking.push_back(key);
  }
  return lacking;
}

// Overwrites `vectors`. Rather than wait for another thread, it leaves the rows for a later request.
void CachedTable::keep(const std::vector<int64_t>& keys, const std::vector<bool>& found,
                       uint8_t* vectors) const {
  const std::unique_lock turn(keeping_, std::try_to_lock);
  if (!turn) return;
  std::vector<int64_t> added;
  for (size_t at = 0; at < keys.size() && kept_rows_ + added.size() < room_; ++at) {
    if (!found[at] || find_row(kept_.view(), keys[at]) != kNoRow) continue;
    std::memmove(vectors + added.size() * row_bytes(), vectors + at * row_bytes(), row_bytes());
    added.push_back(keys[at]);
  }
  if (added.empty()) return;
  device::upload(gpu_, static_cast<uint8_t*>(gpu_vectors_.get()) + kept_rows_ * row_bytes(), vectors,
                 added.size() * row_bytes());
  const std::unique_lock lock(indexing_);
  for (const int64_t key : added) kept_.set(key, static_cast<Row>(kept_rows_++));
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
    const HostArray<uint8_t> vectors(keys.size() * row_bytes());
    keep(keys, source_->fetch(keys, vectors.data()), vectors.data());
  }
}

std::string CachedTable::describe() const {
  return text(source_->rows(), " rows of ", config_.describe_row(), ", up to ", room_, " kept on GPU ", gpu_,
              ", from ", source_->describe());
}

}  // namespace hps
