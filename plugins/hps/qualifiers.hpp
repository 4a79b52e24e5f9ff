#pragma once

// Marks code that both the GPU and the host run.
#ifdef __CUDACC__
#define HPS_HOST_DEVICE __host__ __device__ __forceinline__
#else
#define HPS_HOST_DEVICE inline __attribute__((always_inline))
#endif

// Without it, an array that a loop indexes may leave the registers for memory.
#if defined(__CUDA_ARCH__)
#define HPS_UNROLL _Pragma("unroll")
#elif defined(__CUDACC__)
#define HPS_UNROLL
#else
#define HPS_UNROLL _Pragma("GCC unroll 8")
#endif
