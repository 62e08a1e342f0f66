/* Code that belongs to no context, and gets a module in each that uses it. */
#include "fake.h"

typedef struct CUkern_st {
    bool alive;
    Library *library;
    int index;
} Kernel;

static POOL(libraries, Library, 32);
static POOL(kernels, Kernel, 256);

static Module *module_of(Library *library, Context *context) {
    checked(&libraries, library);
    EACH(Module, module, modules) if (module->library == library && module->context == owner_of(context)) return module;
    return add_module(context, &library->cubin, library);
}

static Kernel *kernel_of(Library *library, int index) {
    EACH(Kernel, kernel, kernels) if (kernel->library == library && kernel->index == index) return kernel;
    Kernel *kernel = create(&kernels);
    *kernel = (Kernel){true, library, index};
    return kernel;
}

bool is_kernel(const void *handle) { return is_from(&kernels, handle); }

Function *resolve(void *handle, Context *context) {
    if (!is_kernel(handle)) return checked(&functions, handle);
    Kernel *kernel = checked(&kernels, handle);
    Module *module = module_of(kernel->library, context);
    return function_of(module, &module->cubin.kernels[kernel->index]);
}

static CUresult load(CUlibrary *library, const void *image) {
    Cubin cubin;
    CUresult status = image ? read_image(&cubin, image) : CUDA_ERROR_FILE_NOT_FOUND;
    if (!status) *(*library = create(&libraries)) = (Library){true, cubin};
    return status;
}

CUresult cuLibraryLoadData(CUlibrary *library, const void *image, CUjit_option *, void **, unsigned, CUlibraryOption *,
                           void **, unsigned) {
    ENTER;
    return load(library, image);
}

CUresult cuLibraryLoadFromFile(CUlibrary *library, const char *path, CUjit_option *, void **, unsigned,
                               CUlibraryOption *, void **, unsigned) {
    ENTER;
    char *image = read_file(path);
    CUresult status = load(library, image);
    free(image);
    return status;
}

CUresult cuLibraryUnload(CUlibrary library) {
    ENTER;
    checked(&libraries, library);
    EACH(Module, module, modules) {
        if (module->library != library) continue;
        WAIT_UNTIL(is_idle(module->context->device));
        end_module(module);
    }
    EACH(Kernel, kernel, kernels) if (kernel->library == library) kernel->alive = false;
    free(library->cubin.file);
    library->alive = false;
    return CUDA_SUCCESS;
}

CUresult cuLibraryGetKernel(CUkernel *kernel, CUlibrary library, const char *name) {
    ENTER;
    checked(&libraries, library);
    int index = find_kernel(&library->cubin, name);
    if (index < 0) return CUDA_ERROR_NOT_FOUND;
    *kernel = kernel_of(library, index);
    return CUDA_SUCCESS;
}

CUresult cuLibraryEnumerateKernels(CUkernel *list, unsigned capacity, CUlibrary library) {
    ENTER;
    checked(&libraries, library);
    for (int i = 0; i < library->cubin.kernel_count && i < (int)capacity; i++) list[i] = kernel_of(library, i);
    return CUDA_SUCCESS;
}

CUresult cuLibraryGetModule(CUmodule *module, CUlibrary library) {
    ENTER;
    *module = module_of(library, current());
    return CUDA_SUCCESS;
}

CUresult cuLibraryGetGlobal(CUdeviceptr *address, size_t *bytes, CUlibrary library, const char *name) {
    ENTER;
    *address = (uintptr_t)variable(module_of(library, current()), name, bytes);
    return *address ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuKernelGetFunction(CUfunction *function, CUkernel kernel) {
    ENTER;
    if (!is_kernel(kernel)) return CUDA_ERROR_INVALID_HANDLE;
    *function = resolve(kernel, current());
    return CUDA_SUCCESS;
}

/* It takes effect in the current context, which must be on that device. */
CUresult cuKernelSetCacheConfig(CUkernel kernel, CUfunc_cache preference, CUdevice) {
    ENTER;
    resolve(kernel, current())->cache = preference;
    return CUDA_SUCCESS;
}

CUresult cuKernelGetLibrary(CUlibrary *library, CUkernel kernel) {
    ENTER;
    if (!is_kernel(kernel)) return CUDA_ERROR_INVALID_HANDLE;
    checked(&kernels, kernel);
    *library = kernel->library;
    return CUDA_SUCCESS;
}
