/* Programs that link to cuBLAS and cuBLASLt. */
#include <cublasLt.h>
#include <cublas_v2.h>

#include "../linked/gpu.h"

static cublasHandle_t open_cublas(void) {
    cublasHandle_t handle;
    enter_primary(0);
    CHECK(cublasCreate(&handle));
    return handle;
}

static cublasStatus_t gemm(cublasHandle_t handle, cudaDataType type, int m, int n, int k, cublasComputeType_t compute) {
    return cublasGemmEx(handle, CUBLAS_OP_T, CUBLAS_OP_N, m, n, k, NULL, NULL, type, k, NULL, type, k, NULL, NULL, type, m, compute,
                        CUBLAS_GEMM_DEFAULT);
}

static void bf16(cublasHandle_t handle, int m, int n, int k) { CHECK(gemm(handle, CUDA_R_16BF, m, n, k, CUBLAS_COMPUTE_32F)); }

/* One call of each kind, each with a kernel of its own. */
SCENARIO(products) {
    cublasHandle_t it = open_cublas();
    bf16(it, 50257, 8192, 1024);
    CHECK(gemm(it, CUDA_R_32F, 128, 256, 8192, CUBLAS_COMPUTE_32F_FAST_TF32));
    CHECK(cublasSgemm(it, CUBLAS_OP_N, CUBLAS_OP_N, 100, 200, 300, NULL, NULL, 100, NULL, 300, NULL, NULL, 100));
    CHECK(cublasZgemm_64(it, CUBLAS_OP_N, CUBLAS_OP_N, 1ll << 32, 2, 3, NULL, NULL, 1ll << 32, NULL, 3, NULL, NULL, 1ll << 32));
    CHECK(cublasGemmStridedBatchedEx(it, CUBLAS_OP_N, CUBLAS_OP_N, 64, 32, 16, NULL, NULL, CUDA_R_8F_E4M3, 64, 0, NULL, CUDA_R_8F_E4M3,
                                     16, 0, NULL, NULL, CUDA_R_16BF, 64, 0, 10, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
    CHECK(cublasSgemv(it, CUBLAS_OP_T, 300, 70, NULL, NULL, 300, NULL, 1, NULL, NULL, 1));
    CHECK(cublasSaxpy(it, 5, NULL, NULL, 1, NULL, 1));
    CHECK(cublasDestroy(it));
}

/* Of the four launches of one kernel, a known call that succeeds makes only the first. */
SCENARIO(partly_known) {
    cublasHandle_t it = open_cublas();
    CHECK(gemm(it, CUDA_R_32F, 10, 20, 30, CUBLAS_COMPUTE_32F));
    for (int i = 0; i < 2; i++) CHECK(cublasSsyrk(it, CUBLAS_FILL_MODE_LOWER, CUBLAS_OP_N, 9, 9, NULL, NULL, 9, NULL, NULL, 9));
    EXPECT(gemm(it, CUDA_R_32F, 10, 20, 13, CUBLAS_COMPUTE_32F) == CUBLAS_STATUS_INTERNAL_ERROR);
    EXPECT(gemm(it, CUDA_R_32F, -1, 20, 30, CUBLAS_COMPUTE_32F) == CUBLAS_STATUS_INVALID_VALUE);
    CHECK(gemm(it, CUDA_R_32F, 0, 20, 30, CUBLAS_COMPUTE_32F));
    CHECK(cublasDestroy(it));
}

/* In each thread, the rows of one call in four run from 2 to 251, and the others have 512. */
static void *multiply_many_sizes(void *context) {
    cublasHandle_t it;
    CHECK(cuCtxSetCurrent(context));
    CHECK(cublasCreate(&it));
    for (int i = 0; i < 1000; i++) bf16(it, 64, i % 4 ? 512 : 2 + i / 4, 64);
    return NULL;
}

SCENARIO(many_sizes) {
    on_threads(12, multiply_many_sizes, enter_primary(0));
    CHECK(cuCtxSynchronize());
}

SCENARIO(layouts) {
    cublasLtHandle_t it;
    cublasLtMatrixLayoutOpaque_t a, b, d;
    enter_primary(0);
    CHECK(cublasLtCreate(&it));
    /* The first factor is transposed. */
    CHECK(cublasLtMatrixLayoutInit(&a, CUDA_R_16F, 96, 40, 96));
    CHECK(cublasLtMatrixLayoutInit(&b, CUDA_R_16F, 96, 24, 96));
    CHECK(cublasLtMatrixLayoutInit(&d, CUDA_R_32F, 40, 24, 40));
    const int32_t batch = 3, order = CUBLASLT_ORDER_ROW, grouped = CUBLASLT_BATCH_MODE_GROUPED;
    CHECK(cublasLtMatrixLayoutSetAttribute(&d, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &batch, 4));
    if (variant_is("row_major")) CHECK(cublasLtMatrixLayoutSetAttribute(&d, CUBLASLT_MATRIX_LAYOUT_ORDER, &order, 4));
    if (variant_is("grouped")) CHECK(cublasLtMatrixLayoutSetAttribute(&d, CUBLASLT_MATRIX_LAYOUT_BATCH_MODE, &grouped, 4));
    CHECK(cublasLtMatmul(it, NULL, NULL, NULL, &a, NULL, &b, NULL, NULL, &d, NULL, &d, NULL, NULL, 0, NULL));
    CHECK(cublasLtDestroy(it));
}

static CUgraph capture(cublasHandle_t handle, int rows) {
    CUstream stream = new_stream();
    CUgraph graph;
    CHECK(cublasSetStream(handle, stream));
    CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    bf16(handle, 64, rows, 64);
    bf16(handle, 64, 16, 8192);
    CHECK(cuStreamEndCapture(stream, &graph));
    return graph;
}

/* A graph with a product of 8 rows runs three times, and then one with 32 rows five times, as the variant says. Another
 * capture never runs. */
SCENARIO(captured_products) {
    cublasHandle_t it = open_cublas();
    CUgraph first = capture(it, 8), second = capture(it, 32), outer;
    CUgraphExec executable;
    CHECK(cuGraphDestroy(capture(it, 1000)));
    CHECK(cuGraphInstantiate(&executable, first, 0));
    for (int i = 0; i < 3; i++) CHECK(cuGraphLaunch(executable, NULL));
    if (variant_is("updated")) {
        CHECK(cuGraphExecUpdate(executable, second, &(CUgraphExecUpdateResultInfo){}));
    } else {
        CUgraphNodeParams child = {CU_GRAPH_NODE_TYPE_GRAPH, .graph.graph = second};
        CHECK(cuGraphCreate(&outer, 0));
        CHECK(cuGraphAddNode(&(CUgraphNode){0}, outer, NULL, NULL, 0, &child));
        CHECK(cuGraphDestroy(second));
        CHECK(cuGraphInstantiate(&executable, outer, 0));
    }
    for (int i = 0; i < 5; i++) CHECK(cuGraphLaunch(executable, NULL));
    CHECK(cublasDestroy(it));
}

/* A kernel has three launches by a known call, and five as a graph's node that an unknown one made. */
SCENARIO(unknown_node) {
    cublasHandle_t it = open_cublas();
    CUstream stream = new_stream();
    CUgraph graph;
    CUgraphExec executable;
    CHECK(cublasSetStream(it, stream));
    for (int i = 0; i < 3; i++) CHECK(gemm(it, CUDA_R_32F, 10, 20, 30, CUBLAS_COMPUTE_32F));
    CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    CHECK(cublasSsyrk(it, CUBLAS_FILL_MODE_LOWER, CUBLAS_OP_N, 9, 9, NULL, NULL, 9, NULL, NULL, 9));
    CHECK(cuStreamEndCapture(stream, &graph));
    CHECK(cuGraphInstantiate(&executable, graph, 0));
    for (int i = 0; i < 5; i++) CHECK(cuGraphLaunch(executable, stream));
    CHECK(cublasDestroy(it));
}
