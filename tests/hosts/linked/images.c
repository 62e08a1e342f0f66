/* The ways to load code, to find a kernel in it, and to unload it. */
#include <dlfcn.h>
#include <sys/mman.h>

#include "gpu.h"

enum { MAX_IMAGE_BYTES = 1 << 20 };

static void *read_image(const char *name) {
    void *image = mmap(NULL, MAX_IMAGE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    FILE *file = fopen(built(name), "rb");
    EXPECT(file && fread(image, 1, MAX_IMAGE_BYTES, file) < MAX_IMAGE_BYTES);
    fclose(file);
    return image;
}

static CUfunction kernel_named(CUlibrary library, const char *name) {
    CUkernel kernel;
    CHECK(cuLibraryGetKernel(&kernel, library, name));
    return (CUfunction)kernel;
}

static CUlibrary load_library(const char *name) {
    CUlibrary library;
    CHECK(cuLibraryLoadFromFile(&library, built(name), NULL, NULL, 0, NULL, NULL, 0));
    return library;
}

/* Its arguments are a call and a file. The image cannot be read once it is loaded. */
SCENARIO(load_by) {
    enter_primary(0);
    void *image = read_image(arguments[1]);
    struct { int magic, version; void *fatbin, *unused; } wrapper = {0x466243B1, 1, image, NULL};
    CUjit_option option = CU_JIT_MAX_REGISTERS;
    CUmodule module = NULL;
    CUlibrary library = NULL;
    if (variant_is("file")) CHECK(cuModuleLoad(&module, built(arguments[1])));
    if (variant_is("data")) CHECK(cuModuleLoadData(&module, image));
    if (variant_is("options")) CHECK(cuModuleLoadDataEx(&module, image, 1, &option, &(void *){(void *)64}));
    if (variant_is("fatbinary")) CHECK(cuModuleLoadFatBinary(&module, image));
    if (variant_is("library")) CHECK(cuLibraryLoadData(&library, image, NULL, NULL, 0, NULL, NULL, 0));
    if (variant_is("wrapper")) CHECK(cuLibraryLoadData(&library, &wrapper, NULL, NULL, 0, NULL, NULL, 0));
    if (variant_is("library-file")) library = load_library(arguments[1]);
    CHECK(mprotect(image, MAX_IMAGE_BYTES, PROT_NONE));
    Sum *sum = new_sum();
    launch(module ? function_named(module, "add") : kernel_named(library, "add"), sum, NULL, 2);
    finish(sum);
}

static long resident_mebibytes(void) {
    long pages;
    FILE *file = fopen("/proc/self/statm", "r");
    EXPECT(file && fscanf(file, "%*d %ld", &pages) == 1 && !fclose(file));
    return pages * getpagesize() >> 20;
}

/* No twin can be loaded, since a stream of the second GPU waits throughout. The modules come to 120 MiB. */
SCENARIO(unload_while_never_idle) {
    FILE *padded = fopen("padded.cubin", "wb");
    EXPECT(padded && fwrite(read_image("kernels.cubin"), MAX_IMAGE_BYTES, 1, padded) && !fclose(padded));
    CHECK(truncate("padded.cubin", 3 << 20));
    enter_primary(1);
    Sum *release = new_sum(), *sum = new_sum();
    CHECK(cuStreamWaitValue32(new_stream(), (CUdeviceptr)release, 1, CU_STREAM_WAIT_VALUE_GEQ));
    enter_primary(0);
    const long before = resident_mebibytes();
    for (int round = 0; round < 40; round++) {
        CUmodule module;
        CHECK(cuModuleLoad(&module, "padded.cubin"));
        CUfunction add = function_named(module, "add");
        for (int i = 0; i < 100; i++) launch(add, sum, NULL, 1), CHECK(cuCtxSynchronize());
        CHECK(cuModuleUnload(module));
    }
    EXPECT(resident_mebibytes() - before < 60);
    *release = 1;
}

SCENARIO(load_rejected) {
    Gpu gpu = start();
    CUmodule module;
    CUfunction function;
    printf("%d\n", cuModuleLoadData(&module, "no image at all"));
    printf("%d\n", cuModuleLoad(&module, "no such file"));
    printf("%d\n", cuModuleGetFunction(&function, gpu.module, "no such kernel"));
    launch(gpu.add, gpu.sum, NULL, 1);
    finish(gpu.sum);
}

SCENARIO(handles_by_every_route) {
    Gpu gpu = start();
    CUlibrary library = load_library("kernels.cubin"), listed = load_library("kernels.cubin");
    CUfunction of_kernel, functions[16] = {};
    CUkernel kernels[16] = {};
    CUmodule module;
    CHECK(cuKernelGetFunction(&of_kernel, (CUkernel)kernel_named(library, "add")));
    CHECK(cuLibraryGetModule(&module, library));
    launch(kernel_named(library, "add"), gpu.sum, NULL, 1);
    launch(of_kernel, gpu.sum, NULL, 2);
    launch(function_named(module, "add_too"), gpu.sum, NULL, 4);

    CHECK(cuModuleEnumerateFunctions(functions, 16, gpu.module));
    CHECK(cuLibraryEnumerateKernels(kernels, 16, listed));
    for (int i = 0; functions[i]; i++) {
        const char *name;
        CHECK(cuFuncGetName(&name, functions[i]));
        if (strcmp(name, "add_too")) continue;
        launch(functions[i], gpu.sum, NULL, 8);
        launch((CUfunction)kernels[i], gpu.sum, NULL, 16);
    }
    finish(gpu.sum);
}

/* There are more rounds than the fake driver can hold modules, so this fails unless twins are unloaded too. */
SCENARIO(unload_and_reuse) {
    enter_primary(0);
    Sum *sum = new_sum();
    CUfunction first = NULL;
    for (int round = 0; round < 150; round++) {
        const char *name = round % 3 ? "add" : "add_too";
        CUmodule module = NULL;
        CUlibrary library = variant_is("library") ? load_library("kernels.cubin") : NULL;
        if (!library) CHECK(cuModuleLoad(&module, built("kernels.cubin")));
        CUfunction function = library ? kernel_named(library, name) : function_named(module, name);
        EXPECT(function == (first = first ?: function));
        launch(function, sum, NULL, 2);
        CHECK(library ? cuLibraryUnload(library) : cuModuleUnload(module));
    }
    finish(sum);
}

/* `factor` changes in stream order, and `total` lives on from one launch to the next. */
SCENARIO(variables) {
    Gpu gpu = start();
    CUlibrary library = variant_is("library") ? load_library("kernels.cubin") : NULL;
    CUfunction stateful = library ? kernel_named(library, "stateful") : function_named(gpu.module, "stateful");
    CUdeviceptr factor;
    CHECK(library ? cuLibraryGetGlobal(&factor, NULL, library, "factor")
                  : cuModuleGetGlobal(&factor, NULL, gpu.module, "factor"));
    for (unsigned value = 1; value <= 1000; value *= 10) {
        CHECK(cuMemsetD32Async(factor, value, 1, NULL));
        launch(stateful, gpu.sum, NULL, 2);
    }
    finish(gpu.sum);
}

/* Its arguments are where the plugin keeps its image, and the plugin's file. */
SCENARIO(plugin) {
    enter_primary(0);
    void *plugin = dlopen(built(arguments[1]), RTLD_NOW);
    EXPECT(plugin);
    CUfunction (*load_add)(bool on_heap) = dlsym(plugin, "load_add");
    CUfunction add = load_add(variant_is("heap"));
    if (variant_is("closed")) CHECK(dlclose(plugin));
    Sum *sum = new_sum();
    launch(add, sum, NULL, 3);
    finish(sum);
}
