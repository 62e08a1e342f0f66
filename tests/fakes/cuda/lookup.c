/* cuGetProcAddress. As in the real driver, the addresses that it gives are not those of the exports. */
#include "fake.h"

#define FUTURE 14000

/* A row has the name, the first version of CUDA in which it resolves to this row, and the functions for the legacy and
 * the per-thread default stream. Later versions come first. */
#define ENTRIES(ONE, TWO) \
    ONE(cuGetProcAddress, 12000, cuGetProcAddress_v2) \
    ONE(cuGetProcAddress, 11030, cuGetProcAddress) \
    ONE(cuInit, 2000, cuInit) \
    ONE(cuDevicePrimaryCtxRetain, 7000, cuDevicePrimaryCtxRetain) \
    ONE(cuCtxSetCurrent, 4000, cuCtxSetCurrent) \
    ONE(cuCtxSynchronize, 13000, cuCtxSynchronize_v2) \
    ONE(cuCtxSynchronize, 2000, cuCtxSynchronize) \
    ONE(cuMemHostAlloc, 2020, cuMemHostAlloc) \
    ONE(cuModuleLoad, 2000, cuModuleLoad) \
    ONE(cuModuleGetFunction, 2000, cuModuleGetFunction) \
    ONE(cuLaunchKernelEx, FUTURE, future_launch) \
    TWO(cuLaunchKernelEx, 11060, cuLaunchKernelEx, cuLaunchKernelEx_ptsz) \
    TWO(cuLaunchKernel, 4000, cuLaunchKernel, cuLaunchKernel_ptsz) \
    TWO(cuStreamWaitFuture, FUTURE, cuStreamWaitFuture, cuStreamWaitFuture_ptsz) \
    TWO(cuStreamSynchronize, 2000, cuStreamSynchronize, cuStreamSynchronize_ptsz)

/* A signature that no CUDA version has. It succeeds only if all seven arguments arrive unchanged. */
__attribute__((used)) static CUresult future_launch(long a, long b, long c, long d, long e, long f, long g) {
    return a == 1 && b == 2 && c == 3 && d == 4 && e == 5 && f == 6 && g == 7 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

#ifdef __aarch64__
#define JUMP_TO(function) "b " #function
#else
#define JUMP_TO(function) "jmp " #function "@PLT"
#endif
#define JUMP(function) \
    extern char inner_##function[] __attribute__((visibility("hidden"))); \
    __asm__(".text; .globl inner_" #function "; .hidden inner_" #function ";" \
            "inner_" #function ": " JUMP_TO(function));
#define ONE_JUMP(name, version, function) JUMP(function)
#define TWO_JUMPS(name, version, legacy, per_thread) JUMP(legacy) JUMP(per_thread)
ENTRIES(ONE_JUMP, TWO_JUMPS)

#define ONE_ROW(name, version, function) {#name, version, inner_##function, inner_##function},
#define TWO_ROWS(name, version, legacy, per_thread) {#name, version, inner_##legacy, inner_##per_thread},
static const struct Row {
    const char *name;
    int version;
    void *legacy, *per_thread;
} ROWS[] = {ENTRIES(ONE_ROW, TWO_ROWS){}};

CUresult cuGetProcAddress_v2(const char *name, void **found, int version, cuuint64_t flags,
                             CUdriverProcAddressQueryResult *result) {
    CUdriverProcAddressQueryResult outcome = CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    *found = NULL;
    for (const struct Row *row = ROWS; row->name && !*found; row++) {
        if (strcmp(row->name, name)) continue;
        outcome = version < row->version ? CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT : CU_GET_PROC_ADDRESS_SUCCESS;
        if (outcome == CU_GET_PROC_ADDRESS_SUCCESS)
            *found = flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM ? row->per_thread : row->legacy;
    }
    if (result) *result = outcome;
    return CUDA_SUCCESS;
}

CUresult cuGetProcAddress(const char *name, void **found, int version, cuuint64_t flags) {
    cuGetProcAddress_v2(name, found, version, flags, NULL);
    return *found ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}
