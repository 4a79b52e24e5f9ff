#pragma once

#include <filesystem>
#include <mutex>
#include <optional>

#include "hps/device.hpp"
#include "hps/host_array.hpp"
#include "hps/placement.hpp"

namespace hps {

// The least of what the machine and the container have to spare, as the files under `root` tell.
uint64_t available_host_memory(const std::filesystem::path& root = "/");

// Pinned memory that every GPU can read, on huge pages where the kernel has them.
class PortableMemory {
 public:
  PortableMemory(int gpu, uint64_t bytes);

  uint8_t* data() const { return pages_.data(); }

 private:
  HostArray<uint8_t> pages_;
  device::Memory pinning_;
};

// The rows of a table that are not on the GPU. The first GPU to load it fills them, and the others use them.
struct HostRows {
  std::mutex filling;
  // Both are set once the rows are whole.
  std::unique_ptr<const PortableMemory> memory;
  std::optional<Placement> placement;
};

}  // namespace hps
