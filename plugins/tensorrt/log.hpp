// Messages go to standard error, where Triton's own go: TensorRT offers a plugin no logger when it is loaded
// with dlopen.
#pragma once

#include <cstdio>
#include <exception>

namespace hps::tensorrt {

inline void log_info(const char* message) noexcept { std::fprintf(stderr, "[HPS_TRT] %s\n", message); }

inline void log_error(const char* subject, const char* message) noexcept {
  std::fprintf(stderr, "[HPS_TRT] error: %s: %s\n", subject, message);
}

// No exception may reach TensorRT. One that `work` throws is logged, and `failure` is returned.
template <typename Result, typename Work>
Result guarded(const char* subject, Result failure, const Work& work) noexcept {
  try {
    return work();
  } catch (const std::exception& error) {
    log_error(subject, error.what());
  } catch (...) {
    log_error(subject, "unknown exception");
  }
  return failure;
}

}  // namespace hps::tensorrt
