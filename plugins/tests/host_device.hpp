// hps/device.hpp over host memory: a launch runs every thread of the real grid, one after another.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>

namespace hps::device::host {

inline std::atomic<size_t> gpu_bytes{0};
inline std::atomic<size_t> pinned_bytes{0};
inline std::atomic<size_t> gpu_capacity{SIZE_MAX};
inline std::atomic<size_t> pooling_launches{0};
inline std::atomic<bool> capturing{false};

// Lets a test act in the middle of a load.
inline std::function<void()> before_upload;

}  // namespace hps::device::host
