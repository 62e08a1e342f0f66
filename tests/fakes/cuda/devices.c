/* The GPUs, as CUDA_VISIBLE_DEVICES orders them. */
#include <stdio.h>

#include "fake.h"

enum { MAX_GPUS = 8 };

static int parse_numbers(const char *list, int numbers[MAX_GPUS]) {
    int count = 0;
    for (int length; count < MAX_GPUS && sscanf(list, "%d%n", &numbers[count], &length) == 1; count++)
        list += length + (list[length] == ',');
    return count;
}

static int installed(int capabilities[MAX_GPUS]) {
    return parse_numbers(getenv("FAKE_CUDA_GPUS") ?: "90", capabilities);
}

/* The list ends at the first index that no GPU has. */
static int visible(int indices[MAX_GPUS]) {
    int all = installed(indices), count = 0;
    int listed = parse_numbers(getenv("CUDA_VISIBLE_DEVICES") ?: "0,1,2,3,4,5,6,7", indices);
    while (count < listed && indices[count] >= 0 && indices[count] < all) count++;
    return count;
}

int device_count(void) { return visible((int[MAX_GPUS]){}); }

int gpu_number(CUdevice device) {
    int indices[MAX_GPUS];
    if (device < 0 || device >= visible(indices)) misuse("no such device");
    return indices[device] + 1;
}

CUresult cuDeviceGetCount(int *count) {
    ENTER;
    *count = device_count();
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    ENTER;
    *device = ordinal;
    return ordinal >= 0 && ordinal < device_count() ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device) {
    ENTER;
    memset(uuid, gpu_number(device), sizeof *uuid);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device) {
    ENTER;
    gpu_number(device);
    snprintf(name, length, "Fake GPU");
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    ENTER;
    int capabilities[MAX_GPUS];
    installed(capabilities);
    int capability = capabilities[gpu_number(device) - 1];
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = capability / 10; break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *value = capability % 10; break;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = 132; break;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: *value = 2048; break;
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR: *value = 65536; break;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR: *value = 32; break;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR: *value = 228 << 10; break;
    case CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK: *value = 1024; break;
    case CU_DEVICE_ATTRIBUTE_MPS_ENABLED: *value = getenv("CUDA_MPS_PIPE_DIRECTORY") != NULL; break;
    default: return CUDA_ERROR_INVALID_VALUE;
    }
    return CUDA_SUCCESS;
}
