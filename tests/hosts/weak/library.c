/* A library that uses the driver only if it is there. */
#include <cuda.h>

#pragma weak cuModuleLoadData

int library_sees_a_driver(void) { return cuModuleLoadData != NULL; }
