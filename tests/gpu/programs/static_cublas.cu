// Matrix products by a cuBLAS that is part of the executable, and one kernel of the program's own.
#include <cublas_v2.h>

#include <vector>

#include "host.h"

constexpr int SIDE = 1024, COUNT = SIDE * SIDE;

// Products of small whole numbers add up to the same float in any order.
extern "C" __global__ void own_kernel(float* singles, __half* halves) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  singles[i] = i % 5;
  halves[i] = singles[i];
}

int main() {
  float *singles, *product;
  __half* halves;
  MUST(cudaMalloc(&singles, COUNT * sizeof *singles));
  MUST(cudaMalloc(&halves, COUNT * sizeof *halves));
  MUST(cudaMalloc(&product, COUNT * sizeof *product));
  own_kernel<<<COUNT / 256, 256>>>(singles, halves);

  cublasHandle_t handle;
  if (cublasCreate(&handle) != CUBLAS_STATUS_SUCCESS) throw std::runtime_error("cuBLAS did not start");
  const auto square = [&](const char* name, const void* matrix, cudaDataType type) {
    const float one = 1, zero = 0;
    const cublasStatus_t status =
        cublasGemmEx(handle, CUBLAS_OP_N, CUBLAS_OP_N, SIDE, SIDE, SIDE, &one, matrix, type, SIDE, matrix, type, SIDE,
                     &zero, product, CUDA_R_32F, SIDE, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
    if (status != CUBLAS_STATUS_SUCCESS) throw std::runtime_error(cublasGetStatusName(status));
    std::vector<float> result(COUNT);
    MUST(cudaMemcpy(result.data(), product, COUNT * sizeof *product, cudaMemcpyDefault));
    print_digest(name, result.data(), COUNT * sizeof *product);
  };
  square("singles", singles, CUDA_R_32F);
  square("halves", halves, CUDA_R_16F);
}
