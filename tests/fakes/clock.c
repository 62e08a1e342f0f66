// Preloaded, it steps a process's clocks. The file that FAKE_CLOCK names has two numbers of seconds: what to add to the
// wall clock, and what to add to the monotonic one.
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *time) {
    int result = syscall(SYS_clock_gettime, clock, time);
    const char *path = getenv("FAKE_CLOCK");
    int file = path ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (file < 0) return result;
    char text[64] = {0};
    long wall = 0, monotonic = 0;
    if (read(file, text, sizeof text - 1) > 0) sscanf(text, "%ld %ld", &wall, &monotonic);
    close(file);
    if (clock == CLOCK_REALTIME) time->tv_sec += wall;
    if (clock == CLOCK_MONOTONIC) time->tv_sec += monotonic;
    return result;
}
