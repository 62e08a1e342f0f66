/* A stand-in for libcuda.so.1, compiled against NVIDIA's own header.
 *
 * It loads real cubins, and runs the kernels of tests/hosts/kernels.cu as C functions. Each stream is a queue of work
 * with due times. There is no GPU thread: every call of the driver first runs the work that is due, in stream order.
 * Only host functions get a thread. A load waits for the GPU's streams, and copies to the host share one engine.
 * Where the real driver would crash, hang or invalidate a capture, it aborts and says why.
 *
 *   FAKE_CUDA_GPUS   compute capabilities, such as "90,80". UUIDs are those of the fake NVML's GPUs 1, 2...
 *   FAKE_CUDA_CUBIN  the cubin that every fatbin unpacks to and all PTX compiles to
 *   FAKE_CUDA_MICROS each kernel takes this long, by the wall clock too
 *   FAKE_CUDA_LAZY   a function is loaded at its first use, which waits for the GPU as a module's load does
 *   FAKE_CUDA_NARROW_QUERY  a query of the legacy stream ignores the work of blocking streams
 *   FAKE_CUDA_QUERY_MICROS  a query of a stream first waits this long, while other threads' calls go on
 *   FAKE_CUDA_EVENT_QUERY_MICROS  the same for a query of an event
 *   FAKE_CUDA_QUEUE  a stream holds this much work. A launch then waits for room, and queries of the stream wait for it
 *   FAKE_CUDA_LOG    a file that gets a line for each launch: see launches.c
 *   FAKE_CUDA_ASSERTS  a kernel that crashes fails an assertion instead
 *   FAKE_CUDA_TWINS  what goes wrong with twins: "unloadable", "unlaunchable", "spoiled" (invalid counts) or "faulty",
 *                    and for the kernels of `doctor`, "miscounting" or "harmful", or for one of them alone,
 *                    "careless" or "harmful_if_crowded"
 */
#pragma once

/* With this, cuda.h declares every version of a function under its exported name. */
#define __CUDA_API_VERSION_INTERNAL
#include <cuda.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#pragma GCC visibility push(hidden)

enum { MAX_PARAMETERS = 8, MAX_ARGUMENT_BYTES = 128, MAX_SYMBOLS = 48, MAX_NODES = 16 };

/* driver.c */

/* Starts every entry point, and holds the driver's lock until that returns. */
#define ENTER \
    __attribute__((cleanup(leave))) CUresult entered = enter(__func__); \
    if (entered) return entered
CUresult enter(const char *call);
void leave(const CUresult *entered);
/* Polls the condition, and releases the driver's lock between polls. Aborts if it seems to be a deadlock. */
#define WAIT_UNTIL(condition) for (uint64_t since = now(); run_due_work(), !(condition);) sleep_unlocked(since)
void sleep_unlocked(uint64_t since);
uint64_t now(void);
_Noreturn void misuse(const char *what);
bool twins_have_defect(const char *defect);

/* An object pool for one kind of handle. Each object starts with `bool alive`. Freed handles are reused, as the real
 * driver's are. */
typedef struct {
    const char *stale_handle_message;
    char *objects;
    size_t size, capacity, used;
} Pool;
#define POOL(name, Type, capacity) \
    Pool name = {"a dead handle among " #name, (char *)(Type[capacity]){}, sizeof(Type), capacity, 0}
#define EACH(Type, it, pool) \
    for (Type *it = (Type *)pool.objects; it < (Type *)pool.objects + pool.used; it++) if (it->alive)
void *create(Pool *pool);
bool is_from(const Pool *pool, const void *handle);
/* Returns the handle, or aborts if it is not a live object of this pool. */
void *checked(const Pool *pool, void *handle);

/* devices.c and contexts.c */

typedef struct CUctx_st {
    bool alive, primary;
    /* A primary context keeps its handle while it is reset or released, and has no id meanwhile. */
    unsigned long long id;
    int retained;
    CUdevice device;
    CUresult fault;
    /* For a green context: the primary one, which owns its memory and modules. */
    struct CUctx_st *parent;
    /* How many threads are waiting to load code. Launches block while there are any. */
    int loaders;
    /* How many are blocked with its lock held for reading, and how many wait to free memory. Copies block for those. */
    int blocked_calls, freeing;
    /* When its copy engine will have finished the copies that it has accepted. */
    uint64_t copy_engine_free_at;
} Context;

int device_count(void);
/* Its number in the fake NVML. */
int gpu_number(CUdevice device);
Context *current(void);
Context *owner_of(Context *context);
/* Waits for the GPU with the context's lock held for reading, as a launch or a copy does. */
#define BLOCK_UNTIL(context, condition) \
    do { \
        (context)->blocked_calls++; \
        WAIT_UNTIL(condition); \
        (context)->blocked_calls--; \
    } while (0)
/* For the calls that need that lock for themselves. */
#define AWAIT_LOCK(context) WAIT_UNTIL(!(context)->blocked_calls)

/* memory.c */

void *allocate(Context *context, size_t bytes);
void release(void *memory);
/* Aborts unless all the bytes are in one allocation. */
void *memory_at(CUdeviceptr address, size_t bytes);
void end_memory(Context *context);
size_t allocated_bytes(void);

/* cubin.c */

typedef enum { ORIGINAL, COUNTING_TWIN, TIMING_TWIN, PARTIAL_TWIN, COMBINED_TWIN } Role;

typedef struct {
    const char *name;
    Role role;
    int registers, stack_bytes, parameter_count, argument_bytes;
    /* What `__block_size__` declared in the first dimension, or 0. */
    int block, cluster;
    struct { int offset, size; } parameters[MAX_PARAMETERS];
} Code;

typedef struct {
    char *file;
    size_t bytes;
    int kernel_count, variable_count;
    Code kernels[MAX_SYMBOLS];
    struct { const char *name; size_t size; } variables[MAX_SYMBOLS];
    /* The first entry of the bank through which code finds `__device__` variables. */
    CUdeviceptr first_address;
} Cubin;

/* From a cubin, a fatbin, a fatbin's wrapper or PTX. */
CUresult read_image(Cubin *cubin, const void *image);
char *read_file(const char *path);
int find_kernel(const Cubin *cubin, const char *name);

/* modules.c, libraries.c and functions.c */

typedef struct CUlib_st {
    bool alive;
    Cubin cubin;
} Library;

typedef struct CUmod_st {
    bool alive;
    Context *context;
    Library *library;
    Cubin cubin;
    void *variables[MAX_SYMBOLS];
} Module;

typedef struct CUfunc_st {
    bool alive;
    Module *module;
    const Code *code;
    int attributes[CU_FUNC_ATTRIBUTE_MAX];
    CUfunc_cache cache;
    bool loaded;
} Function;

extern Pool modules, functions;
Module *add_module(Context *context, const Cubin *cubin, Library *library);
void end_module(Module *module);
void *variable(Module *module, const char *name, size_t *bytes);
Function *function_of(Module *module, const Code *code);
/* Waits until the GPU is idle and blocks launches meanwhile, as a load of code does. */
void await_gpu(Context *context);
void load_function(Function *function);
bool is_kernel(const void *handle);
/* The function that a `CUfunction` or a `CUkernel` refers to in a context. */
Function *resolve(void *handle, Context *context);
int blocks_per_sm(const Function *function, int threads, size_t shared_bytes);

/* launches.c and kernels.c */

typedef struct {
    Function *function;
    unsigned grid[3], block[3], shared_bytes, cluster;
    bool cooperative;
    char arguments[MAX_ARGUMENT_BYTES];
} Launch;

typedef struct CUstream_st Stream;

CUresult take_arguments(Launch *launch, void **parameters, void **extra);
CUresult submit(Stream *stream, const Launch *launch);
/* How many parameters a kernel has in its source. */
int declared_parameters(const char *name);
/* FAKE_CUDA_MICROS in nanoseconds, or 0 if it is not set. */
uint64_t configured_nanos(void);
uint64_t nanos_of(const Launch *launch);
/* How long the launch takes by the wall clock. For most it is 0, and only the GPU's clock advances. */
uint64_t wall_nanos_of(const Launch *launch);
/* Returns false if the kernel is spinning, and must be run again later. */
bool run_kernel(const Launch *launch, uint64_t *clock);

/* streams.c and events.c */

typedef struct Work {
    /* Returns false if the work cannot finish yet, and must be run again later. */
    bool (*run)(struct Work *work, Stream *stream);
    Launch launch;
    CUdeviceptr to, from;
    size_t bytes;
    uint64_t value, due;
    /* It has no launch latency, and may finish before its call returns. */
    bool starts_at_once;
    /* It takes only microseconds by itself, so a load may safely wait for it. */
    bool is_short;
    struct Work *next;
} Work;

struct CUstream_st {
    bool alive, destroyed, blocking, captures_globally;
    Context *context;
    enum { CREATED, LEGACY, PER_THREAD } kind;
    int thread;
    Work *first, *last;
    /* How many threads are waiting for room in it. */
    int blocked_launches;
    /* The GPU's time in nanoseconds, which only work advances. */
    uint64_t clock;
    CUgraph capture;
};

Stream *stream_of(CUstream handle, bool per_thread);
CUresult enqueue(Stream *stream, Work work);
void run_due_work(void);
bool is_idle(CUdevice device);
/* Whether any GPU has work that is not `is_short`, for which a load could wait a long time. */
bool any_long_work(void);
bool any_capture(void);
/* Aborts if a capture in global mode forbids this thread's call. */
void forbid_during_capture(void);
void end_streams(Context *context);
void end_events(Context *context);
int live_events(void);

/* graphs.c */

CUgraph new_graph(void);
void add_launch(CUgraph graph, const Launch *launch);

/* counters.c */

void count_in_window(const Launch *launch, const Context *context);

#pragma GCC visibility pop

CUresult fake_window_edge(CUcontext context, bool opens, uint64_t *counted);

/* The driver's resources that are still allocated, for leak checks. */
void fake_leftovers(size_t *bytes, size_t *module_count, size_t *event_count);

/* Defines an entry point and its variant for per-thread default streams. The body can read `per_thread`. */
#define WITH_STREAM(name, suffix, parameters, ...) \
    CUresult name parameters { const bool per_thread = false; ENTER; __VA_ARGS__ } \
    CUresult name##suffix parameters { const bool per_thread = true; ENTER; __VA_ARGS__ }
