// What a monitor can break: kernels that wait for the host, captures, overlapping launches, green contexts.
// No kernel here faults: the suite runs many copies at once, and many faults at once can stall the driver.
#include <cooperative_groups.h>
#include <unistd.h>

#include <thread>
#include <vector>

#include "green.h"
#include "host.h"

constexpr unsigned BLOCKS = 512, BLOCK = 256, COUNT = BLOCKS * BLOCK;
constexpr unsigned long long SPIN_TIMEOUT_NANOS = 10'000'000'000;

__device__ unsigned long long now() {
  unsigned long long nanos;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanos));
  return nanos;
}

// Each case has kernels of its own, so that their twins are loaded in the middle of it.
template <int CASE>
__global__ void advance(unsigned* data) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  data[i] = data[i] * 3 + i + CASE;
}

__global__ void await_flag(volatile unsigned* flag) {
  for (const auto start = now(); !flag[0] && now() - start < SPIN_TIMEOUT_NANOS;) __nanosleep(1000);
  flag[1] = flag[0];
}

__global__ void raise_flag(volatile unsigned* flag) { flag[0] = 1; }

__global__ void overlapped(unsigned* data) {
  cudaTriggerProgrammaticLaunchCompletion();
  cudaGridDependencySynchronize();
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  data[i] = data[i] * 5 + 1;
}

__global__ void clustered(unsigned* data) {
  data[blockIdx.x * blockDim.x + threadIdx.x] += cooperative_groups::this_cluster().block_rank() + 7;
}

__global__ void together(unsigned* data) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x, mirrored = data[COUNT - 1 - i];
  cooperative_groups::this_grid().sync();
  data[i] += mirrored + i;
}

struct Buffer {
  unsigned* data;
  cudaStream_t stream;

  Buffer() {
    MUST(cudaMalloc(&data, COUNT * sizeof(unsigned)));
    MUST(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    MUST(cudaMemsetAsync(data, 0, COUNT * sizeof(unsigned), stream));
    MUST(cudaStreamSynchronize(stream));
  }

  std::vector<unsigned> read() const {
    std::vector<unsigned> host(COUNT);
    MUST(cudaMemcpyAsync(host.data(), data, COUNT * sizeof(unsigned), cudaMemcpyDefault, stream));
    MUST(cudaStreamSynchronize(stream));
    return host;
  }

  void print(const std::string& name) const { print_digest(name.c_str(), read().data(), COUNT * sizeof(unsigned)); }
};

// The driver's own lazy loading would wait for running kernels too.
template <typename Kernel>
void load(Kernel kernel) {
  cudaFuncAttributes attributes;
  MUST(cudaFuncGetAttributes(&attributes, kernel));
}

void wait_for_a_later_launch() {
  Buffer flag, other;
  load(await_flag), load(raise_flag), load(advance<0>);
  await_flag<<<1, 1, 0, flag.stream>>>(flag.data);
  for (int round = 0; round < 100; round++) advance<0><<<BLOCKS, BLOCK, 0, other.stream>>>(other.data), usleep(2000);
  raise_flag<<<1, 1, 0, other.stream>>>(flag.data);
  if (flag.read()[1] != 1) throw std::runtime_error("the kernel gave up waiting");
  other.print("later_launch");
}

// Another thread launches throughout the capture.
template <int CASE>
void capture(cudaStreamCaptureMode mode) {
  Buffer captured, other;
  load(advance<CASE>), load(advance<CASE + 10>);
  MUST(cudaStreamBeginCapture(captured.stream, mode));
  std::thread launcher([&] {
    for (int round = 0; round < 50; round++) advance<CASE + 10><<<BLOCKS, BLOCK, 0, other.stream>>>(other.data), usleep(500);
  });
  for (int round = 0; round < 10; round++) advance<CASE><<<BLOCKS, BLOCK, 0, captured.stream>>>(captured.data), usleep(1000);
  launcher.join();
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  MUST(cudaStreamEndCapture(captured.stream, &graph));
  MUST(cudaGraphInstantiate(&executable, graph));
  MUST(cudaGraphDestroy(graph));
  for (int round = 0; round < 5; round++) MUST(cudaGraphLaunch(executable, captured.stream));
  captured.print("captured" + std::to_string(CASE));
  other.print("beside_capture" + std::to_string(CASE));
}

void dependent_launches() {
  Buffer buffer;
  cudaLaunchAttribute early{cudaLaunchAttributeProgrammaticStreamSerialization};
  early.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{BLOCKS, BLOCK, 0, buffer.stream, &early, 1};
  for (int round = 0; round < 200; round++) MUST(cudaLaunchKernelEx(&config, overlapped, buffer.data));
  buffer.print("dependent_launches");
}

// Nodes with launch attributes, a child graph, and updates between the launches.
void updated_graph() {
  Buffer first, second;
  cudaLaunchAttribute attributes[] = {{cudaLaunchAttributeClusterDimension},
                                      {cudaLaunchAttributeCooperative},
                                      {cudaLaunchAttributeProgrammaticStreamSerialization}};
  attributes[0].val.clusterDim = {2, 1, 1};
  attributes[1].val.cooperative = attributes[2].val.programmaticStreamSerializationAllowed = 1;
  const auto captured = [&](unsigned* data) {
    void (*const kernels[])(unsigned*) = {clustered, together, overlapped};
    MUST(cudaStreamBeginCapture(first.stream, cudaStreamCaptureModeGlobal));
    for (int which = 0; which < 3; which++) {
      const cudaLaunchConfig_t config{BLOCKS, BLOCK, 0, first.stream, &attributes[which], 1};
      MUST(cudaLaunchKernelEx(&config, kernels[which], data));
    }
    cudaGraph_t graph;
    MUST(cudaStreamEndCapture(first.stream, &graph));
    return graph;
  };
  const auto replay = [&](cudaGraphExec_t executable) {
    for (int round = 0; round < 50; round++) MUST(cudaGraphLaunch(executable, first.stream)), usleep(1000);
  };

  cudaGraph_t source = captured(first.data), other = captured(second.data), parent;
  cudaGraphExec_t plain, nested;
  cudaGraphNode_t child;
  cudaGraphExecUpdateResultInfo outcome;
  MUST(cudaGraphCreate(&parent, 0));
  MUST(cudaGraphAddChildGraphNode(&child, parent, nullptr, 0, source));
  MUST(cudaGraphInstantiate(&plain, source));
  MUST(cudaGraphInstantiate(&nested, parent));
  MUST(cudaGraphDestroy(source));
  replay(plain), replay(nested);
  MUST(cudaGraphExecUpdate(plain, other, &outcome));
  MUST(cudaGraphExecChildGraphNodeSetParams(nested, child, other));
  MUST(cudaGraphDestroy(other));
  replay(plain), replay(nested);
  MUST(cudaGraphExecDestroy(plain));
  first.print("before_update");
  second.print("after_update");
}

// Launches one executable in two streams, so that only the driver keeps its launches in order. A memset node is changed
// in the source graph, and later in the executable.
void roaming_graph() {
  Buffer buffer, other;
  cudaGraph_t graph;
  MUST(cudaStreamBeginCapture(buffer.stream, cudaStreamCaptureModeGlobal));
  MUST(cudaMemsetAsync(buffer.data, 1, 64, buffer.stream));
  for (int node = 0; node < 4; node++) advance<20><<<BLOCKS, BLOCK, 0, buffer.stream>>>(buffer.data);
  advance<21><<<BLOCKS, BLOCK, 0, buffer.stream>>>(buffer.data);
  MUST(cudaStreamEndCapture(buffer.stream, &graph));
  cudaGraphExec_t executable;
  cudaGraphNode_t fill;
  cudaMemsetParams parameters;
  size_t roots = 1;
  MUST(cudaGraphInstantiate(&executable, graph));
  MUST(cudaGraphGetRootNodes(graph, &fill, &roots));
  MUST(cudaGraphMemsetNodeGetParams(fill, &parameters));
  parameters.value = 2;
  MUST(cudaGraphMemsetNodeSetParams(fill, &parameters));
  for (const char* name : {"roaming", "roaming_refilled"}) {
    for (int round = 0; round < 60; round++) {
      MUST(cudaGraphLaunch(executable, round % 3 ? buffer.stream : other.stream));
      if (round % 10 == 0) usleep(5000);
    }
    MUST(cudaStreamSynchronize(other.stream));
    buffer.print(name);
    MUST(cudaGraphExecMemsetNodeSetParams(executable, fill, &parameters));
  }
  MUST(cudaGraphExecDestroy(executable));
}

// It never waits for another block. Its registers are at the limit, so a twin with more would fit fewer blocks.
__global__ void __launch_bounds__(BLOCK, 8) crowded(unsigned* data) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= COUNT / 32) return;
  unsigned values[22];
  for (int k = 0; k < 22; k++) values[k] = data[i * 32 + k];
  __syncwarp();
  for (int k = 0; k < 22; k++) data[i * 32 + k] = values[21 - k] * 3 + values[(k + 7) % 22] + i;
}

// The driver refuses a cooperative grid that is not resident at once, whether or not its blocks wait.
void full_cooperative_node() {
  Buffer buffer;
  int per_sm, sms;
  MUST(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&per_sm, crowded, BLOCK, 0));
  MUST(cudaDeviceGetAttribute(&sms, cudaDevAttrMultiProcessorCount, 0));
  void* arguments[] = {&buffer.data};
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  MUST(cudaStreamBeginCapture(buffer.stream, cudaStreamCaptureModeGlobal));
  MUST(cudaLaunchCooperativeKernel(crowded, per_sm * sms, BLOCK, arguments, 0, buffer.stream));
  MUST(cudaStreamEndCapture(buffer.stream, &graph));
  MUST(cudaGraphInstantiate(&executable, graph));
  for (int round = 0; round < 5; round++) MUST(cudaGraphLaunch(executable, buffer.stream));
  buffer.print("full_cooperative_node");
}

void green_context() {
  Buffer buffer;
  const auto [context, stream] = new_green_stream();
  buffer.stream = stream;
  for (int round = 0; round < 20; round++) advance<4><<<BLOCKS, BLOCK, 0, buffer.stream>>>(buffer.data);
  MUST(cudaGetLastError());
  buffer.print("green_context");
  MUST(cudaStreamDestroy(buffer.stream));
  DRIVER(cuGreenCtxDestroy, context);

  Buffer after;
  for (int round = 0; round < 20; round++) advance<4><<<BLOCKS, BLOCK, 0, after.stream>>>(after.data);
  after.print("after_green_context");
}

int main() {
  const std::pair<const char*, void (*)()> cases[] = {
      {"dependent_launches", dependent_launches},
      {"later_launch", wait_for_a_later_launch},
      {"capture_global", [] { capture<1>(cudaStreamCaptureModeGlobal); }},
      {"capture_thread_local", [] { capture<2>(cudaStreamCaptureModeThreadLocal); }},
      {"capture_relaxed", [] { capture<3>(cudaStreamCaptureModeRelaxed); }},
      {"updated_graph", updated_graph},
      {"roaming_graph", roaming_graph},
      {"full_cooperative_node", full_cooperative_node},
      {"green_context", green_context},
  };
  int status = 0;
  for (const auto& [name, run] : cases) {
    try {
      run();
    } catch (const std::exception& error) {
      printf("error %s %s\n", name, error.what());
      status = 1;
    }
  }
  return status;
}
