#include "tests/host_device.hpp"

#include <cstring>
#include <new>

#include "hps/device.hpp"
#include "hps/error.hpp"

namespace hps::device {
namespace {

constexpr std::align_val_t kAlignment{alignof(Bucket)};

thread_local int selected = 0;

Memory counted(std::atomic<size_t>& total, size_t bytes) {
  if (bytes == 0) return nullptr;
  total += bytes;
  return Memory(operator new(bytes, kAlignment), [&total, bytes](void* address) {
    operator delete(address, kAlignment);
    total -= bytes;
  });
}

}  // namespace

int current() { return selected; }

void select(int gpu) { selected = gpu; }

Memory allocate(int gpu, size_t bytes) {
  if (host::gpu_bytes + bytes > host::gpu_capacity) throw Error("GPU ", gpu, " is out of memory.");
  return counted(host::gpu_bytes, bytes);
}

Memory allocate_pinned(int, size_t bytes) { return counted(host::pinned_bytes, bytes); }

Memory pin(int, void* address, size_t bytes) {
  if (bytes == 0) return nullptr;
  host::pinned_bytes += bytes;
  return Memory(address, [bytes](void*) { host::pinned_bytes -= bytes; });
}

void* address_on(int, void* pinned) { return pinned; }

void upload(int, void* target, const void* source, size_t bytes) {
  if (host::before_upload) host::before_upload();
  if (bytes != 0) std::memcpy(target, source, bytes);
}

void download(void* target, const void* source, size_t bytes, Stream) { std::memcpy(target, source, bytes); }

void synchronize(Stream) {}

bool is_capturing(Stream) { return host::capturing; }

void launch_lookup(int, const TableView& table, const Request& request, Stream) {
  dispatch_lookup(table, request, [&](auto variant, const Geometry& geometry) {
    for (uint64_t thread = 0; thread < geometry.threads; ++thread) {
      lookup_thread<decltype(variant)::kFormat, decltype(variant)::kFloats>(table, request, geometry, thread);
    }
  });
}

void launch_pooling(int, const std::vector<PoolJob>& jobs, Stream) {
  dispatch_pooling(jobs, [](auto piece, const PoolLaunch& launch) {
    ++host::pooling_launches;
    for (uint32_t job = 0; job < launch.count; ++job) {
      for (uint64_t thread = 0; thread < launch.threads; ++thread) {
        pool_thread<decltype(piece)::kFloats>(launch.jobs[job], launch.threads, thread);
      }
    }
  });
}

void launch_zero(void* target, size_t bytes, Stream) { std::memset(target, 0, bytes); }

}  // namespace hps::device
