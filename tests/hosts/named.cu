// One kernel of our own, under the name that NAME gives.

extern "C" __global__ void NAME(unsigned long long *sum, unsigned amount) { atomicAdd(sum, amount); }
