/* What a layer that imitates glibc on musl adds. */
#include <dlfcn.h>

void *dlvsym(void *handle, const char *name, const char *version) {
    (void)version;
    return dlsym(handle, name);
}

const char *gnu_get_libc_version(void) { return "2.17"; }
