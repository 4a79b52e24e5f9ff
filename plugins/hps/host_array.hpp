#pragma once

#include <sys/mman.h>

#include <cstdlib>
#include <memory>

#include "hps/error.hpp"

namespace hps {

constexpr size_t kHugePage = 2 << 20;

// Uninitialised host memory. A large array asks for huge pages, since the index is accessed at random.
template <typename T>
class HostArray {
 public:
  explicit HostArray(size_t size) : size_(size) {
    const size_t bytes = size * sizeof(T);
    void* address = nullptr;
    if (posix_memalign(&address, bytes < kHugePage ? 64 : kHugePage, bytes) != 0) {
      throw Error("Could not allocate ", bytes, " bytes of host memory.");
    }
    if (bytes >= kHugePage) madvise(address, bytes, MADV_HUGEPAGE);
    items_.reset(static_cast<T*>(address));
  }

  size_t size() const { return size_; }
  T* data() const { return items_.get(); }
  T* begin() const { return data(); }
  T* end() const { return data() + size_; }
  T& operator[](size_t at) const { return data()[at]; }

 private:
  struct Free {
    void operator()(T* items) const { std::free(items); }
  };

  size_t size_;
  std::unique_ptr<T, Free> items_;
};

}  // namespace hps
