/* A dynamically linked musl program, such as a job script might call. */
#include <dlfcn.h>
#include <pthread.h>
#include <sys/wait.h>

#include "../scenario.h"

static _Thread_local int own;
extern int cuLaunchKernel() __attribute__((weak));

static void *look_up(void *name) {
    EXPECT(own++ == 0);
    return dlsym(RTLD_DEFAULT, name);
}

/* The first look-ups come from several threads at once. */
SCENARIO(threads_and_forks) {
    pthread_t threads[8];
    for (int i = 0; i < 8; i++) CHECK(pthread_create(&threads[i], NULL, look_up, "puts"));
    for (int i = 0; i < 8; i++) {
        void *found;
        CHECK(pthread_join(threads[i], &found));
        EXPECT(found == puts);
    }
    pthread_attr_t attributes;
    size_t stack;
    CHECK(pthread_attr_init(&attributes) || pthread_attr_getstacksize(&attributes, &stack));
    int status;
    if (!fork()) exit(look_up("puts") == puts ? 7 : 1);
    EXPECT(wait(&status) > 0);
    printf("child %d, stack %zu, threads %d, region %d\n", WEXITSTATUS(status), stack, thread_count(), has_a_region());
    exit(3);
}

/* Two libraries each wrap a function, and find what they wrap with RTLD_NEXT. */
SCENARIO(libraries) {
    EXPECT(dlopen(built("libmusl-outer.so"), RTLD_NOW | RTLD_GLOBAL));
    int (*depth)(int) = dlsym(RTLD_DEFAULT, "chain_depth");
    EXPECT(!dlerror() && dlsym(RTLD_NEXT, "puts") == puts);
    printf("depth %d\n", depth(0));
    EXPECT(!dlsym(RTLD_DEFAULT, "missing"));
    puts(dlerror());
}

/* Without a driver the hooks must not be found, and with one they must not hide its functions. */
SCENARIO(driver) {
    EXPECT(!cuLaunchKernel && !dlsym(RTLD_DEFAULT, "cuLaunchKernel"));
    puts(dlerror());
    void *driver = dlopen(built("libmusl-driver.so"), RTLD_NOW | RTLD_GLOBAL);
    void *(*own_address)(void) = dlsym(driver, "cuLaunchKernel");
    EXPECT(own_address && own_address() == own_address && dlsym(RTLD_DEFAULT, "cuLaunchKernel") == own_address);
    printf("threads %d, region %d\n", thread_count(), has_a_region());
}
