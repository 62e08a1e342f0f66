/* Another preloaded tool, which hooks dlsym to wrap cuLaunchKernel and prints each launch.
 * Like most of its kind, it goes straight to glibc's dlsym and not to the next one. */
#include <cuda.h>
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#ifdef __aarch64__
#define FIRST_VERSION "GLIBC_2.17"
#else
#define FIRST_VERSION "GLIBC_2.2.5"
#endif

static typeof(cuLaunchKernel) *wrapped;

static CUresult wrapper(CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                        unsigned bz, unsigned shared, CUstream stream, void **parameters, void **extra) {
    puts("interposed");
    return wrapped(function, gx, gy, gz, bx, by, bz, shared, stream, parameters, extra);
}

void *dlsym(void *handle, const char *name) {
    typeof(dlsym) *real = dlvsym(RTLD_NEXT, "dlsym", FIRST_VERSION);
    void *found = real(handle, name);
    if (!found || strcmp(name, "cuLaunchKernel")) return found;
    wrapped = found;
    return wrapper;
}
