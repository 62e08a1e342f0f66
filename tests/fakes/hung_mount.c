/* A preloaded library that makes every folder called "mount" hang, for as long as the file that HUNG names exists. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static void hang_if_in_mount(const char *path) {
    while (strstr(path, "mount/") && access(getenv("HUNG"), F_OK) == 0) usleep(10000);
}

static void hang_if_file_in_mount(int file) {
    char link[32], path[PATH_MAX] = "";
    snprintf(link, sizeof link, "/proc/thread-self/fd/%d", file);
    if (readlink(link, path, sizeof path - 1) > 0) hang_if_in_mount(path);
}

int open64(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    int mode = flags & O_CREAT ? va_arg(rest, int) : 0;
    va_end(rest);
    hang_if_in_mount(path);
    return syscall(SYS_openat, AT_FDCWD, path, flags, mode);
}

int mkdir(const char *path, mode_t mode) {
    hang_if_in_mount(path);
    return syscall(SYS_mkdirat, AT_FDCWD, path, mode);
}

ssize_t write(int file, const void *bytes, size_t count) {
    hang_if_file_in_mount(file);
    return syscall(SYS_write, file, bytes, count);
}

ssize_t pwrite64(int file, const void *bytes, size_t count, off64_t at) {
    hang_if_file_in_mount(file);
    return syscall(SYS_pwrite64, file, bytes, count, at);
}

int close(int file) {
    hang_if_file_in_mount(file);
    return syscall(SYS_close, file);
}
