/* Another preloaded tool, which wraps the exported cuLaunchKernel and prints each launch. */
#include <cuda.h>
#include <dlfcn.h>
#include <stdio.h>

static typeof(cuLaunchKernel) *next;

static void *find_next(void) { return dlsym(RTLD_NEXT, "cuLaunchKernel"); }

/* The driver may be loaded only later. */
__attribute__((constructor)) static void construct(void) { next = find_next(); }

CUresult cuLaunchKernel(CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                        unsigned bz, unsigned shared, CUstream stream, void **parameters, void **extra) {
    if (!next) next = find_next();
    puts("interposed");
    return next(function, gx, gy, gz, bx, by, bz, shared, stream, parameters, extra);
}
