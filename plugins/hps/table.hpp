#pragma once

#include <string>
#include <vector>

#include "hps/device.hpp"
#include "hps/lookup.hpp"

namespace hps {

// An embedding table that one GPU can query. A tier that lives elsewhere is another implementation.
class Table {
 public:
  virtual ~Table() = default;

  // Queues the work on `stream`, or throws. It may wait for the stream. Any number of threads may call it at
  // once.
  virtual void lookup(const Request& request, device::Stream stream) const = 0;

  // The same for pooling. Work that can share a launch with other tables' is added to `jobs` instead, for the
  // caller to launch.
  virtual void pool(const PoolRequest& request, std::vector<PoolJob>& jobs, device::Stream stream) const = 0;

  // Its size, where it is kept and where it came from, for the log.
  virtual std::string describe() const = 0;
};

}  // namespace hps
