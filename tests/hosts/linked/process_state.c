/* Programs that notice a library which takes their descriptors, signals or error state. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "gpu.h"

enum { DESCRIPTORS = 256 };
/* Long enough for the library's thread to wake a few times. */
static const useconds_t SLEEP_MICROS = 700000;

/* Closes all descriptors, and reuses their numbers for one socket that holds one byte. If the library used a stale
 * descriptor, it would take that byte or add another. */
SCENARIO(reuse_descriptors) {
    Gpu gpu = start();
    launch(gpu.add, gpu.sum, NULL, 1);
    int ends[2];
    char bytes[2];
    CHECK(close_range(3, ~0u, 0));
    CHECK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends));
    for (int number = ends[1] + 1; number < DESCRIPTORS; number++) EXPECT(dup2(ends[1], number) == number);
    EXPECT(write(ends[0], "x", 1) == 1);
    usleep(SLEEP_MICROS);
    launch(gpu.add, gpu.sum, NULL, 2);
    for (int number = 3; number < DESCRIPTORS; number++) CHECK(fcntl(number, F_GETFD));
    EXPECT(read(ends[1], bytes, 2) == 1 && read(ends[0], bytes, 2) == -1);
    finish(gpu.sum);
}

/* A daemon closes its input, and expects its next file to get that number. */
SCENARIO(low_descriptors) {
    Gpu gpu = start();
    CHECK(close(STDIN_FILENO));
    launch(gpu.add, gpu.sum, NULL, 3);
    for (int i = 0; i < 3; i++) printf("%d\n", open("/dev/null", O_RDONLY));
    finish(gpu.sum);
}

SCENARIO(keep_errno) {
    Gpu gpu = start();
    for (int round = 0; round < 100; round++) {
        errno = EDOM;
        launch(function_named(gpu.module, "add"), gpu.sum, NULL, 1);
        CHECK(cuCtxSynchronize());
        EXPECT(errno == EDOM);
    }
    EXPECT(cuModuleLoad(&(CUmodule){0}, "no such file") && errno == ENOENT);
    finish(gpu.sum);
}

SCENARIO(limited) {
    Gpu gpu = start();
    if (variant_is("file-size")) CHECK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){65536, 65536}));
    if (variant_is("descriptors")) CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){32, 32}));
    if (variant_is("no-descriptors")) CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){3, 3}));
    if (variant_is("other-user")) CHECK(setuid(65534));
    launch(gpu.add, gpu.sum, NULL, 3);
    finish(gpu.sum);
}

/* A signal that the program's only thread blocks stays pending, unless another thread takes it. */
SCENARIO(blocked_signals) {
    Gpu gpu = start();
    sigset_t all, before;
    launch(gpu.add, gpu.sum, NULL, 3);
    sigfillset(&all);
    CHECK(sigprocmask(SIG_BLOCK, &all, &before));
    for (int signal = 1; signal < SIGSYS; signal++) {
        struct sigaction action;
        CHECK(sigaction(signal, NULL, &action));
        printf("%d: blocked %d, handled %d\n", signal, sigismember(&before, signal), action.sa_handler != SIG_DFL);
        if (signal == SIGKILL || signal == SIGSTOP) continue;
        CHECK(kill(getpid(), signal));
        usleep(2000);
        EXPECT(sigtimedwait(&all, NULL, &(struct timespec){}) == signal);
    }
    finish(gpu.sum);
}

SCENARIO(count_threads) {
    Gpu gpu = start();
    launch(gpu.add, gpu.sum, NULL, 3);
    finish(gpu.sum);
    EXPECT(!dlerror());
    printf("threads %d, region %d\n", thread_count(), has_a_region());
}

#ifdef __aarch64__
enum { TRAP_ALL = 0x9F00, ROUND_DOWN = 2 << 22, FLUSH_TO_ZERO = 1 << 24, OVERFLOWED = 4 };

static void enable_fp_traps(void) {
    __builtin_aarch64_set_fpcr(TRAP_ALL | ROUND_DOWN | FLUSH_TO_ZERO);
    __builtin_aarch64_set_fpsr(OVERFLOWED);
}

static unsigned long fp_state(void) {
    return (unsigned long)__builtin_aarch64_get_fpcr() << 32 | __builtin_aarch64_get_fpsr();
}
#else
#include <xmmintrin.h>

static void enable_fp_traps(void) {
    _MM_SET_EXCEPTION_MASK(0);
    _MM_SET_ROUNDING_MODE(_MM_ROUND_DOWN);
}

static unsigned long fp_state(void) { return _mm_getcsr(); }
#endif

/* It traps on floating-point exceptions, as Fortran programs often do. */
SCENARIO(strict_arithmetic) {
    enable_fp_traps();
    unsigned long state = fp_state();
    Gpu gpu = start();
    for (int round = 0; round < 50; round++) {
        launch(gpu.add, gpu.sum, NULL, 20);
        CHECK(cuStreamSynchronize(NULL));
    }
    finish(gpu.sum);
    EXPECT(fp_state() == state);
}
