/* Graphs, whose nodes run in the order in which they were added. A conditional node's body runs once. */
#include "fake.h"

typedef struct CUgraphNode_st {
    bool alive, disabled;
    CUgraphNodeType type;
    Launch launch;
    void *pointers[8];
    CUgraph inner;
    /* In an executable graph: the node that it was made from, by which the program names it. */
    CUgraphNode source;
} Node;

typedef struct CUuserObject_st {
    bool alive;
    int references;
    CUhostFn destroy;
    void *data;
} UserObject;

typedef struct CUgraph_st {
    bool alive;
    size_t count;
    Node *nodes[MAX_NODES];
    /* The user object that it holds a reference to. The fake supports only one. */
    CUuserObject object;
} Graph;

typedef struct CUgraphExec_st {
    bool alive;
    Graph *copy;
    int changes;
    Context *context;
} Executable;

static POOL(nodes, Node, 256);
static POOL(graphs, Graph, 64);
static POOL(executables, Executable, 32);

static POOL(objects, UserObject, 16);

static void set_user_object(Graph *graph, UserObject *object) {
    UserObject *before = graph->object;
    if ((graph->object = object)) object->references++;
    if (before && --before->references == 0) before->alive = false, before->destroy(before->data);
}

CUresult cuUserObjectCreate(CUuserObject *object, void *data, CUhostFn destroy, unsigned references, unsigned) {
    ENTER;
    *(*object = create(&objects)) = (UserObject){true, references, destroy, data};
    return CUDA_SUCCESS;
}

CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject object, unsigned count, unsigned flags) {
    ENTER;
    if (count != 1 || flags != CU_GRAPH_USER_OBJECT_MOVE) return CUDA_ERROR_NOT_SUPPORTED;
    set_user_object(checked(&graphs, graph), checked(&objects, object));
    object->references--;
    return CUDA_SUCCESS;
}

Graph *new_graph(void) { return create(&graphs); }

static Node *add_node(Graph *graph, Node node) {
    if (((Graph *)checked(&graphs, graph))->count == MAX_NODES) misuse("too many nodes");
    node.alive = true;
    return graph->nodes[graph->count++] = memcpy(create(&nodes), &node, sizeof node);
}

void add_launch(Graph *graph, const Launch *launch) {
    add_node(graph, (Node){.type = CU_GRAPH_NODE_TYPE_KERNEL, .launch = *launch});
}

static Graph *copy_of(Graph *graph) {
    checked(&graphs, graph);
    Graph *copy = new_graph();
    set_user_object(copy, graph->object);
    for (size_t i = 0; i < graph->count; i++) {
        Node *node = add_node(copy, *graph->nodes[i]);
        node->source = graph->nodes[i];
        if (node->inner) node->inner = copy_of(node->inner);
    }
    return copy;
}

static void destroy(Graph *graph) {
    for (size_t i = 0; i < graph->count; i++) {
        if (graph->nodes[i]->inner) destroy(graph->nodes[i]->inner);
        graph->nodes[i]->alive = false;
    }
    set_user_object(graph, NULL);
    graph->alive = false;
}

/* All versions of the parameters have these fields. */
#define LAUNCH_OF(it, handle) \
    ({ \
        Launch launch = {resolve(handle, current()), {(it)->gridDimX, (it)->gridDimY, (it)->gridDimZ}, \
                         {(it)->blockDimX, (it)->blockDimY, (it)->blockDimZ}, .shared_bytes = (it)->sharedMemBytes}; \
        if (take_arguments(&launch, (it)->kernelParams, (it)->extra)) return CUDA_ERROR_INVALID_VALUE; \
        launch; \
    })

CUresult cuGraphCreate(CUgraph *graph, unsigned) {
    ENTER;
    *graph = new_graph();
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
    ENTER;
    destroy(checked(&graphs, graph));
    return CUDA_SUCCESS;
}

CUresult cuGraphClone(CUgraph *clone, CUgraph graph) {
    ENTER;
    *clone = copy_of(graph);
    return CUDA_SUCCESS;
}

CUresult cuGraphAddNode_v2(CUgraphNode *node, CUgraph graph, const CUgraphNode *, const CUgraphEdgeData *, size_t,
                           CUgraphNodeParams *it) {
    ENTER;
    Node made = {.type = it->type};
    if (it->type == CU_GRAPH_NODE_TYPE_KERNEL)
        made.launch = LAUNCH_OF(&it->kernel, it->kernel.func ?: (void *)it->kernel.kern);
    if (it->type == CU_GRAPH_NODE_TYPE_GRAPH) made.inner = copy_of(it->graph.graph);
    if (it->type == CU_GRAPH_NODE_TYPE_CONDITIONAL) made.inner = new_graph();
    *node = add_node(graph, made);
    if (it->type == CU_GRAPH_NODE_TYPE_CONDITIONAL) it->conditional.phGraph_out = &(*node)->inner;
    return CUDA_SUCCESS;
}

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode *list, size_t *count) {
    ENTER;
    checked(&graphs, graph);
    if (!list || *count > graph->count) *count = graph->count;
    if (list) memcpy(list, graph->nodes, *count * sizeof *list);
    return CUDA_SUCCESS;
}

/* Each node follows the one before it. */
CUresult cuGraphGetEdges_v2(CUgraph graph, CUgraphNode *from, CUgraphNode *to, CUgraphEdgeData *, size_t *count) {
    ENTER;
    size_t nodes = ((Graph *)checked(&graphs, graph))->count;
    *count = nodes ? nodes - 1 : 0;
    for (size_t i = 0; from && i < *count; i++) from[i] = graph->nodes[i], to[i] = graph->nodes[i + 1];
    return CUDA_SUCCESS;
}

CUresult cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType *type) {
    ENTER;
    *type = ((Node *)checked(&nodes, node))->type;
    return CUDA_SUCCESS;
}

static bool is_a(CUgraphNodeType type, Node *node) { return ((Node *)checked(&nodes, node))->type == type; }

CUresult cuGraphChildGraphNodeGetGraph(CUgraphNode node, CUgraph *graph) {
    ENTER;
    if (!is_a(CU_GRAPH_NODE_TYPE_GRAPH, node)) return CUDA_ERROR_INVALID_VALUE;
    *graph = node->inner;
    return CUDA_SUCCESS;
}

CUresult cuGraphKernelNodeGetParams_v2(CUgraphNode node, CUDA_KERNEL_NODE_PARAMS *parameters) {
    ENTER;
    if (!is_a(CU_GRAPH_NODE_TYPE_KERNEL, node)) return CUDA_ERROR_INVALID_VALUE;
    const Launch *it = &node->launch;
    *parameters = (CUDA_KERNEL_NODE_PARAMS){it->function, it->grid[0], it->grid[1], it->grid[2], it->block[0],
                                            it->block[1], it->block[2], it->shared_bytes,
                                            .kernelParams = node->pointers};
    const Code *code = it->function->code;
    for (int i = 0; i < code->parameter_count; i++) node->pointers[i] = node->launch.arguments + code->parameters[i].offset;
    return CUDA_SUCCESS;
}

CUresult cuGraphKernelNodeGetAttribute(CUgraphNode node, CUkernelNodeAttrID, CUkernelNodeAttrValue *value) {
    ENTER;
    memset(value, 0, sizeof *value);
    return is_a(CU_GRAPH_NODE_TYPE_KERNEL, node) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

static CUresult instantiate(CUgraphExec *executable, Graph *graph) {
    (*executable = create(&executables))->copy = copy_of(graph);
    (*executable)->context = current();
    return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph, unsigned long long) {
    ENTER;
    return instantiate(executable, graph);
}

CUresult cuGraphInstantiateWithParams(CUgraphExec *executable, CUgraph graph, CUDA_GRAPH_INSTANTIATE_PARAMS *) {
    ENTER;
    return instantiate(executable, graph);
}

static Graph *graph_of(Executable *executable) { return ((Executable *)checked(&executables, executable))->copy; }

CUresult cuGraphExecDestroy(CUgraphExec executable) {
    ENTER;
    AWAIT_LOCK(((Executable *)checked(&executables, executable))->context);
    destroy(graph_of(executable));
    executable->alive = false;
    return CUDA_SUCCESS;
}

static CUresult run(const Graph *graph, Stream *stream) {
    CUresult status = CUDA_SUCCESS;
    for (size_t i = 0; i < graph->count && !status; i++) {
        const Node *node = graph->nodes[i];
        if (node->inner) status = run(node->inner, stream);
        if (node->type == CU_GRAPH_NODE_TYPE_KERNEL && !node->disabled) status = submit(stream, &node->launch);
    }
    return status;
}

WITH_STREAM(cuGraphLaunch, _ptsz, (CUgraphExec executable, CUstream stream),
    return run(graph_of(executable), stream_of(stream, per_thread));
)

static bool have_same_topology(const Graph *one, const Graph *other) {
    bool same = one->count == other->count;
    for (size_t i = 0; same && i < one->count; i++) {
        const Node *a = one->nodes[i], *b = other->nodes[i];
        same = a->type == b->type && (!a->inner || have_same_topology(a->inner, b->inner));
    }
    return same;
}

/* Nodes that were disabled stay so. */
static CUresult update(Graph *graph, Graph *model) {
    if (!have_same_topology(graph, checked(&graphs, model))) return CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE;
    set_user_object(graph, model->object);
    for (size_t i = 0; i < graph->count; i++) {
        graph->nodes[i]->launch = model->nodes[i]->launch;
        if (graph->nodes[i]->inner) update(graph->nodes[i]->inner, model->nodes[i]->inner);
    }
    return CUDA_SUCCESS;
}

static Node *find_copy(const Graph *graph, Node *source) {
    for (size_t i = 0; i < graph->count; i++) {
        Node *node = graph->nodes[i];
        if (node->source == source || (node->inner && (node = find_copy(node->inner, source)))) return node;
    }
    return NULL;
}

static Node *executable_node(Node *source, Executable *executable) {
    Node *copy = find_copy(graph_of(executable), checked(&nodes, source));
    if (!copy) misuse("the node is not in the graph");
    return copy;
}

CUresult cuGraphExecUpdate_v2(CUgraphExec executable, CUgraph graph, CUgraphExecUpdateResultInfo *) {
    ENTER;
    return update(graph_of(executable), graph);
}

CUresult cuGraphExecChildGraphNodeSetParams(CUgraphExec executable, CUgraphNode node, CUgraph graph) {
    ENTER;
    return update(executable_node(node, executable)->inner, graph);
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec executable, CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS_v1 *it) {
    ENTER;
    executable_node(node, executable)->launch = LAUNCH_OF(it, it->func);
    return CUDA_SUCCESS;
}

CUresult cuGraphExecKernelNodeSetParams_v2(CUgraphExec executable, CUgraphNode node,
                                           const CUDA_KERNEL_NODE_PARAMS *it) {
    ENTER;
    executable_node(node, executable)->launch = LAUNCH_OF(it, it->func ?: (void *)it->kern);
    executable->changes++;
    return CUDA_SUCCESS;
}

int fake_changes_of(CUgraphExec);
int fake_changes_of(CUgraphExec executable) { return executable->changes; }

CUresult cuGraphExecNodeSetParams(CUgraphExec executable, CUgraphNode node, CUgraphNodeParams *it) {
    ENTER;
    if (it->type == CU_GRAPH_NODE_TYPE_GRAPH) return update(executable_node(node, executable)->inner, it->graph.graph);
    executable_node(node, executable)->launch = LAUNCH_OF(&it->kernel, it->kernel.func ?: (void *)it->kernel.kern);
    return CUDA_SUCCESS;
}

CUresult cuGraphNodeSetEnabled(CUgraphExec executable, CUgraphNode node, unsigned enabled) {
    ENTER;
    executable_node(node, executable)->disabled = !enabled;
    return CUDA_SUCCESS;
}
