/* A stand-in for libcuda.so.1, compiled against NVIDIA's own header.
 *
 * It loads real cubins and runs the kernels of tests/hosts/kernels.cu as C functions, some time
 * after their launch and in stream order. Only host functions get a thread: work advances
 * whenever the driver is called. A load waits for the GPU's streams, and copies to the host share one engine.
 * Where the real driver would crash, hang or spoil a capture, it aborts and says why.
 *
 *   FAKE_CUDA_GPUS   compute capabilities, such as "90,80". UUIDs are those of the fake NVML's GPUs 1, 2...
 *   FAKE_CUDA_CUBIN  the cubin that every fatbin unpacks to and all PTX compiles to
 *   FAKE_CUDA_MICROS each kernel takes this long, by the wall clock too
 *   FAKE_CUDA_LAZY   a function is loaded at its first use, which waits for the GPU as a module's load does
 *   FAKE_CUDA_NARROW_QUERY  the legacy stream answers only for itself
 *   FAKE_CUDA_LOG    a file that gets a line for each launch: see launches.c
 *   FAKE_CUDA_TWINS  what goes wrong with twins: "unloadable", "unlaunchable", "spoiled" or "faulty",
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
/* Lets other threads in until the condition holds. */
#define WAIT_UNTIL(condition) for (uint64_t since = now(); advance(), !(condition);) nap(since)
void nap(uint64_t since);
uint64_t now(void);
_Noreturn void misuse(const char *what);
bool twins_are(const char *defect);

/* The objects behind one kind of handle. Each starts with `bool alive`. A freed handle is given out again. */
typedef struct {
    const char *dead;
    char *objects;
    size_t size, room, used;
} Pool;
#define POOL(name, Type, room) Pool name = {"a dead handle among " #name, (char *)(Type[room]){}, sizeof(Type), room, 0}
#define EACH(Type, it, pool) \
    for (Type *it = (Type *)pool.objects; it < (Type *)pool.objects + pool.used; it++) if (it->alive)
void *create(Pool *pool);
bool is_from(const Pool *pool, const void *handle);
void *live(const Pool *pool, void *handle);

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
    /* The threads that wait to load code, and keep launches out meanwhile. */
    int loaders;
    /* When its copy engine will be free. */
    uint64_t engine_free;
} Context;

int device_count(void);
/* Its number in the fake NVML. */
int gpu_number(CUdevice device);
Context *current(void);
Context *owner_of(Context *context);

/* memory.c */

void *allocate(Context *context, size_t bytes);
void release(void *memory);
/* Aborts unless all the bytes are in one allocation. */
void *memory_at(CUdeviceptr address, size_t bytes);
void end_memory(Context *context);
size_t allocated_bytes(void);

/* cubin.c */

typedef enum { ORIGINAL, COUNTING_TWIN, TIMING_TWIN, PARTIAL_TWIN } Role;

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
/* What a load does first. */
void await_gpu(Context *context);
void load_function(Function *function);
bool is_kernel(const void *handle);
/* What a `CUfunction` or a `CUkernel` means in a context. */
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
/* What FAKE_CUDA_MICROS says, in nanoseconds, or 0. */
uint64_t paced_nanos(void);
uint64_t nanos_of(const Launch *launch);
/* What it takes by the wall clock. */
uint64_t wall_nanos_of(const Launch *launch);
/* False if it is still waiting. */
bool run_kernel(const Launch *launch, uint64_t *clock);

/* streams.c and events.c */

typedef struct Work {
    /* False if it cannot end yet. */
    bool (*run)(struct Work *work, Stream *stream);
    Launch launch;
    CUdeviceptr to, from;
    size_t bytes;
    uint64_t value, due;
    /* It may be done before its call returns. */
    bool is_prompt;
    /* It takes microseconds once the work before it is done, in its own stream and in those that it waits for. */
    bool is_brief;
    struct Work *next;
} Work;

struct CUstream_st {
    bool alive, destroyed, blocking, captures_globally;
    Context *context;
    enum { CREATED, LEGACY, PER_THREAD } kind;
    int thread;
    Work *first, *last;
    /* The GPU's time in nanoseconds, which only work advances. */
    uint64_t clock;
    CUgraph capture;
};

Stream *stream_of(CUstream handle, bool per_thread);
CUresult enqueue(Stream *stream, Work work);
void advance(void);
bool is_idle(CUdevice device);
/* Whether any GPU has work that a load could wait long for. */
bool any_lasting_work(void);
bool any_capture(void);
/* For the calls that a capture in global mode forbids to every thread. */
void unsafe_in_capture(void);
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

/* What is left in the driver: bytes of memory, modules and events. */
void fake_leftovers(size_t counts[3]);

/* Defines an entry point and its variant for per-thread default streams. The body can read `per_thread`. */
#define WITH_STREAM(name, suffix, parameters, ...) \
    CUresult name parameters { const bool per_thread = false; ENTER; __VA_ARGS__ } \
    CUresult name##suffix parameters { const bool per_thread = true; ENTER; __VA_ARGS__ }
