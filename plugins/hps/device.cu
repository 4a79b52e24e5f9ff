#include "hps/device.hpp"

#include <cuda_runtime.h>

#include "hps/error.hpp"

namespace hps::device {
namespace {

template <RowFormat kFormat, uint32_t N>
__global__ void __launch_bounds__(Geometry::kBlockThreads)
    lookup_kernel(TableView table, Request request, Geometry geometry) {
  lookup_thread<kFormat, N>(table, request, geometry, uint64_t{blockIdx.x} * blockDim.x + threadIdx.x);
}

template <RowFormat kFormat, uint32_t N>
const void* kernel(Variant<kFormat, N>) {
  return reinterpret_cast<const void*>(&lookup_kernel<kFormat, N>);
}

template <uint32_t N>
__global__ void __launch_bounds__(Geometry::kBlockThreads) pool_kernel(const PoolLaunch launch) {
  const PoolJob job = launch.jobs[blockIdx.y];
  pool_thread<N>(job, launch.threads, uint64_t{blockIdx.x} * blockDim.x + threadIdx.x);
}

template <uint32_t N>
const void* kernel(Piece<N>) {
  return reinterpret_cast<const void*>(&pool_kernel<N>);
}

template <typename... Parts>
void check(cudaError_t status, const Parts&... doing) {
  if (status == cudaSuccess) return;
  cudaGetLastError();
  throw Error("Could not ", doing..., ": ", cudaGetErrorString(status), " (", cudaGetErrorName(status), ").");
}

// Selects a GPU for loading or freeing. The relaxed mode keeps these calls from breaking a graph capture
// that another model has under way on another thread.
class OnGpu {
 public:
  explicit OnGpu(int gpu) noexcept {
    status_ = cudaGetDevice(&previous_);
    if (status_ == cudaSuccess) status_ = cudaSetDevice(gpu);
    cudaThreadExchangeStreamCaptureMode(&mode_);
    restore_ = status_ == cudaSuccess && previous_ != gpu;
  }
  ~OnGpu() {
    cudaThreadExchangeStreamCaptureMode(&mode_);
    if (restore_) cudaSetDevice(previous_);
  }
  OnGpu(const OnGpu&) = delete;
  OnGpu& operator=(const OnGpu&) = delete;

  cudaError_t status() const { return status_; }

 private:
  int previous_ = 0;
  bool restore_;
  cudaError_t status_;
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

Memory owning(void* address, int gpu, cudaError_t (*release)(void*)) {
  return Memory(address, [gpu, release](void* owned) {
    const OnGpu scope(gpu);
    release(owned);
  });
}

void check_caller(int gpu) {
  int caller = 0;
  check(cudaGetDevice(&caller), "find a GPU");
  if (caller != gpu) {
    throw Error("The table is on GPU ", gpu, ", but the lookup came from GPU ", caller,
                ". Load the engine once for each GPU.");
  }
}

}  // namespace

int current() {
  int gpu = 0;
  check(cudaGetDevice(&gpu), "find a GPU");
  const OnGpu scope(gpu);
  check(scope.status(), "select GPU ", gpu);
  // CUDA loads kernels on first use. Doing it now keeps that out of a request, and out of a graph capture.
  const auto load = [gpu](const void* function) {
    cudaFuncAttributes attributes;
    check(cudaFuncGetAttributes(&attributes, function), "load the lookup kernel on GPU ", gpu);
  };
  const auto load_variant = [&](auto variant) { load(kernel(variant)); };
  for (const RowFormat format : kRowFormats) {
    with_variant<1>(format, load_variant);
    with_variant<4>(format, load_variant);
  }
  load(kernel(Piece<1>{}));
  load(kernel(Piece<4>{}));
  return gpu;
}

void select(int gpu) { check(cudaSetDevice(gpu), "select GPU ", gpu); }

Memory allocate(int gpu, size_t bytes) {
  if (bytes == 0) return nullptr;
  const OnGpu scope(gpu);
  check(scope.status(), "select GPU ", gpu);
  void* address = nullptr;
  check(cudaMalloc(&address, bytes), "allocate ", bytes, " bytes on GPU ", gpu);
  return owning(address, gpu, cudaFree);
}

Memory allocate_pinned(int gpu, size_t bytes) {
  if (bytes == 0) return nullptr;
  const OnGpu scope(gpu);
  check(scope.status(), "select GPU ", gpu);
  void* address = nullptr;
  check(cudaHostAlloc(&address, bytes, cudaHostAllocMapped), "pin ", bytes, " bytes of host memory");
  Memory memory = owning(address, gpu, cudaFreeHost);
  void* on_gpu = nullptr;
  check(cudaHostGetDevicePointer(&on_gpu, address, 0), "map host memory into GPU ", gpu);
  if (on_gpu != address)
    throw Error("GPU ", gpu, " does not share the host's addresses. Set gpucacheper to 1.");
  return memory;
}

Memory pin(int gpu, void* address, size_t bytes) {
  if (bytes == 0) return nullptr;
  const OnGpu scope(gpu);
  check(scope.status(), "select GPU ", gpu);
  check(cudaHostRegister(address, bytes, cudaHostRegisterPortable | cudaHostRegisterMapped), "pin ", bytes,
        " bytes of host memory");
  return owning(address, gpu, cudaHostUnregister);
}

void* address_on(int gpu, void* pinned) {
  const OnGpu scope(gpu);
  check(scope.status(), "select GPU ", gpu);
  void* address = nullptr;
  check(cudaHostGetDevicePointer(&address, pinned, 0), "map host memory into GPU ", gpu);
  return address;
}

void upload(int gpu, void* target, const void* source, size_t bytes) {
  if (bytes == 0) return;
  const OnGpu scope(gpu);
  check(scope.status(), "select GPU ", gpu);
  // The default stream would wait for other models' work, and a plain cudaMemcpy may return too early.
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream on GPU ", gpu);
  cudaError_t status = cudaMemcpyAsync(target, source, bytes, cudaMemcpyHostToDevice, stream);
  if (status == cudaSuccess) status = cudaStreamSynchronize(stream);
  cudaStreamDestroy(stream);
  check(status, "copy ", bytes, " bytes to GPU ", gpu);
}

void download(void* target, const void* source, size_t bytes, Stream stream) {
  check(cudaMemcpyAsync(target, source, bytes, cudaMemcpyDeviceToHost, stream), "copy keys from the GPU");
  synchronize(stream);
}

void synchronize(Stream stream) {
  // For the relaxed mode, as in OnGpu.
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  cudaThreadExchangeStreamCaptureMode(&mode);
  const cudaError_t status = cudaStreamSynchronize(stream);
  cudaThreadExchangeStreamCaptureMode(&mode);
  check(status, "wait for the GPU");
}

bool is_capturing(Stream stream) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  check(cudaStreamIsCapturing(stream, &status), "examine the stream");
  return status != cudaStreamCaptureStatusNone;
}

void launch_lookup(int gpu, const TableView& table, const Request& request, Stream stream) {
  check_caller(gpu);
  dispatch_lookup(table, request, [&](auto variant, Geometry geometry) {
    void* arguments[] = {const_cast<TableView*>(&table), const_cast<Request*>(&request), &geometry};
    const dim3 blocks(static_cast<unsigned>(geometry.threads / Geometry::kBlockThreads));
    check(cudaLaunchKernel(kernel(variant), blocks, dim3(Geometry::kBlockThreads), arguments, 0, stream),
          "launch the lookup kernel");
  });
}

void launch_pooling(int gpu, const std::vector<PoolJob>& jobs, Stream stream) {
  check_caller(gpu);
  dispatch_pooling(jobs, [&](auto piece, PoolLaunch& launch) {
    void* arguments[] = {&launch};
    const dim3 blocks(static_cast<unsigned>(launch.threads / Geometry::kBlockThreads), launch.count);
    check(cudaLaunchKernel(kernel(piece), blocks, dim3(Geometry::kBlockThreads), arguments, 0, stream),
          "launch the pooling kernel");
  });
}

void launch_zero(void* target, size_t bytes, Stream stream) {
  if (bytes != 0) check(cudaMemsetAsync(target, 0, bytes, stream), "clear the output");
}

}  // namespace hps::device
