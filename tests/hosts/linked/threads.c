/* Threads that are cancelled, or have little stack. */
#include <pthread.h>
#include <ucontext.h>

#include "gpu.h"

static Gpu gpu;
static CUstream stuck;

static void say_cleaned_up(void *) { printf("cleaned up\n"); }

static void *wait_for_ever(void *) {
    pthread_cleanup_push(say_cleaned_up, NULL);
    CHECK(cuCtxSetCurrent(gpu.context));
    if (variant_is("stream")) cuStreamSynchronize(stuck);
    if (variant_is("context")) cuCtxSynchronize();
    if (variant_is("copy")) cuMemcpyDtoH(&(Sum){0}, (CUdeviceptr)gpu.sum, sizeof(Sum));
    pthread_cleanup_pop(false);
    return NULL;
}

SCENARIO(cancel_a_wait) {
    gpu = start();
    Sum *flag = new_sum();
    pthread_t thread;
    void *result;
    launch(gpu.add, gpu.sum, stuck, 1);
    CHECK(cuStreamWaitValue32(stuck, (CUdeviceptr)flag, 1, CU_STREAM_WAIT_VALUE_GEQ));
    CHECK(pthread_create(&thread, NULL, wait_for_ever, NULL));
    usleep(50000);
    CHECK(pthread_cancel(thread) || pthread_join(thread, &result));
    EXPECT(result == PTHREAD_CANCELED);
    *flag = 1;
    finish(gpu.sum);
}

static void use_the_gpu(void) {
    CHECK(cuCtxSetCurrent(gpu.context));
    launch(function_named(gpu.module, "add_too"), gpu.sum, NULL, 5);
    CHECK(cuStreamSynchronize(NULL));
}

static void *use_the_gpu_on_a_thread(void *) { return use_the_gpu(), NULL; }

/* The process's first launch is made on a `thread` or a `coroutine` with the smallest stack that a thread can have. */
SCENARIO(small_stack) {
    const size_t bytes = sysconf(_SC_THREAD_STACK_MIN);
    gpu = start();
    /* Writing the driver's log for the first time takes stack too. */
    dprintf(STDERR_FILENO, "%s", "");
    if (variant_is("thread")) {
        pthread_attr_t attributes;
        pthread_t thread;
        CHECK(pthread_attr_init(&attributes) || pthread_attr_setstacksize(&attributes, bytes));
        CHECK(pthread_create(&thread, &attributes, use_the_gpu_on_a_thread, NULL) || pthread_join(thread, NULL));
    } else {
        /* The zeroes below the stack show whether it overflowed. */
        char *memory = calloc(1 << 20, 1), *stack = memory + (1 << 20) - bytes;
        ucontext_t caller, coroutine;
        CHECK(getcontext(&coroutine));
        coroutine.uc_stack = (stack_t){.ss_sp = stack, .ss_size = bytes};
        coroutine.uc_link = &caller;
        makecontext(&coroutine, use_the_gpu, 0);
        CHECK(swapcontext(&caller, &coroutine));
        for (char *byte = memory; byte < stack; byte++) EXPECT(*byte == 0);
    }
    finish(gpu.sum);
}
