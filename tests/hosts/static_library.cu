// Stands in for a module of one of NVIDIA's static libraries. The code is ours, and only the names are of their kind.

#define BODY (unsigned long long *sum, unsigned amount) { atomicAdd(sum, amount); }

extern "C" {
__global__ void nvjet_sm90_tst_64x8_64x16_1x2_h_bz_TNT BODY
__global__ void sm80_xmma_gemm_f32f32_f32f32_f32_nn_n_execute_kernel BODY
__global__ void cutlass_80_simt_sgemm_128x32_8x5_nn_align1 BODY
__global__ void ncclDevKernel_Sum BODY
// Its name is neutral, so only the module's other kernels show whose it is.
__global__ void scale_rows BODY
}

namespace cublasLt {
__global__ void reduce BODY
}
namespace nvjpeg {
__global__ void decode BODY
}
