#pragma once

#include <sched.h>

#include <algorithm>
#include <cstdint>
#include <future>
#include <vector>

namespace hps {

// The cores that this process may use. Beyond 16, loading waits on memory and disk.
inline unsigned loader_threads() {
  cpu_set_t allowed;
  const int cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 16;
  return static_cast<unsigned>(std::clamp(cores, 1, 16));
}

// Splits [0, count) evenly and runs work(part, begin, end) on a thread for each part that isn't empty.
// An exception is rethrown once all of them have ended.
template <typename Work>
void parallel_ranges(uint64_t count, unsigned parts, const Work& work) {
  const uint64_t step = (count + parts - 1) / parts;
  std::vector<std::future<void>> running;
  for (unsigned part = 0; part * step < count; ++part) {
    running.push_back(std::async(std::launch::async,
                                 [&, part] { work(part, part * step, std::min(count, (part + 1) * step)); }));
  }
  for (auto& result : running) result.get();
}

}  // namespace hps
