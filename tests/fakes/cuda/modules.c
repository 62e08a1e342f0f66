/* Code that is loaded into one context. */
#include "fake.h"

POOL(modules, Module, 128);

Module *add_module(Context *context, const Cubin *cubin, Library *library) {
    Module *module = create(&modules);
    *module = (Module){true, owner_of(context), library, *cubin, {}};
    for (int i = 0; i < cubin->variable_count; i++)
        module->variables[i] = memset(allocate(context, cubin->variables[i].size), 0, cubin->variables[i].size);
    return module;
}

void end_module(Module *module) {
    EACH(Function, function, functions) if (function->module == module) function->alive = false;
    for (int i = 0; i < module->cubin.variable_count; i++) release(module->variables[i]);
    if (!module->library) free(module->cubin.file);
    module->alive = false;
}

void *variable(Module *module, const char *name, size_t *bytes) {
    for (int i = 0; i < module->cubin.variable_count; i++) {
        if (strcmp(module->cubin.variables[i].name, name)) continue;
        if (bytes) *bytes = module->cubin.variables[i].size;
        return module->variables[i];
    }
    return NULL;
}

void await_gpu(Context *context) {
    context->loaders++;
    WAIT_UNTIL(is_idle(context->device));
    context->loaders--;
}

/* Loading and unloading wait for the GPU, which can deadlock. The program may take that risk. warpmeter must not, so a
 * twin's load aborts if any GPU has long work. */
static void await_gpu_for(const Cubin *cubin, Context *context) {
    forbid_during_capture();
    if (cubin->kernels[0].role != ORIGINAL && any_long_work()) misuse("a twin's module, while a GPU has work");
    await_gpu(owner_of(context));
}

static CUresult load(CUmodule *module, const void *image) {
    Cubin cubin;
    CUresult status = image ? read_image(&cubin, image) : CUDA_ERROR_FILE_NOT_FOUND;
    if (status) return status;
    await_gpu_for(&cubin, current());
    if (cubin.kernels[0].role != ORIGINAL && twins_have_defect("unloadable")) return CUDA_ERROR_INVALID_IMAGE;
    *module = add_module(current(), &cubin, NULL);
    return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    ENTER;
    return load(module, image);
}

CUresult cuModuleLoadFatBinary(CUmodule *module, const void *image) {
    ENTER;
    return load(module, image);
}

CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned count, CUjit_option *keys, void **values) {
    ENTER;
    return count && !(keys && values) ? CUDA_ERROR_INVALID_VALUE : load(module, image);
}

CUresult cuModuleLoad(CUmodule *module, const char *path) {
    ENTER;
    char *image = read_file(path);
    CUresult status = load(module, image);
    free(image);
    return status;
}

CUresult cuModuleUnload(CUmodule module) {
    ENTER;
    checked(&modules, module);
    await_gpu_for(&module->cubin, module->context);
    end_module(module);
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    ENTER;
    checked(&modules, module);
    int index = find_kernel(&module->cubin, name);
    if (index < 0) return CUDA_ERROR_NOT_FOUND;
    *function = function_of(module, &module->cubin.kernels[index]);
    return CUDA_SUCCESS;
}

CUresult cuModuleEnumerateFunctions(CUfunction *list, unsigned capacity, CUmodule module) {
    ENTER;
    checked(&modules, module);
    for (int i = 0; i < module->cubin.kernel_count && i < (int)capacity; i++)
        list[i] = function_of(module, &module->cubin.kernels[i]);
    return CUDA_SUCCESS;
}

CUresult cuModuleGetGlobal_v2(CUdeviceptr *address, size_t *bytes, CUmodule module, const char *name) {
    ENTER;
    *address = (uintptr_t)variable(checked(&modules, module), name, bytes);
    return *address ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}
