/* A clock that makes a hook panic: after the first launch, it fails for warpmeter on the program's main thread. */
#include <dlfcn.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static bool has_launched(void) {
    struct stat log;
    return !stat(getenv("FAKE_CUDA_LOG"), &log) && log.st_size > 0;
}

int clock_gettime(clockid_t clock, struct timespec *time) {
    Dl_info caller;
    bool is_ours = dladdr(__builtin_return_address(0), &caller) && strstr(caller.dli_fname, "libwarpmeter");
    bool fails = is_ours && syscall(SYS_gettid) == getpid() && has_launched();
    return syscall(SYS_clock_gettime, fails ? -1 : clock, time);
}
