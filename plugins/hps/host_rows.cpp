#include "hps/host_rows.hpp"

#include <algorithm>
#include <fstream>
#include <string>

#include "hps/error.hpp"

namespace hps {
namespace {

namespace fs = std::filesystem;

// The number after the word `name`, or at the file's start.
std::optional<uint64_t> read_number(const fs::path& path, const std::string& name = "") {
  std::ifstream file(path);
  for (std::string word; word != name && file >> word;) continue;
  uint64_t number = 0;
  return file >> number ? std::optional(number) : std::nullopt;
}

// A container's page cache gives way, so only its processes' own memory counts as used.
uint64_t left_in(const fs::path& group, const char* limit_file, const char* used_name) {
  const auto limit = read_number(group / limit_file);
  if (!limit) return UINT64_MAX;
  return *limit - std::min(*limit, read_number(group / "memory.stat", used_name).value_or(0));
}

// Whole huge pages, since CUDA pins by the page and no page may belong to two tables.
uint64_t checked_size(uint64_t bytes) {
  // The allocation would succeed, and the kernel would then kill the server as the pages fill.
  if (const uint64_t available = available_host_memory(); bytes > available) {
    throw Error("Could not pin ", bytes, " bytes of host memory: only ", available, " are available.");
  }
  return (bytes + kHugePage - 1) / kHugePage * kHugePage;
}

}  // namespace

uint64_t available_host_memory(const fs::path& root) {
  const auto kibibytes = read_number(root / "proc/meminfo", "MemAvailable:");
  return std::min({kibibytes ? *kibibytes * 1024 : UINT64_MAX,
                   left_in(root / "sys/fs/cgroup", "memory.max", "anon"),
                   left_in(root / "sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss")});
}

PortableMemory::PortableMemory(int gpu, uint64_t bytes)
    : pages_(checked_size(bytes)), pinning_(device::pin(gpu, pages_.data(), bytes)) {}

}  // namespace hps
