/* A kernel in one context: its attributes, and how many of its blocks fit on an SM. */
#include "fake.h"

POOL(functions, Function, 512);

/* These calls reject a `CUkernel` with an error. */
#define ENTER_WITH(function) \
    ENTER; \
    if (is_kernel(function)) return CUDA_ERROR_INVALID_HANDLE; \
    checked(&functions, function)

Function *function_of(Module *module, const Code *code) {
    EACH(Function, function, functions) if (function->code == code) return function;
    Function *function = create(&functions);
    *function = (Function){true, module, code, {
        [CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH] = code->cluster,
        [CU_FUNC_ATTRIBUTE_NUM_REGS] = code->registers,
        [CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES] = code->stack_bytes,
        [CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES] = 48 << 10,
        [CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT] = CU_SHAREDMEM_CARVEOUT_DEFAULT,
    }, CU_FUNC_CACHE_PREFER_NONE, code->role != ORIGINAL || !getenv("FAKE_CUDA_LAZY")};
    return function;
}

void load_function(Function *function) {
    if (!function->loaded) await_gpu(function->module->context);
    function->loaded = true;
}

static int min(int a, int b) { return a < b ? a : b; }

/* Hopper's limits. */
int blocks_per_sm(const Function *function, int threads, size_t shared_bytes) {
    int max_shared = function->attributes[CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES];
    if (threads < 1 || threads > 1024 || shared_bytes > (size_t)max_shared) return 0;
    int warps_by_registers = 16384 / ((function->code->registers + 7) / 8 * 256) * 4;
    int by_warps = min(64, warps_by_registers) / ((threads + 31) / 32);
    /* The real calculator assumes the smallest carveout that holds a block, though launches then get a larger one. */
    int carveout = function->cache == CU_FUNC_CACHE_PREFER_L1 && shared_bytes < 31 << 10 ? 32 << 10 : 228 << 10;
    return min(min(32, by_warps), carveout / (shared_bytes + 1024));
}

_Atomic long fake_occupancy_queries;

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, CUfunction function, int threads, size_t shared) {
    ENTER_WITH(function);
    fake_occupancy_queries++;
    *blocks = blocks_per_sm(function, threads, shared);
    return CUDA_SUCCESS;
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction function) {
    ENTER_WITH(function);
    if (attribute >= CU_FUNC_ATTRIBUTE_MAX) return CUDA_ERROR_INVALID_VALUE;
    *value = function->attributes[attribute];
    return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
    ENTER_WITH(function);
    if (attribute < CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES || attribute >= CU_FUNC_ATTRIBUTE_MAX)
        return CUDA_ERROR_INVALID_VALUE;
    AWAIT_LOCK(function->module->context);
    function->attributes[attribute] = value;
    return CUDA_SUCCESS;
}

CUresult cuFuncSetCacheConfig(CUfunction function, CUfunc_cache preference) {
    ENTER_WITH(function);
    AWAIT_LOCK(function->module->context);
    function->cache = preference;
    return CUDA_SUCCESS;
}

CUresult cuFuncGetModule(CUmodule *module, CUfunction function) {
    ENTER_WITH(function);
    *module = function->module;
    return CUDA_SUCCESS;
}

CUresult cuFuncGetName(const char **name, CUfunction function) {
    ENTER_WITH(function);
    *name = function->code->name;
    return CUDA_SUCCESS;
}

CUresult cuFuncGetParamInfo(CUfunction function, size_t index, size_t *offset, size_t *size) {
    ENTER_WITH(function);
    if (index >= (size_t)function->code->parameter_count) return CUDA_ERROR_INVALID_VALUE;
    *offset = function->code->parameters[index].offset;
    *size = function->code->parameters[index].size;
    return CUDA_SUCCESS;
}

CUresult cuFuncLoad(CUfunction function) {
    ENTER_WITH(function);
    load_function(function);
    return CUDA_SUCCESS;
}
