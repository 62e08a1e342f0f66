/* What the fakes and the host programs use, and glibc 2.17 lacks. */
#include <sys/syscall.h>
#include <unistd.h>

#define gettid() ((pid_t)syscall(SYS_gettid))
