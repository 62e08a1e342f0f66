// A kernel whose launches give no block, and whose grid counts clusters.

extern "C" __block_size__((128, 1, 1), (2, 1, 1)) __global__ void declared(unsigned long long *sum, unsigned amount) {
    atomicAdd(sum, amount);
}
