// The forms of memory and control instruction that the GPU suite's kernels lack. These are compiled, and never run.
#define FORM(name) extern "C" __global__ void name(unsigned* data, unsigned* volatile* table, unsigned n)

using u64 = unsigned long long;

FORM(generic_atomics) {
  unsigned* const anywhere = table[threadIdx.x];
  u64* const wide = reinterpret_cast<u64*>(anywhere);
  data[threadIdx.x] = atomicAdd(anywhere + 1, n) + atomicCAS(anywhere + 2, n, 1) + atomicExch(wide + 2, n) +
                      atomicCAS(wide - 3, n, 1) + atomicAdd(reinterpret_cast<float*>(anywhere) + 8, 1.f) +
                      atomicAdd(reinterpret_cast<double*>(anywhere) + 8, 1.) +
                      atomicMax(reinterpret_cast<long long*>(wide) + 9, n);
}

FORM(generic_widths) {
  char* const anywhere = reinterpret_cast<char*>(table[threadIdx.x]);
  anywhere[1] = anywhere[-35];
  reinterpret_cast<short*>(anywhere)[2] = reinterpret_cast<short*>(anywhere)[50];
  reinterpret_cast<uint2*>(anywhere)[3] = reinterpret_cast<uint2*>(anywhere)[51];
  reinterpret_cast<uint4*>(anywhere)[-4] = reinterpret_cast<uint4*>(anywhere)[52];
}

FORM(global_atomics) {
  unsigned* const own = data + 32 * threadIdx.x;
  unsigned halves;
  asm volatile("atom.global.add.noftz.f16x2 %0, [%1 + 4], %2;" : "=r"(halves) : "l"(own), "r"(n) : "memory");
  asm volatile("red.global.add.noftz.f16x2 [%0 + 8], %1;" ::"l"(own), "r"(n) : "memory");
  atomicAdd(reinterpret_cast<double*>(own) + 2, 1.);
  atomicMin(reinterpret_cast<long long*>(own) + 3, n);
  atomicMin(reinterpret_cast<int*>(own) + 9, n);
  own[0] = halves + atomicAdd(reinterpret_cast<float*>(own) + 10, 1.f) +
           atomicAdd(reinterpret_cast<double*>(own) + 6, 1.) + atomicAdd_system(own + 15, n);
}

// Every lane has the same address, which some compilers keep in a uniform register.
FORM(uniform_addresses) {
  data[n + 5] = __ldg(data + blockIdx.x + 3) + __ldcv(data + 9) + atomicExch(data + 11, threadIdx.x);
  atomicOr(data + 13, threadIdx.x);
}

FORM(shared_and_local) {
  __shared__ unsigned tile[256];
  unsigned own[16];
  for (unsigned k = 0; k < 16; k++) own[k] = k * n;
  tile[threadIdx.x] = own[data[0]];
  const unsigned ones = __syncthreads_count(n & threadIdx.x);
  data[threadIdx.x] = atomicAdd(tile + n, ones) + atomicCAS(tile + 1, n, ones) + tile[n ^ threadIdx.x];
  __threadfence();
}

// Leaves two loops at once, and then meets lanes that only the data names.
FORM(nested_loops) {
  unsigned x = data[threadIdx.x];
#pragma unroll 1
  for (unsigned outer = 0; outer < x % 7; outer++) {
#pragma unroll 1
    for (unsigned inner = 0; inner < x % 5; inner++)
      if ((x += data[inner + x % 3]) == n) goto found;
    x = __match_any_sync(data[outer], x);
  }
  __nanosleep(x);
found:
  __syncwarp(data[1]);
  data[threadIdx.x] = __shfl_xor_sync(data[2], x, 1);
}

// Some lanes end early, in a kernel that uses all the registers that it has.
FORM(crowded_exit) {
  if (threadIdx.x >= n) return;
  unsigned values[24];
#pragma unroll
  for (unsigned k = 0; k < 24; k++) values[k] = k * threadIdx.x;
#pragma unroll 1
  while (n--) {
#pragma unroll
    for (unsigned k = 0; k < 24; k++) values[k] = values[k] * 5 + values[(k + 1) % 24];
  }
  data[threadIdx.x] = values[0];
}

FORM(uniform_jump) {
  unsigned x = data[threadIdx.x];
  asm volatile(R"({
    table: .branchtargets add, square, divide, flip;
    brx.idx.uni %1, table;
    add: add.u32 %0, %0, 17; bra done;
    square: mul.lo.u32 %0, %0, %0; bra done;
    divide: div.u32 %0, %0, 7; bra done;
    flip: not.b32 %0, %0;
    done:
  })" : "+r"(x) : "r"(n));
  data[threadIdx.x] = x;
}

FORM(matrix_product) {
  __shared__ __align__(16) unsigned tile[256];
  tile[threadIdx.x] = data[threadIdx.x];
  __syncthreads();
  unsigned a, b, c = 0, d = 0, slot = __cvta_generic_to_shared(tile + 4 * threadIdx.x);
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];" : "=r"(a), "=r"(b) : "r"(slot));
  asm("mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {%0, %1}, {%2, %3}, {%4}, {%0, %1};"
      : "+r"(c), "+r"(d) : "r"(a), "r"(b), "r"(n));
  data[threadIdx.x] = c + d;
}

#if __CUDA_ARCH__ >= 800
FORM(async_copies) {
  __shared__ __align__(16) unsigned tile[1024];
  const unsigned slot = __cvta_generic_to_shared(tile + 4 * threadIdx.x);
  const unsigned* const own = data + 4 * threadIdx.x;
  asm volatile("cp.async.ca.shared.global [%0], [%1 + 4], 4;" ::"r"(slot), "l"(own) : "memory");
  asm volatile("cp.async.ca.shared.global [%0 + 8], [%1 + -8], 8;" ::"r"(slot), "l"(own) : "memory");
  asm volatile("cp.async.cg.shared.global [%0 + 2048], [%1 + 48], 16, %2;" ::"r"(slot), "l"(own),
               "r"(threadIdx.x < n ? 16 : 0) : "memory");
  asm volatile("cp.async.wait_all;" ::: "memory");
  data[threadIdx.x] = __reduce_add_sync(~0u, tile[n + threadIdx.x]);
}
#endif

#if __CUDA_ARCH__ >= 900
FORM(wide_atomics) {
  uint4* const own = reinterpret_cast<uint4*>(data) + 4 * threadIdx.x;
  atomicAdd(reinterpret_cast<float4*>(own), make_float4(n, 1, 2, 3));
  const float2 sum = atomicAdd(reinterpret_cast<float2*>(own + 1), make_float2(n, 1));
  struct alignas(16) Pair { u64 low, high; };
  data[0] = sum.x + atomicExch(reinterpret_cast<Pair*>(own + 2), Pair{n, 1}).high;
}
#endif

#if __CUDA_ARCH__ >= 1000
FORM(bulk_store) {
  __shared__ __align__(128) unsigned tile[256];
  tile[threadIdx.x] = n;
  const unsigned slot = __cvta_generic_to_shared(tile);
  asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 1024;" ::"l"(data), "r"(slot) : "memory");
  asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::: "memory");
}

FORM(width32) {
  u64 a, b, c, d;
  unsigned* const own = data + 64 * threadIdx.x;
  asm volatile("ld.global.v4.u64 {%0, %1, %2, %3}, [%4 + 64];" : "=l"(a), "=l"(b), "=l"(c), "=l"(d) : "l"(own));
  asm volatile("st.global.v4.u64 [%4 + -96], {%0, %1, %2, %3};" ::"l"(a + n), "l"(b), "l"(c), "l"(d), "l"(own) : "memory");
}
#endif

#ifdef __CUDA_ARCH_SPECIFIC__
extern "C" __global__ void __launch_bounds__(384, 1) moved_registers(unsigned* data) {
  if (threadIdx.x < 128)
    asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
  else
    asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
  data[threadIdx.x] += 1;
}
#endif
