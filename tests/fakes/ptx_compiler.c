/* A stand-in for libnvidia-ptxjitcompiler.so.1. It is slow, and all PTX compiles to the file FAKE_CUDA_CUBIN.
 * With FAKE_PTX_VERBOSE set, it prints its options. It aborts if it is used during or after its destructors.
 *
 * With FAKE_PTX_BUSY set, a compilation off the main thread makes the file `compiling`, and then never ends. The value
 * says how it passes the time: `sleeping`, `computing`, `allocating`, or `locking` a mutex that its destructor needs. */
#include <fcntl.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { SUCCESS, FAILURE, MAX_CUBIN_BYTES = 1 << 20, COMPILE_MICROS = 50000, LARGE_BLOCK = 8192 };

typedef struct {
    size_t bytes;
    char cubin[MAX_CUBIN_BYTES];
} Compiler;

static _Atomic bool destructed;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static void *_Atomic block;

/* It sleeps, so that a compilation which is still running notices the destruction. */
static void destruct(void) {
    pthread_mutex_lock(&mutex);
    destructed = true;
    pthread_mutex_unlock(&mutex);
    /* This needs the lock of the compiling thread's malloc arena. */
    free(block);
    usleep(2 * COMPILE_MICROS);
}

__attribute__((constructor)) static void construct(void) { atexit(destruct); }

static void check_not_destructed(void) {
    if (!destructed) return;
    fputs("fake driver: its compiler is in use at exit\n", stderr);
    abort();
}

static void compute(int rounds) {
    for (volatile int round = 0; round < rounds; round++) {}
}

static void stay_busy(const char *how) {
    bool sleeps = !strcmp(how, "sleeping"), allocates = !strcmp(how, "allocating"), locks = !strcmp(how, "locking");
    block = malloc(LARGE_BLOCK);
    close(creat("compiling", 0600));
    for (;;) {
        check_not_destructed();
        if (sleeps) usleep(COMPILE_MICROS);
        if (allocates) free(calloc(1, LARGE_BLOCK));
        if (locks) {
            pthread_mutex_lock(&mutex);
            compute(50000000);
            pthread_mutex_unlock(&mutex);
            usleep(COMPILE_MICROS);
        }
        compute(100);
    }
}

int nvPTXCompilerCreate(Compiler **compiler, size_t bytes, const char *ptx) {
    if (strlen(ptx) != bytes || !strstr(ptx, ".version") || !strstr(ptx, ".entry ")) return FAILURE;
    *compiler = calloc(1, sizeof **compiler);
    return SUCCESS;
}

int nvPTXCompilerCompile(Compiler *compiler, int count, const char *const *options) {
    if (getenv("FAKE_PTX_VERBOSE"))
        for (int i = 0; i < count; i++)
            fprintf(stderr, "%s %s%s", i ? "" : "compiling with", options[i], i + 1 < count ? "" : "\n");
    if (getenv("FAKE_PTX_BUSY") && gettid() != getpid()) stay_busy(getenv("FAKE_PTX_BUSY"));
    usleep(COMPILE_MICROS);
    check_not_destructed();
    FILE *file = fopen(getenv("FAKE_CUDA_CUBIN"), "rb");
    compiler->bytes = fread(compiler->cubin, 1, MAX_CUBIN_BYTES, file);
    fclose(file);
    return SUCCESS;
}

int nvPTXCompilerGetCompiledProgramSize(Compiler *compiler, size_t *bytes) {
    *bytes = compiler->bytes;
    return SUCCESS;
}

int nvPTXCompilerGetCompiledProgram(Compiler *compiler, void *cubin) {
    memcpy(cubin, compiler->cubin, compiler->bytes);
    return SUCCESS;
}

int nvPTXCompilerDestroy(Compiler **compiler) {
    free(*compiler);
    *compiler = NULL;
    return SUCCESS;
}
