/* What the fake CUPTI needs of the driver: the warps that ran in a window. */
#include "fake.h"

static const Context *watched;
static uint64_t warps;

void count_in_window(const Launch *launch, const Context *context) {
    if (context != watched) return;
    if (launch->function->code->role != ORIGINAL) misuse("a twin in a window");
    const unsigned *grid = launch->grid, *block = launch->block;
    warps += (uint64_t)grid[0] * grid[1] * grid[2] * ((block[0] * block[1] * block[2] + 31) / 32);
}

CUresult fake_window_edge(CUcontext context, bool opens, uint64_t *counted) {
    ENTER;
    if (!is_idle(context->device)) misuse("a window's edge, while the GPU has work");
    if (any_capture()) misuse("a window's edge, during a capture");
    *counted = warps, warps = 0, watched = opens ? context : NULL;
    return CUDA_SUCCESS;
}
