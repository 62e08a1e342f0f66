/* Primary and created contexts, and each thread's stack of them. */
#include "fake.h"

enum { MAX_DEPTH = 8 };

static POOL(contexts, Context, 32);
static unsigned long long last_id;
static _Thread_local Context *stack[MAX_DEPTH];
static _Thread_local int depth;

static Context *top(void) { return depth ? stack[depth - 1] : NULL; }

static void push(Context *context) {
    if (depth == MAX_DEPTH) misuse("contexts are pushed and not popped");
    stack[depth++] = checked(&contexts, context);
}

Context *current(void) {
    if (!top()) misuse("no context is current");
    Context *context = checked(&contexts, top());
    if (!context->id) misuse("the current context has ended");
    return context;
}

Context *owner_of(Context *context) { return context->parent ?: context; }

static void end(Context *context) {
    WAIT_UNTIL(is_idle(context->device));
    EACH(Module, module, modules) if (module->context == context) end_module(module);
    end_streams(context);
    if (!context->parent) end_events(context);
    end_memory(context);
    context->id = 0;
    context->fault = CUDA_SUCCESS;
}

static Context *primary(CUdevice device) {
    gpu_number(device);
    EACH(Context, context, contexts) if (context->primary && context->device == device) return context;
    Context *context = create(&contexts);
    context->primary = true;
    context->device = device;
    return context;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *handle, CUdevice device) {
    ENTER;
    Context *context = *handle = primary(device);
    context->retained++;
    if (!context->id) context->id = ++last_id;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxSetFlags_v2(CUdevice device, unsigned flags) {
    ENTER;
    primary(device);
    return flags == CU_CTX_SCHED_BLOCKING_SYNC ? CUDA_SUCCESS : CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device) {
    ENTER;
    if (--primary(device)->retained == 0) end(primary(device));
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxReset_v2(CUdevice device) {
    ENTER;
    end(primary(device));
    return CUDA_SUCCESS;
}

CUresult cuCtxCreate_v4(CUcontext *handle, CUctxCreateParams *parameters, unsigned flags, CUdevice device) {
    ENTER;
    if (parameters || flags) return CUDA_ERROR_NOT_SUPPORTED;
    Context *context = *handle = create(&contexts);
    context->device = device;
    context->id = ++last_id;
    push(context);
    return CUDA_SUCCESS;
}

CUresult cuCtxDestroy_v2(CUcontext context) {
    ENTER;
    end(checked(&contexts, context));
    context->alive = false;
    if (top() == context) depth--;
    return CUDA_SUCCESS;
}

/* A green context's handle is that of the context. Its resources are ignored. */
CUresult cuGreenCtxCreate(CUgreenCtx *handle, CUdevResourceDesc, CUdevice device, unsigned) {
    ENTER;
    Context *context = create(&contexts);
    context->parent = primary(device);
    context->device = device;
    context->id = ++last_id;
    *handle = (CUgreenCtx)context;
    return CUDA_SUCCESS;
}

CUresult cuCtxFromGreenCtx(CUcontext *context, CUgreenCtx green) {
    ENTER;
    *context = checked(&contexts, green);
    return CUDA_SUCCESS;
}

CUresult cuGreenCtxDestroy(CUgreenCtx green) { return cuCtxDestroy_v2((CUcontext)green); }

void fake_leftovers(size_t *bytes, size_t *module_count, size_t *event_count) {
    *bytes = allocated_bytes();
    *event_count = live_events();
    *module_count = 0;
    EACH(Module, module, modules) ++*module_count;
}

CUresult cuCtxGetId(CUcontext handle, unsigned long long *id) {
    ENTER;
    Context *context = checked(&contexts, handle ?: top());
    *id = context->id;
    /* Like most calls, it may return the error of an earlier launch. */
    return context->id ? context->fault : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

/* How often this thread has called the next function. */
_Thread_local long fake_context_queries;

CUresult cuCtxGetCurrent(CUcontext *context) {
    ENTER;
    fake_context_queries++;
    *context = top();
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
    ENTER;
    if (depth) depth--;
    if (context) push(context);
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent_v2(CUcontext context) {
    ENTER;
    push(context);
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent_v2(CUcontext *context) {
    ENTER;
    if (!depth) misuse("no context is current");
    if (context) *context = top();
    depth--;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device) {
    ENTER;
    *device = current()->device;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetLimit(size_t *value, CUlimit limit) {
    ENTER;
    current();
    *value = 1024;
    return limit == CU_LIMIT_STACK_SIZE ? CUDA_SUCCESS : CUDA_ERROR_UNSUPPORTED_LIMIT;
}

static CUresult synchronize(Context *context) {
    forbid_during_capture();
    WAIT_UNTIL(is_idle(context->device));
    return context->fault;
}

CUresult cuCtxSynchronize(void) {
    ENTER;
    return synchronize(current());
}

CUresult cuCtxSynchronize_v2(CUcontext context) {
    ENTER;
    return synchronize(context ? checked(&contexts, context) : current());
}
