/* New processes, before and after the use of CUDA. */
#include <sched.h>
#include <signal.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "gpu.h"

static void await_child(pid_t child) {
    int status;
    EXPECT(child > 0 && waitpid(child, &status, 0) == child);
    printf("child's status %d\n", status);
}

static void work(unsigned launches) {
    Gpu gpu = start();
    launch(gpu.add, gpu.sum, NULL, launches);
    finish(gpu.sum);
}

static void exec_a_job(void) { execl("/proc/self/exe", "linked", "launch_times", "5", NULL); }

/* With "looked-up", the parent has found the driver's functions but not started it, as an import may. */
SCENARIO(fork_before_cuda) {
    void *function;
    if (variant_is("looked-up")) CHECK(cuGetProcAddress("cuLaunchKernel", &function, CUDA_VERSION, 0, NULL));
    pid_t child = fork();
    if (child == 0) work(5), exit(0);
    await_child(child);
    work(3);
}

/* The child's launch fails, as it does with the real driver, and it runs the exit handlers. */
SCENARIO(child_after_cuda) {
    Gpu gpu = start();
    launch(gpu.add, gpu.sum, NULL, 1);
    pid_t child = variant_is("clone") ? syscall(SYS_clone, SIGCHLD, NULL, NULL, NULL, NULL) : fork();
    if (child == 0) {
        /* qemu-user ignores MADV_DONTFORK. */
        EXPECT(variant_is("emulated") || !has_a_region());
        printf("%d\n", cuLaunchKernel(gpu.add, 4, 1, 1, 64, 1, 1, 0, NULL, (void *[]){&gpu.sum, &child}, NULL));
        printf("%d\n", cuCtxSynchronize());
        exit(0);
    }
    await_child(child);
    launch(gpu.add, gpu.sum, NULL, 2);
    finish(gpu.sum);
}

SCENARIO(exec_after_cuda) {
    work(3);
    if (variant_is("itself")) exec_a_job();
    pid_t child;
    if (variant_is("vfork")) child = vfork();
    else child = fork();
    if (child == 0) exec_a_job(), _exit(1);
    await_child(child);
}

SCENARIO(many_at_once) {
    int go[2], count = atoi(arguments[0]);
    CHECK(pipe(go));
    for (int i = 0; i < count; i++) {
        if (fork() != 0) continue;
        close(go[1]);
        EXPECT(read(go[0], &(char){0}, 1) == 0);
        work(2);
        exit(0);
    }
    close(go[1]);
    for (int status; count--;) EXPECT(wait(&status) > 0 && status == 0);
}
