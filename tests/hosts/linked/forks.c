/* Forks on one thread, while another uses CUDA. */
#include <dlfcn.h>
#include <pthread.h>
#include <sys/wait.h>

#include "gpu.h"

enum { HANG_SECONDS = 10 };

static _Atomic bool is_done;

/* The child has hung if it ends by its alarm. */
static void in_a_child(void (*work)(void)) {
    int status;
    pid_t child = fork();
    if (child == 0) alarm(HANG_SECONDS), work(), exit(0);
    EXPECT(waitpid(child, &status, 0) == child && status == 0);
}

static void open_a_library(void) { EXPECT(dlopen(built("libinner.so"), RTLD_NOW)); }

static void *keep_forking(void *) {
    while (!is_done) in_a_child(open_a_library);
    return NULL;
}

/* With the argument "heap", the plugin loads a copy of its image from the heap. */
SCENARIO(forks_among_first_launches) {
    pthread_t forker;
    enter_primary(0);
    Sum *sum = new_sum();
    CUfunction (*load_add)(bool on_heap) = dlsym(dlopen(built("libplugin.so"), RTLD_NOW), "load_add");
    CHECK(pthread_create(&forker, NULL, keep_forking, NULL));
    for (int round = 0; round < 10; round++) launch(load_add(variant_is("heap")), sum, NULL, 1);
    is_done = true;
    CHECK(pthread_join(forker, NULL));
    finish(sum);
}

static void *look_up(void *) {
    void *function;
    CHECK(cuGetProcAddress("cuLaunchKernel", &function, CUDA_VERSION, 0, NULL));
    return NULL;
}

static void use_cuda(void) {
    Gpu gpu = start();
    launch(gpu.add, gpu.sum, NULL, 3);
    finish(gpu.sum);
}

SCENARIO(fork_during_first_call) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, look_up, NULL));
    usleep(10000);
    in_a_child(use_cuda);
    CHECK(pthread_join(thread, NULL));
}

static void *use_cuda_soon(void *) {
    usleep(30000);
    use_cuda();
    return NULL;
}

SCENARIO(fork_in_a_constructor) {
    pthread_t thread;
    /* Its call is the process's first, in which warpmeter waits for the loader's lock in a `dlopen`. */
    CHECK(pthread_create(&thread, NULL, use_cuda_soon, NULL));
    EXPECT(dlopen(built("libforking-constructor.so"), RTLD_NOW));
    CHECK(pthread_join(thread, NULL));
}
