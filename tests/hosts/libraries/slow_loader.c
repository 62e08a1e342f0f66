/* Widens the races between warpmeter and a fork: it delays warpmeter inside dl_iterate_phdr, which holds the loader's
 * lock, and during its initialisation. */
#include <dlfcn.h>
#include <link.h>
#include <stdbool.h>
#include <string.h>
#include <unistd.h>

enum { DELAY_MICROS = 3000 };

typedef int Callback(struct dl_phdr_info *, size_t, void *);

typedef struct {
    Callback *callback;
    void *argument;
    bool has_slept;
} Visit;

static bool is_warpmeter(void *address) {
    Dl_info object;
    return dladdr(address, &object) && strstr(object.dli_fname, "libwarpmeter");
}

static int visit_slowly(struct dl_phdr_info *info, size_t bytes, void *argument) {
    Visit *visit = argument;
    if (!visit->has_slept) usleep(DELAY_MICROS);
    visit->has_slept = true;
    return visit->callback(info, bytes, visit->argument);
}

int dl_iterate_phdr(Callback *callback, void *argument) {
    typeof(dl_iterate_phdr) *next = dlsym(RTLD_NEXT, "dl_iterate_phdr");
    return next(visit_slowly, &(Visit){callback, argument, !is_warpmeter(__builtin_return_address(0))});
}

char *getenv(const char *name) {
    size_t length = strlen(name);
    if (!strcmp(name, "WARPMETER_LOG")) usleep(10 * DELAY_MICROS);
    for (char **entry = environ; entry && *entry; entry++)
        if (!strncmp(*entry, name, length) && (*entry)[length] == '=') return *entry + length + 1;
    return NULL;
}
