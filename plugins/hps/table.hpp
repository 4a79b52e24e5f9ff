#pragma once

#include <string>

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

  // Its size, where it is kept and where it came from, for the log.
  virtual std::string describe() const = 0;
};

}  // namespace hps
