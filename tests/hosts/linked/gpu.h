/* What the scenarios that link to the driver share. */
#pragma once

#include <cuda.h>

#include "../scenario.h"

typedef unsigned long long Sum;

typedef struct {
    CUcontext context;
    CUmodule module;
    CUfunction add;
    /* In pinned memory, and zero at first. */
    Sum *sum;
} Gpu;

/* The first device's primary context, with the kernels loaded. */
Gpu start(void);
CUcontext enter_primary(CUdevice device);
/* Loads the kernels into the current context. */
Gpu load(void);
Sum *new_sum(void);
CUstream new_stream(void);
CUfunction function_named(CUmodule module, const char *name);
/* Waits for the current context, and prints the sum. */
void finish(const Sum *sum);
double seconds_now(void);
/* Runs `work` on this many threads, and waits for them. */
void on_threads(int count, void *(*work)(void *), void *argument);

/* Each launch has 8 warps. It is inline, so that a file's choice of default stream applies. */
static inline void launch(CUfunction function, Sum *sum, CUstream stream, unsigned times) {
    for (unsigned amount = 1; amount <= times; amount++)
        CHECK(cuLaunchKernel(function, 4, 1, 1, 64, 1, 1, 0, stream, (void *[]){&sum, &amount}, NULL));
}
