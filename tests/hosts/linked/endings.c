/* Programs that end while warpmeter's thread is still there. */
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>

#include "gpu.h"

static Gpu gpu;

/* Launches kernels from PTX until the fake compiler is busy on warpmeter's thread. */
static void start_a_compilation(void) {
    gpu = start();
    for (int round = 0; access("compiling", F_OK); round++) {
        if (round < 8) CHECK(cuModuleLoad(&gpu.module, built("kernels.ptx")));
        launch(function_named(gpu.module, "add"), gpu.sum, NULL, 3);
        CHECK(cuCtxSynchronize());
        usleep(5000);
    }
}

SCENARIO(end_during_compilation) {
    start_a_compilation();
    puts("ending");
    if (variant_is("pthread_exit")) pthread_exit(NULL);
    exit(3);
}

static void report_exit(void) {
    sigset_t blocked;
    CHECK(pthread_sigmask(SIG_BLOCK, NULL, &blocked));
    printf("exit handler, with SIGTERM blocked: %d\n", sigismember(&blocked, SIGTERM));
}

static void *launch_after_main(void *) {
    usleep(200000);
    if (gpu.context) CHECK(cuCtxSetCurrent(gpu.context));
    else gpu = start();
    launch(gpu.add, gpu.sum, NULL, 3);
    finish(gpu.sum);
    usleep(200000);
    puts("the last thread ends");
    return NULL;
}

static void *fork_and_end_there(void *) {
    int status;
    pid_t child = fork();
    if (child == 0) {
        launch_after_main(NULL);
        return NULL;
    }
    /* Only SIGKILL ends a child whose threads block every signal. */
    for (int round = 0; waitpid(child, &status, WNOHANG) != child; round++) {
        if (round == 1000) kill(child, SIGKILL);
        usleep(10000);
    }
    printf("child's status %d\n", status);
    return NULL;
}

/* Its argument says who uses CUDA first: the "main" thread, a "later" one, or a "child" that another thread forks. */
SCENARIO(main_thread_ends_first) {
    pthread_t thread;
    atexit(report_exit);
    if (variant_is("main")) {
        gpu = start();
        launch(gpu.add, gpu.sum, NULL, 1);
    }
    CHECK(pthread_create(&thread, NULL, variant_is("child") ? fork_and_end_there : launch_after_main, NULL));
    pthread_exit(NULL);
}
