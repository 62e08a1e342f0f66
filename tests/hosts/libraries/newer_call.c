/* A library that links to a call of the driver which is newer than warpmeter. */
#include <cuda.h>

CUresult cuStreamWaitFuture(CUstream stream, CUdeviceptr address);

CUresult wait_by_newer_call(CUstream stream, CUdeviceptr address) { return cuStreamWaitFuture(stream, address); }
