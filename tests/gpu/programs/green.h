// Green contexts, which the CUDA runtime has no calls for.
#pragma once

#include <cuda.h>

#include <utility>

#include "host.h"

#define DRIVER(name, ...)                                                                            \
  do {                                                                                               \
    void* entry;                                                                                     \
    MUST(cudaGetDriverEntryPointByVersion(#name, &entry, CUDA_VERSION, cudaEnableDefault));          \
    if (reinterpret_cast<decltype(name)*>(entry)(__VA_ARGS__)) throw std::runtime_error(#name);      \
  } while (0)

// A green context of 16 SMs, and a stream in it.
inline std::pair<CUgreenCtx, cudaStream_t> new_green_stream() {
  CUdevResource all, part;
  CUdevResourceDesc description;
  CUgreenCtx context;
  cudaStream_t stream;
  unsigned parts = 1;
  DRIVER(cuDeviceGetDevResource, 0, &all, CU_DEV_RESOURCE_TYPE_SM);
  DRIVER(cuDevSmResourceSplitByCount, &part, &parts, &all, nullptr, 0, 16);
  DRIVER(cuDevResourceGenerateDesc, &description, &part, 1);
  DRIVER(cuGreenCtxCreate, &context, description, 0, CU_GREEN_CTX_DEFAULT_STREAM);
  DRIVER(cuGreenCtxStreamCreate, &stream, context, CU_STREAM_NON_BLOCKING, 0);
  return {context, stream};
}
