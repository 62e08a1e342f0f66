/* Programs that link to cuDNN, and build their graphs as its frontend does. */
#include <cudnn.h>

#include "../linked/gpu.h"

typedef cudnnBackendDescriptor_t Descriptor;

static cudnnHandle_t handle;
static Descriptor operations[32];
static int operation_count;
/* The scalars that are passed by value. */
static int64_t ids[8];
static void *scalars[8];
static int scalar_count;

#define SET(descriptor, name, type, Type, ...) \
    CHECK(cudnnBackendSetAttribute(descriptor, CUDNN_ATTR_##name, CUDNN_TYPE_##type, \
                                   sizeof((Type[]){__VA_ARGS__}) / sizeof(Type), (Type[]){__VA_ARGS__}))
#define LINK(descriptor, name, other) SET(descriptor, name, BACKEND_DESCRIPTOR, Descriptor, other)
#define NEW(kind) new_descriptor(CUDNN_BACKEND_##kind##_DESCRIPTOR)
#define OPERATION(kind) (operations[operation_count++] = NEW(OPERATION_##kind))

static Descriptor new_descriptor(cudnnBackendDescriptorType_t kind) {
    Descriptor it;
    CHECK(cudnnBackendCreateDescriptor(kind, &it));
    return it;
}

static int64_t last_id;

static Descriptor tensor(cudnnDataType_t type, bool is_virtual, int64_t a, int64_t b, int64_t c, int64_t d) {
    Descriptor it = NEW(TENSOR);
    SET(it, TENSOR_DATA_TYPE, DATA_TYPE, cudnnDataType_t, type);
    SET(it, TENSOR_DIMENSIONS, INT64, int64_t, a, b, c, d);
    SET(it, TENSOR_UNIQUE_ID, INT64, int64_t, ++last_id);
    SET(it, TENSOR_IS_VIRTUAL, BOOLEAN, bool, is_virtual);
    return it;
}

static Descriptor scalar(cudnnDataType_t type, void *value) {
    Descriptor it = tensor(type, false, 1, 1, 1, 1);
    SET(it, TENSOR_IS_BY_VALUE, BOOLEAN, bool, true);
    ids[scalar_count] = last_id, scalars[scalar_count++] = value;
    return it;
}

/* Takes the heuristics' second choice. All descriptors but the plan are destroyed. */
static Descriptor build_plan(void) {
    Descriptor graph = NEW(OPERATIONGRAPH), heuristics = NEW(ENGINEHEUR), plan = NEW(EXECUTION_PLAN);
    Descriptor choices[] = {NEW(ENGINECFG), NEW(ENGINECFG), NEW(ENGINECFG)};
    CHECK(cudnnBackendSetAttribute(graph, CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR, operation_count, operations));
    LINK(heuristics, ENGINEHEUR_OPERATION_GRAPH, graph);
    CHECK(cudnnBackendGetAttribute(heuristics, CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, 3, &(int64_t){0}, choices));
    LINK(plan, EXECUTION_PLAN_ENGINE_CONFIG, choices[1]);
    for (Descriptor *it = (Descriptor[]){graph, heuristics, choices[0], choices[1], choices[2], NULL}; *it; it++)
        CHECK(cudnnBackendDestroyDescriptor(*it));
    while (operation_count) CHECK(cudnnBackendDestroyDescriptor(operations[--operation_count]));
    return plan;
}

static void execute(Descriptor plan, const char *kernel) {
    Descriptor pack = NEW(VARIANT_PACK);
    CHECK(cudnnBackendSetAttribute(pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, scalar_count, ids));
    CHECK(cudnnBackendSetAttribute(pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, scalar_count, scalars));
    SET(pack, VARIANT_PACK_WORKSPACE, VOID_PTR, const char *, kernel);
    if (variant_is("reshaped")) SET(pack, VARIANT_PACK_OVERRIDE_SHAPES, VOID_PTR, void *, ids);
    CHECK(cudnnBackendExecute(handle, plan, pack));
    CHECK(cudnnBackendDestroyDescriptor(pack));
}

static void open_cudnn(void) {
    enter_primary(0);
    CHECK(cudnnCreate(&handle));
}

/* With a stride of 2 and 4 groups. The data's gradient comes through the older API. */
SCENARIO(convolutions) {
    open_cudnn();
    Descriptor settings = NEW(CONVOLUTION), image = tensor(CUDNN_DATA_HALF, false, 32, 64, 56, 56);
    Descriptor filter = tensor(CUDNN_DATA_HALF, false, 128, 16, 3, 3), output = tensor(CUDNN_DATA_HALF, false, 32, 128, 28, 28);
    SET(settings, CONVOLUTION_SPATIAL_DIMS, INT64, int64_t, 2);
    Descriptor it = OPERATION(CONVOLUTION_FORWARD);
    LINK(it, OPERATION_CONVOLUTION_FORWARD_CONV_DESC, settings);
    LINK(it, OPERATION_CONVOLUTION_FORWARD_X, image);
    LINK(it, OPERATION_CONVOLUTION_FORWARD_W, filter);
    LINK(it, OPERATION_CONVOLUTION_FORWARD_Y, output);
    Descriptor plan = build_plan();
    for (int i = 0; i < 2; i++) execute(plan, "sm90_xmma_fprop_warpgroupsize1x1x1");
    CHECK(cudnnBackendDestroyDescriptor(plan));

    it = OPERATION(CONVOLUTION_BACKWARD_FILTER);
    LINK(it, OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC, settings);
    LINK(it, OPERATION_CONVOLUTION_BWD_FILTER_X, image);
    LINK(it, OPERATION_CONVOLUTION_BWD_FILTER_DW, filter);
    LINK(it, OPERATION_CONVOLUTION_BWD_FILTER_DY, output);
    execute(build_plan(), "sm90_xmma_wgrad_warpgroupsize1x1x1");

    cudnnTensorDescriptor_t older[3];
    const int extents[3][4] = {{128, 16, 3, 3}, {32, 128, 28, 28}, {32, 64, 56, 56}};
    for (int i = 0; i < 3; i++) {
        const int *n = extents[i];
        CHECK(cudnnCreateTensorDescriptor(&older[i]));
        CHECK(cudnnSetTensor4dDescriptor(older[i], CUDNN_TENSOR_NCHW, CUDNN_DATA_HALF, n[0], n[1], n[2], n[3]));
    }
    CHECK(cudnnConvolutionBackwardData(handle, NULL, (cudnnFilterDescriptor_t)older[0], NULL, older[1], NULL, NULL, 0, NULL, 0, NULL, older[2], NULL));
    CHECK(cudnnBatchNormalizationForwardTrainingEx(handle, 0, 0, NULL, NULL, older[1], NULL, NULL, NULL, older[1], NULL, NULL, NULL, NULL,
                                                   0.1, NULL, NULL, 1e-5, NULL, NULL, NULL, NULL, 0, NULL, 77));
    CHECK(cudnnDestroy(handle));
}

enum { BATCH = 8, HEADS = 16, LENGTH = 1024, WIDTH = 64 };

static Descriptor new_scores(void) { return tensor(CUDNN_DATA_FLOAT, true, BATCH, HEADS, LENGTH, LENGTH); }

static Descriptor stored(int64_t rows, int64_t columns) { return tensor(CUDNN_DATA_BFLOAT16, false, BATCH, HEADS, rows, columns); }

static Descriptor multiply(Descriptor a, Descriptor b, Descriptor result) {
    Descriptor it = OPERATION(MATMUL);
    LINK(it, OPERATION_MATMUL_ADESC, a);
    LINK(it, OPERATION_MATMUL_BDESC, b);
    LINK(it, OPERATION_MATMUL_CDESC, result);
    LINK(it, OPERATION_MATMUL_DESC, NEW(MATMUL));
    return result;
}

static Descriptor pointwise(cudnnPointwiseMode_t mode, int64_t axis, Descriptor x, Descriptor b, Descriptor t) {
    Descriptor settings = NEW(POINTWISE), it = OPERATION(POINTWISE), result = new_scores();
    SET(settings, POINTWISE_MODE, POINTWISE_MODE, cudnnPointwiseMode_t, mode);
    SET(settings, POINTWISE_AXIS, INT64, int64_t, axis);
    LINK(it, OPERATION_POINTWISE_PW_DESCRIPTOR, settings);
    LINK(it, OPERATION_POINTWISE_XDESC, x);
    if (b) LINK(it, OPERATION_POINTWISE_BDESC, b);
    if (t) LINK(it, OPERATION_POINTWISE_TDESC, t);
    LINK(it, OPERATION_POINTWISE_YDESC, result);
    return result;
}

static Descriptor mask(Descriptor scores, cudnnPointwiseMode_t comparison, Descriptor left, Descriptor right) {
    static float lowest = -1e30;
    Descriptor is_kept = pointwise(comparison, -1, left, right, NULL);
    return pointwise(CUDNN_POINTWISE_BINARY_SELECT, -1, scores, scalar(CUDNN_DATA_FLOAT, &lowest), is_kept);
}

static void spell_out_attention(void) {
    static float window = 128;
    Descriptor scores = multiply(stored(LENGTH, WIDTH), stored(WIDTH, LENGTH), new_scores());
    Descriptor row = pointwise(CUDNN_POINTWISE_GEN_INDEX, 2, scores, NULL, NULL);
    Descriptor column = pointwise(CUDNN_POINTWISE_GEN_INDEX, 3, scores, NULL, NULL);
    if (!variant_is("dense")) scores = mask(scores, CUDNN_POINTWISE_CMP_GE, row, column);
    if (variant_is("window")) {
        Descriptor end = pointwise(CUDNN_POINTWISE_ADD, -1, column, scalar(CUDNN_DATA_FLOAT, &window), NULL);
        scores = mask(scores, CUDNN_POINTWISE_CMP_GT, end, row);
    }
    if (variant_is("padded")) scores = mask(scores, CUDNN_POINTWISE_CMP_LT, column, tensor(CUDNN_DATA_INT32, false, BATCH, 1, 1, 1));
    multiply(pointwise(CUDNN_POINTWISE_EXP, -1, scores, NULL, NULL), stored(LENGTH, WIDTH), stored(LENGTH, WIDTH));
}

static Descriptor dequantized(int64_t rows, int64_t columns) {
    Descriptor it = OPERATION(BLOCK_SCALE_DEQUANTIZE), result = tensor(CUDNN_DATA_FLOAT, true, 1, 1, rows, columns);
    LINK(it, OPERATION_BLOCK_SCALE_DEQUANTIZE_XDESC, tensor(CUDNN_DATA_FP8_E4M3, false, 1, 1, rows, columns));
    LINK(it, OPERATION_BLOCK_SCALE_DEQUANTIZE_YDESC, result);
    return result;
}

SCENARIO(block_scaled) {
    open_cudnn();
    multiply(dequantized(256, 512), dequantized(512, 128), tensor(CUDNN_DATA_BFLOAT16, false, 1, 1, 256, 128));
    execute(build_plan(), "nvjet_sm90_qqtst_128x128");
    CHECK(cudnnDestroy(handle));
}

/* The mask is causal, unless the variant says more. */
SCENARIO(attention) {
    open_cudnn();
    if (variant_is("decoding")) {
        /* One query for each head, and four heads for each head of keys. */
        Descriptor keys = tensor(CUDNN_DATA_BFLOAT16, false, BATCH, HEADS / 4, WIDTH, 1000);
        Descriptor values = tensor(CUDNN_DATA_BFLOAT16, false, BATCH, HEADS / 4, 1000, WIDTH);
        Descriptor scores = multiply(stored(1, WIDTH), keys, tensor(CUDNN_DATA_FLOAT, true, BATCH, HEADS, 1, 1000));
        pointwise(CUDNN_POINTWISE_EXP, -1, scores, NULL, NULL);
        multiply(scores, values, stored(1, WIDTH));
    } else if (variant_is("single") || variant_is("short")) {
        Descriptor it = OPERATION(SDPA_FWD);
        int64_t length = variant_is("short") ? 130 : LENGTH;
        LINK(it, OPERATION_SDPA_FWD_QDESC, stored(length, WIDTH));
        LINK(it, OPERATION_SDPA_FWD_KDESC, stored(length, WIDTH));
        LINK(it, OPERATION_SDPA_FWD_VDESC, stored(length, WIDTH));
        LINK(it, OPERATION_SDPA_FWD_ODESC, stored(length, WIDTH));
    } else {
        spell_out_attention();
    }
    Descriptor plan = build_plan();
    if (variant_is("serialized") || variant_is("foreign")) {
        char text[32] = "{}";
        int64_t length = 3;
        const cudnnBackendAttributeName_t name = CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION;
        if (variant_is("serialized")) CHECK(cudnnBackendGetAttribute(plan, name, CUDNN_TYPE_CHAR, sizeof text, &length, text));
        /* The new plan gets the address of one that has been executed. */
        execute(plan, "nvjet_sm90_qqtst_128x128");
        CHECK(cudnnBackendDestroyDescriptor(plan));
        CHECK(cudnnBackendSetAttribute(plan = NEW(EXECUTION_PLAN), name, CUDNN_TYPE_CHAR, length, text));
    }
    execute(plan, "cudnn_generated_sdpa");
    CHECK(cudnnDestroy(handle));
}
