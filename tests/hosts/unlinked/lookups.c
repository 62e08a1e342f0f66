/* Programs that find the driver at run time, as the CUDA runtime does. */
#include <cuda.h>
#include <cudaTypedefs.h>
#include <dlfcn.h>

#include "../scenario.h"

enum { FUTURE = 14000 };

static void *handle;
static PFN_cuGetProcAddress_v11030 first_version;
static PFN_cuGetProcAddress_v12000 second_version;
static int version = 12000;
static cuuint64_t flags;

static void *open_driver(int mode) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW | mode);
    EXPECT(driver);
    return driver;
}

static void *look_up(const char *name) {
    void *found = NULL;
    if (second_version) CHECK(second_version(name, &found, version, flags, NULL));
    else if (first_version) CHECK(first_version(name, &found, version, flags));
    else found = dlsym(handle, name);
    return found;
}

/* A second look-up must give the same. */
static void *find(const char *name) {
    void *found = look_up(name);
    EXPECT(found && !dlerror() && found == look_up(name));
    return found;
}

#define CALL(name, ...) CHECK(((typeof(name) *)find(#name))(__VA_ARGS__))

/* Three launches on the null stream. */
static void work(void) {
    CUcontext context;
    CUmodule module;
    CUfunction add;
    unsigned long long *sum;
    CALL(cuInit, 0);
    CALL(cuDevicePrimaryCtxRetain, &context, 0);
    CALL(cuCtxSetCurrent, context);
    CALL(cuMemHostAlloc, (void **)&sum, sizeof *sum, 0);
    CALL(cuModuleLoad, &module, built("kernels.cubin"));
    CALL(cuModuleGetFunction, &add, module, "add");
    *sum = 0;
    for (unsigned amount = 1; amount <= 3; amount++)
        CALL(cuLaunchKernel, add, 4, 1, 1, 64, 1, 1, 0, NULL, (void *[]){&sum, &amount}, NULL);
    CALL(cuStreamSynchronize, NULL);
    printf("sum %llu\n", *sum);
}

SCENARIO(by_dlsym) {
    handle = open_driver(variant_is("local") ? RTLD_LOCAL : RTLD_GLOBAL);
    if (variant_is("default")) handle = RTLD_DEFAULT;
    if (variant_is("program")) handle = dlopen(NULL, RTLD_NOW);
    work();
}

SCENARIO(by_proc_address) {
    handle = open_driver(RTLD_LOCAL);
    if (variant_is("first") || variant_is("first-itself")) first_version = find("cuGetProcAddress"), version = 11080;
    else second_version = find("cuGetProcAddress_v2");
    if (variant_is("first-itself")) first_version = find("cuGetProcAddress");
    if (variant_is("second-itself")) second_version = find("cuGetProcAddress");
    if (variant_is("future")) version = FUTURE;
    work();
}

/* One name means two functions in one process. */
SCENARIO(by_both_default_streams) {
    handle = open_driver(RTLD_LOCAL);
    second_version = find("cuGetProcAddress_v2");
    const cuuint64_t all[] = {CU_GET_PROC_ADDRESS_LEGACY_STREAM, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM, 0};
    for (int i = 0; i < 3; i++) flags = all[i], work();
}

SCENARIO(by_version) {
    handle = open_driver(RTLD_LOCAL);
    second_version = find("cuGetProcAddress_v2");
    work();
    CHECK(((PFN_cuCtxSynchronize_v2000)find("cuCtxSynchronize"))());
    version = 13000;
    CHECK(((PFN_cuCtxSynchronize_v13000)find("cuCtxSynchronize"))(NULL));
    version = FUTURE;
    CHECK(((CUresult(*)(long, long, long, long, long, long, long))find("cuLaunchKernelEx"))(1, 2, 3, 4, 5, 6, 7));

    const char *missing[] = {"cuLaunchKernelEx", "cuLaunchGrid", "cuNoSuchThing"};
    for (int i = 0; i < 3; i++) {
        void *found;
        CUdriverProcAddressQueryResult result;
        CHECK(second_version(missing[i], &found, 11000, 0, &result));
        printf("%p %d\n", found, result);
    }
}

SCENARIO(driver_closed_and_opened) {
    for (int round = 0; round < 2; round++) {
        handle = open_driver(RTLD_LOCAL);
        work();
        CHECK(dlclose(handle));
    }
}

static void expect_missing(void *where, const char *name) {
    for (int round = 0; round < 2; round++) EXPECT(!dlsym(where, name) && strstr(dlerror() ?: "", name) && !dlerror());
}

/* A program may ask like this whether CUDA is there, and which version. */
SCENARIO(missing_symbols) {
    if (variant_is("global")) expect_missing(open_driver(RTLD_GLOBAL), "cuLaunchGrid");
    void *scopes[] = {RTLD_DEFAULT, dlopen(NULL, RTLD_NOW), dlopen("libm.so.6", RTLD_NOW)};
    for (int i = 0; i < 3; i++) {
        expect_missing(scopes[i], variant_is("global") ? "cuLaunchGrid" : "cuLaunchKernel");
        expect_missing(scopes[i], "cudnnCreate");
    }
}

/* The driver is in the plugin's scope alone, and the plugin calls it by name. */
SCENARIO(driver_behind_a_plugin) {
    handle = dlopen(built("libplugin.so"), RTLD_LOCAL | (variant_is("lazy") ? RTLD_LAZY : RTLD_NOW));
    EXPECT(handle);
    work();
    EXPECT(((CUfunction(*)(bool))find("load_add"))(false));
    EXPECT(((bool (*)(void))find("sees_the_driver"))());
}
