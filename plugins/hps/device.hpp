// All that the store needs from a GPU. The library links device.cu; the tests link a host version instead.
// Every function throws Error on failure.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>

#include "hps/lookup.hpp"
#include "hps/pooling.hpp"

struct CUstream_st;

namespace hps::device {

using Stream = CUstream_st*;

// Aligned for a Bucket, and null if empty.
using Memory = std::unique_ptr<void, std::function<void(void*)>>;

// The calling thread's GPU, once it is known to run the lookup kernel.
int current();

// Makes it the calling thread's GPU. A new thread starts on GPU 0, which may be someone else's.
void select(int gpu);

Memory allocate(int gpu, size_t bytes);

// Host memory that kernels read at the same address.
Memory allocate_pinned(int gpu, size_t bytes);

// Pins the caller's own pages for all GPUs, until the result is released.
Memory pin(int gpu, void* address, size_t bytes);

// Where that GPU's kernels find memory that was given to `pin`.
void* address_on(int gpu, void* pinned);

// Returns when the bytes have arrived. Any thread may call it.
void upload(int gpu, void* target, const void* source, size_t bytes);

// Waits for the stream's earlier work, and returns when the bytes have arrived in pinned memory.
void download(void* target, const void* source, size_t bytes, Stream stream);

void synchronize(Stream stream);

// Whether the stream's work is going into a CUDA graph, which the two above would break.
bool is_capturing(Stream stream);

// These only queue work on the stream, so a CUDA graph can capture them.
void launch_lookup(int gpu, const TableView& table, const Request& request, Stream stream);
void launch_pooling(int gpu, const std::vector<PoolJob>& jobs, Stream stream);
void launch_zero(void* target, size_t bytes, Stream stream);

}  // namespace hps::device
