/* Graphs: captured, built and updated. */
#include "gpu.h"

/* cuda.h hides this version from programs that are compiled today. */
CUresult first_set_params(CUgraphExec, CUgraphNode, const CUDA_KERNEL_NODE_PARAMS_v1 *) __asm__(
    "cuGraphExecKernelNodeSetParams");

static Gpu gpu;
static unsigned amount = 1;
static void *parameters[] = {&gpu.sum, &amount};

static CUgraph new_graph(void) {
    CUgraph graph;
    CHECK(cuGraphCreate(&graph, 0));
    return graph;
}

static CUgraphNodeParams kernel(const char *name) {
    CUDA_KERNEL_NODE_PARAMS_v3 it = {function_named(gpu.module, name), 4, 1, 1, 64, 1, 1, .kernelParams = parameters};
    return (CUgraphNodeParams){CU_GRAPH_NODE_TYPE_KERNEL, .kernel = it};
}

static CUgraphNodeParams child(CUgraph graph) {
    return (CUgraphNodeParams){CU_GRAPH_NODE_TYPE_GRAPH, .graph.graph = graph};
}

static CUgraphNode add_node(CUgraph graph, CUgraphNodeParams it) {
    CUgraphNode node;
    CHECK(cuGraphAddNode(&node, graph, NULL, NULL, 0, &it));
    return node;
}

static CUgraph pair_of(const char *name) {
    CUgraph graph = new_graph();
    add_node(graph, kernel(name));
    add_node(graph, kernel(name));
    return graph;
}

static CUgraphExec instantiate(CUgraph graph) {
    CUgraphExec executable;
    CHECK(cuGraphInstantiate(&executable, graph, 0));
    return executable;
}

static void replay(CUgraphExec executable, int times) {
    while (times--) CHECK(cuGraphLaunch(executable, NULL));
}

static void *launch_beside_the_capture(void *stream) {
    CHECK(cuCtxSetCurrent(gpu.context));
    launch(gpu.add, gpu.sum, stream, 2);
    launch(function_named(gpu.module, "add_too"), gpu.sum, stream, 1);
    return NULL;
}

/* When the capture begins, a twin of `add` has run and its results are still unread. `add_too` has no twin. */
SCENARIO(graph_captured) {
    gpu = start();
    CUstream stream = new_stream();
    CUgraph graph;
    launch(gpu.add, gpu.sum, stream, 1);
    CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    launch(gpu.add, gpu.sum, stream, 3);
    on_threads(1, launch_beside_the_capture, new_stream());
    launch(function_named(gpu.module, "add_too"), gpu.sum, stream, 2);
    CHECK(cuStreamEndCapture(stream, &graph));
    CUgraphExec executable = instantiate(graph);
    CHECK(cuGraphDestroy(graph));
    replay(executable, atoi(arguments[0]));
    finish(gpu.sum);
}

/* The second executable reuses the first one's handle. */
SCENARIO(graph_nested) {
    gpu = start();
    CUgraph middle = pair_of("add"), outer = new_graph();
    add_node(middle, child(pair_of("add_too")));
    add_node(outer, (CUgraphNodeParams){.type = CU_GRAPH_NODE_TYPE_EMPTY});
    add_node(outer, child(middle));
    add_node(outer, kernel("add"));
    CUgraphExec executable = instantiate(outer);
    replay(executable, 10);
    CHECK(cuGraphExecDestroy(executable));
    CHECK(cuGraphInstantiateWithParams(&executable, pair_of("add_too"), &(CUDA_GRAPH_INSTANTIATE_PARAMS){}));
    replay(executable, 1);
    finish(gpu.sum);
}

/* The graph has a kernel, a child graph with two more, and a last kernel, all `add`. It is launched once, updated as
 * the variant says, and launched ten more times. */
SCENARIO(graph_updated) {
    gpu = start();
    CUgraph graph = new_graph(), model = new_graph();
    add_node(graph, kernel("add"));
    CUgraphNode inner = add_node(graph, child(pair_of("add"))), last = add_node(graph, kernel("add"));
    CUgraphExec executable = instantiate(graph);
    replay(executable, 1);

    add_node(model, kernel("add"));
    add_node(model, child(pair_of("add_too")));
    add_node(model, kernel("add_too"));
    CUgraphNodeParams as_kernel = kernel("add_too"), as_child = child(pair_of("add_too"));
    CUDA_KERNEL_NODE_PARAMS_v1 first = {as_kernel.kernel.func, 4, 1, 1, 64, 1, 1, .kernelParams = parameters};
    CUDA_KERNEL_NODE_PARAMS second = {NULL, 4, 1, 1, 64, 1, 1, .kernelParams = parameters};
    CUlibrary library;
    CHECK(cuLibraryLoadFromFile(&library, built("kernels.cubin"), NULL, NULL, 0, NULL, NULL, 0));
    CHECK(cuLibraryGetKernel(&second.kern, library, "add_too"));
    CUgraphExecUpdateResultInfo result;

    if (variant_is("whole")) CHECK(cuGraphExecUpdate(executable, model, &result));
    if (variant_is("refused")) EXPECT(cuGraphExecUpdate(executable, pair_of("add_too"), &result));
    if (variant_is("child")) CHECK(cuGraphExecChildGraphNodeSetParams(executable, inner, as_child.graph.graph));
    if (variant_is("child-node")) CHECK(cuGraphExecNodeSetParams(executable, inner, &as_child));
    if (variant_is("kernel-node")) CHECK(cuGraphExecNodeSetParams(executable, last, &as_kernel));
    if (variant_is("kernel-v1")) CHECK(first_set_params(executable, last, &first));
    if (variant_is("kernel-v2")) CHECK(cuGraphExecKernelNodeSetParams(executable, last, &second));
    if (variant_is("disabled")) {
        CHECK(cuGraphNodeSetEnabled(executable, last, 0));
        CHECK(cuGraphExecUpdate(executable, model, &result));
        replay(executable, 100);
        CHECK(cuGraphNodeSetEnabled(executable, last, 1));
    }
    replay(executable, 10);
    finish(gpu.sum);
}

SCENARIO(graph_conditional) {
    gpu = start();
    CUgraph graph = pair_of("add");
    CUgraphNode node;
    CUgraphNodeParams conditional = {CU_GRAPH_NODE_TYPE_CONDITIONAL, .conditional.size = 1};
    CHECK(cuGraphAddNode(&node, graph, NULL, NULL, 0, &conditional));
    add_node(conditional.conditional.phGraph_out[0], kernel("add_too"));
    replay(instantiate(graph), 5);
    finish(gpu.sum);
}

int fake_changes_of(CUgraphExec);

/* The source is changed after its instantiation, and the executable moves from stream to stream. */
SCENARIO(graph_left_alone) {
    gpu = start();
    CUgraph graph = pair_of("add");
    CUgraphExec executable = instantiate(graph);
    add_node(graph, kernel("add_too"));
    CUstream streams[] = {new_stream(), new_stream()};
    for (int i = 0; i < 20; i++) CHECK(cuGraphLaunch(executable, streams[i / 2 % 2]));
    printf("%d changes\n", fake_changes_of(executable));
    finish(gpu.sum);
}

/* A kernel of NVIDIA's, which has never run outside the graph. */
SCENARIO(graph_with_a_library) {
    gpu = start();
    CUgraph graph = pair_of("add");
    add_node(graph, kernel("ampere_sgemm_32x32_nn"));
    CUgraphExec executable = instantiate(graph);
    for (int round = 0; round < 200; round++) {
        replay(executable, 1);
        CHECK(cuCtxSynchronize());
        usleep(1000);
    }
    finish(gpu.sum);
}

/* No twin may be loaded while a kernel of a graph waits. */
SCENARIO(graph_awaits_a_later_launch) {
    gpu = start();
    replay(instantiate(pair_of("await_sum")), 1);
    launch(gpu.add, gpu.sum, new_stream(), 1);
    finish(gpu.sum);
}
