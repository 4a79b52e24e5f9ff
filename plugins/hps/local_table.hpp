#pragma once

#include "hps/device.hpp"
#include "hps/host_rows.hpp"
#include "hps/placement.hpp"
#include "hps/table.hpp"
#include "hps/table_files.hpp"

namespace hps {

// The index and a share of the vectors in GPU memory, and the other vectors in pinned host memory.
class LocalTable final : public Table {
 public:
  // `host_rows` may be shared with tables of the same identity on other GPUs.
  LocalTable(const TableFiles& files, int gpu, unsigned threads,
             std::shared_ptr<HostRows> host_rows = std::make_shared<HostRows>());

  void lookup(const Request& request, device::Stream stream) const override {
    device::launch_lookup(gpu_, view_, request, stream);
  }

  void pool(const PoolRequest& request, std::vector<PoolJob>& jobs, device::Stream) const override {
    jobs.push_back({view_, request});
  }

  std::string describe() const override;

  const TableView& view() const { return view_; }

 private:
  template <typename Allocate>
  auto with_advice(const Allocate& allocate) const;
  Placement load_index(const TableFiles& files, unsigned threads);
  void load_vectors(const TableFiles& files, const Placement& placement, uint8_t* host_vectors,
                    uint64_t begin, uint64_t end);

  TableConfig config_;
  int gpu_;
  uint64_t rows_;
  uint64_t gpu_rows_;
  device::Memory index_;
  device::Memory gpu_vectors_;
  std::shared_ptr<HostRows> host_rows_;
  TableView view_;
};

}  // namespace hps
