#pragma once

#include <memory>
#include <mutex>
#include <shared_mutex>

#include "hps/config.hpp"
#include "hps/host_array.hpp"
#include "hps/index.hpp"
#include "hps/pool.hpp"
#include "hps/row_source.hpp"
#include "hps/table.hpp"

namespace hps {

// A table that lives elsewhere. The GPU keeps rows as they are first asked for, until its share is full.
// None is ever replaced, so a kernel in flight can't see one change.
class CachedTable final : public Table {
 public:
  CachedTable(const TableConfig& config, std::unique_ptr<const RowSource> source, int gpu);

  // These wait for the stream, before and after, so a CUDA graph can't capture them.
  void lookup(const Request& request, device::Stream stream) const override;
  void pool(const PoolRequest& request, std::vector<PoolJob>& jobs, device::Stream stream) const override;

  std::string describe() const override;

 private:
  class PinnedBuffer {
   public:
    void* reserve(int gpu, size_t bytes);

   private:
    device::Memory memory_;
    size_t bytes_ = 0;
  };

  struct Workspace {
    PinnedBuffer keys;
    PinnedBuffer buckets;
    PinnedBuffer vectors;
  };

  template <typename Launch>
  void with_rows_for(const Request& request, device::Stream stream, const Launch& launch) const;
  std::vector<int64_t> index_request(const Request& on_host, const HashedKeys& index) const;
  void keep(const std::vector<int64_t>& keys, const std::vector<bool>& found, uint8_t* vectors) const;
  void keep_hot_keys(const std::filesystem::path& path) const;

  uint64_t row_bytes() const { return config_.row_bytes(); }

  const TableConfig config_;
  const std::unique_ptr<const RowSource> source_;
  const int gpu_;
  const uint64_t room_;
  const device::Memory gpu_vectors_;
  const HostArray<Bucket> kept_buckets_;
  const HashedKeys kept_;
  mutable uint64_t kept_rows_ = 0;
  mutable std::mutex keeping_;          // held by the one thread that is adding rows
  mutable std::shared_mutex indexing_;  // guards kept_
  mutable Pool<Workspace> workspaces_;
};

}  // namespace hps
