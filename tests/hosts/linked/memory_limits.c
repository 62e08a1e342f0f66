/* Programs under `ulimit -v` or `ulimit -d`, as their first argument says: "addresses" or "data". */
#include <sys/mman.h>
#include <sys/resource.h>

#include "gpu.h"

static const size_t MIB = 1 << 20;

static void leave_headroom(size_t bytes) {
    size_t addresses, data;
    FILE *statm = fopen("/proc/self/statm", "r");
    EXPECT(fscanf(statm, "%zu %*u %*u %*u %*u %zu", &addresses, &data) == 2);
    fclose(statm);
    size_t limit = (variant_is("data") ? data : addresses) * getpagesize() + bytes;
    CHECK(setrlimit(variant_is("data") ? RLIMIT_DATA : RLIMIT_AS, &(struct rlimit){limit, limit}));
}

/* Arguments: the kind of limit, the headroom in MiB, whether to set it "before" or "after" CUDA starts, and the MiB to
 * spare. It then allocates all of the headroom but those. */
SCENARIO(allocate_under_limit) {
    size_t headroom = atoi(arguments[1]) * MIB, spare = atoi(arguments[3]) * MIB;
    if (!strcmp(arguments[2], "before")) leave_headroom(headroom);
    Gpu gpu = start();
    if (!strcmp(arguments[2], "after")) leave_headroom(headroom);
    launch(gpu.add, gpu.sum, NULL, 3);
    finish(gpu.sum);
    usleep(50000);
    printf("allocated: %d\n", malloc(headroom - spare) != NULL);
}

/* It exhausts its memory, and then makes a call for which warpmeter allocates. */
SCENARIO(exhaust_memory) {
    leave_headroom(4096 * MIB);
    Gpu gpu = start();
    CUfunction other = function_named(gpu.module, "add_too");
    launch(gpu.add, gpu.sum, NULL, 3);
    finish(gpu.sum);
    for (size_t bytes = 4096 * MIB; bytes >= 4096; bytes /= 2)
        while (mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0) != MAP_FAILED) {}
    for (size_t bytes = 1024; bytes > 0; bytes -= 8)
        while (malloc(bytes)) {}
    CHECK(cuModuleGetFunction(&other, gpu.module, "add_too"));
    puts("still running");
}
