/* The driver's start and shutdown, its global lock, and its pools of handles. */
#include <pthread.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "fake.h"

static const uint64_t DEADLOCK_TIMEOUT_NANOS = 30000000000;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic pid_t owner;
static _Atomic bool shut_down;
static _Thread_local const char *current_call;

void misuse(const char *what) {
    fprintf(stderr, "fake driver: %s: %s\n", current_call, what);
    abort();
}

static void shut_down_at_exit(void) { shut_down = true; }

CUresult cuInit(unsigned flags) {
    pid_t nobody = 0;
    if (flags) return CUDA_ERROR_INVALID_VALUE;
    if (__atomic_compare_exchange_n(&owner, &nobody, getpid(), false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST))
        atexit(shut_down_at_exit);
    ENTER;
    return device_count() ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDriverGetVersion(int *version) {
    *version = CUDA_VERSION;
    return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char **text) {
    *text = error == CUDA_ERROR_NO_DEVICE ? "no device" : NULL;
    return *text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult enter(const char *call) {
    current_call = call;
    /* A child that was forked after cuInit cannot use the driver. */
    if (owner != getpid()) return CUDA_ERROR_NOT_INITIALIZED;
    /* The CUDA runtime unloads its code from exit handlers, whatever their order. */
    if (shut_down && strstr(call, "Unload")) return CUDA_ERROR_DEINITIALIZED;
    if (shut_down) misuse("the driver has shut down");
    pthread_mutex_lock(&lock);
    run_due_work();
    return CUDA_SUCCESS;
}

void leave(const CUresult *entered) {
    if (*entered == CUDA_SUCCESS) pthread_mutex_unlock(&lock);
}

uint64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000ull + time.tv_nsec;
}

void sleep_unlocked(uint64_t since) {
    if (now() - since > DEADLOCK_TIMEOUT_NANOS) misuse("deadlock");
    pthread_mutex_unlock(&lock);
    usleep(50);
    if (shut_down) misuse("the driver shut down during the call");
    pthread_mutex_lock(&lock);
}

bool twins_have_defect(const char *defect) {
    const char *wanted = getenv("FAKE_CUDA_TWINS");
    return wanted && !strcmp(wanted, defect);
}

void *create(Pool *pool) {
    size_t index = 0;
    while (index < pool->used && pool->objects[index * pool->size]) index++;
    if (index == pool->capacity) misuse("too many objects of one kind: a leak?");
    if (index == pool->used) pool->used++;
    bool *alive = memset(pool->objects + index * pool->size, 0, pool->size);
    *alive = true;
    return alive;
}

bool is_from(const Pool *pool, const void *handle) {
    uintptr_t offset = (uintptr_t)handle - (uintptr_t)pool->objects;
    return offset < pool->used * pool->size && offset % pool->size == 0;
}

void *checked(const Pool *pool, void *handle) {
    if (!is_from(pool, handle) || !*(bool *)handle) misuse(pool->stale_handle_message);
    return handle;
}
