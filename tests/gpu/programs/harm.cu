// Programs that a monitor could deadlock, stall or change. Each prints a verdict that must be the same without it.
//
// Usage: harm CASE. Every wait has a limit.
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <thread>
#include <vector>

#include "green.h"
#include "host.h"
#include "waiting.cuh"

// No call below has anything of its own to wait for that takes nearly this long.
constexpr double HELD_UP_SECONDS = 0.1;

void say(const char* what, long value) { printf("digest %s %ld\n", what, value); }

unsigned* new_words(size_t count) {
  unsigned* words;
  MUST(cudaMalloc(&words, count * sizeof *words));
  MUST(cudaMemset(words, 0, count * sizeof *words));
  MUST(cudaDeviceSynchronize());
  return words;
}

unsigned read_word(const unsigned* word) {
  unsigned value;
  MUST(cudaMemcpy(&value, word, sizeof value, cudaMemcpyDeviceToHost));
  return value;
}

extern "C" __global__ void request(unsigned* data) { data[threadIdx.x] += 1; }

// Serves requests for a while, and gives how many took longer than `limit`. The timing twin is wanted only meanwhile.
int slow_requests(unsigned* data, cudaStream_t stream, double seconds, double limit = HELD_UP_SECONDS) {
  int slow = 0;
  for (const double start = now(); now() - start < seconds; usleep(200)) {
    const double before = now();
    request<<<1, 64, 0, stream>>>(data);
    MUST(cudaStreamSynchronize(stream));
    slow += now() - before > limit;
  }
  return slow;
}

// A stream waits for an event that another process records only after this one has served its requests.
void other_process() {
  struct Shared {
    cudaIpcEventHandle_t handle;
    std::atomic<int> stage, gave_up;
  };
  static Shared* shared = (Shared*)mmap(nullptr, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  static const auto reaches = [](int stage, double seconds) {
    for (const double start = now(); shared->stage < stage && now() - start < seconds;) usleep(500);
    return shared->stage >= stage;
  };
  cudaEvent_t event;
  const pid_t peer = fork();
  const cudaStream_t stream = new_stream();
  if (peer == 0) {
    MUST(cudaEventCreateWithFlags(&event, cudaEventInterprocess | cudaEventDisableTiming));
    MUST(cudaIpcGetEventHandle(&shared->handle, event));
    reaches(1, 20);
    MUST(cudaLaunchHostFunc(stream, [](void*) { shared->gave_up = !reaches(3, 4); }, nullptr));
    MUST(cudaEventRecord(event, stream));
    shared->stage = 2;
    MUST(cudaStreamSynchronize(stream));
    reaches(4, 4);
    exit(0);
  }
  unsigned* data = new_words(128);
  const cudaStream_t serving = new_stream();
  preload(request);
  shared->stage = 1;
  reaches(2, 20);
  MUST(cudaIpcOpenEventHandle(&event, shared->handle));
  MUST(cudaStreamWaitEvent(stream, event));
  MUST(cudaMemsetAsync(data + 64, 0, 4, stream));
  say("held_up", slow_requests(data, serving, 1));
  shared->stage = 3;
  MUST(cudaDeviceSynchronize());
  shared->stage = 4;
  waitpid(peer, nullptr, 0);
  say("peer_gave_up", shared->gave_up);
  slow_requests(data, serving, 0.3);
}

// The resident kernel is in the default stream of another thread, which this one cannot name.
void resident_in_a_thread() {
  unsigned* data = new_words(64);
  const cudaStream_t serving = new_stream();
  const Flag stop;
  preload(request), preload(await_flag);
  std::thread resident([&] {
    await_flag<<<1, 1, 0, cudaStreamPerThread>>>(stop.address, 6);
    for (const double start = now(); !stop.address[0] && now() - start < 6;) usleep(1000);
  });
  usleep(50000);
  cudaEvent_t done;
  MUST(cudaEventCreateWithFlags(&done, cudaEventDisableTiming));
  int slow_queries = 0;
  std::thread watchdog([&] {
    for (; !stop.address[0]; usleep(100)) {
      const double before = now();
      cudaEventQuery(done);
      slow_queries += now() - before > HELD_UP_SECONDS;
    }
  });
  say("held_up", slow_requests(data, serving, 3));
  stop.raise();
  resident.join(), watchdog.join();
  MUST(cudaDeviceSynchronize());
  say("slow_queries", slow_queries), say("released", stop.was_seen());
}

__constant__ unsigned table[64];
extern "C" __global__ void read_table(unsigned* data) { data[threadIdx.x] += table[threadIdx.x]; }

// Copies of about 20 ms run back to back in each direction, and within the GPU.
void large_copies() {
  constexpr size_t BYTES = size_t(1) << 30;
  unsigned* data = new_words(64);
  char *device, *host;
  MUST(cudaMalloc(&device, 2 * BYTES));
  MUST(cudaMallocHost(&host, BYTES));
  const cudaStream_t copying = new_stream(), serving = new_stream();
  preload(request), preload(read_table);
  slow_requests(data, serving, 0.01);
  const std::tuple<const char*, char*, char*, int> ways[] = {
      {"stalled_to_host", host, device, 40}, {"stalled_to_device", device, host, 40}, {"stalled_within", device, device + BYTES, 900}};
  int blocks = 1;
  for (const auto& [name, to, from, count] : ways) {
    for (int i = 0; i < count; i++) MUST(cudaMemcpyAsync(to, from, BYTES, cudaMemcpyDefault, copying));
    int slow = 0;
    // Each new shape has its first launches sampled.
    for (int round = 0; round < 400 && cudaStreamQuery(copying) == cudaErrorNotReady; round++) {
      const double before = now();
      blocks *= round % 100 ? 1 : 2;
      request<<<blocks, 64, 0, serving>>>(data);
      read_table<<<blocks, 64, 0, serving>>>(data);
      MUST(cudaStreamSynchronize(serving));
      slow += now() - before > 0.008;
      usleep(500);
    }
    MUST(cudaDeviceSynchronize());
    say(name, slow >= 2);
  }
}

__constant__ unsigned expected;
extern "C" __global__ void write_constant(unsigned* count, unsigned* constant) { *constant = ++*count; }
extern "C" __global__ void check_constant(const unsigned* count, unsigned* stale) { *stale += expected != *count; }

void constant_in_a_graph() {
  unsigned *data = new_words(2), *constant;
  const cudaStream_t stream = new_stream();
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  MUST(cudaGetSymbolAddress((void**)&constant, expected));
  MUST(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  write_constant<<<1, 1, 0, stream>>>(data, constant);
  check_constant<<<1, 1, 0, stream>>>(data, data + 1);
  MUST(cudaStreamEndCapture(stream, &graph));
  MUST(cudaGraphInstantiate(&executable, graph));
  for (int round = 0; round < 20000; round++) MUST(cudaGraphLaunch(executable, stream)), MUST(cudaStreamSynchronize(stream));
  say("stale", read_word(data + 1));
}

// `state` has the resident blocks of each SM, and after them the most that any has had.
template <int SHARED_WORDS>
__device__ void count_neighbours(unsigned* state) {
  __shared__ volatile unsigned shared[SHARED_WORDS];
  unsigned sm;
  asm volatile("mov.u32 %0, %%smid;" : "=r"(sm));
  if (threadIdx.x == 0) shared[0] = sm, atomicMax(state + 256, atomicAdd(state + sm, 1) + 1);
  // Warps that spin would take the issue slots from a later block, which would then arrive after they have left.
  for (const long long start = clock64(); clock64() - start < 80000;) __nanosleep(2000);
  __syncthreads();
  if (threadIdx.x == 0) atomicSub(state + shared[0], 1);
}

extern "C" __global__ void prefers_cache(unsigned* state) { count_neighbours<4096>(state); }
extern "C" __global__ void launched_with_carveout(unsigned* state) { count_neighbours<4096>(state); }
extern "C" __block_size__((256, 1, 1)) __global__ void declared_block(unsigned* state) { count_neighbours<1>(state); }
extern "C" __block_size__((128, 1, 1), (2, 1, 1)) __global__ void declared_cluster(unsigned* state) { count_neighbours<1>(state); }

void blocks_on_an_sm() {
  unsigned* state = new_words(257);
  cudaLaunchAttribute carveout{cudaLaunchAttributePreferredSharedMemoryCarveout};
  carveout.val.sharedMemCarveout = 25;
  const cudaLaunchConfig_t config{4000, 128, 0, nullptr, &carveout, 1};
  MUST(cudaFuncSetCacheConfig(prefers_cache, cudaFuncCachePreferL1));
  const auto peaks = [&](const std::string& name, auto launch) {
    unsigned fewest = ~0u, most = 0;
    for (int round = 0; round < 200; round++) {
      MUST(cudaMemset(state + 256, 0, 4));
      launch();
      MUST(cudaGetLastError());
      const unsigned peak = read_word(state + 256);
      fewest = std::min(fewest, peak), most = std::max(most, peak);
    }
    say((name + "_fewest").c_str(), fewest), say((name + "_most").c_str(), most);
  };
  peaks("prefers_cache", [&] { prefers_cache<<<4000, 128>>>(state); });
  peaks("launched_with_carveout", [&] { MUST(cudaLaunchKernelEx(&config, launched_with_carveout, state)); });
  peaks("declared_block", [&] { declared_block<<<4000, 1>>>(state); });
  peaks("declared_cluster", [&] { declared_cluster<<<4000, 1>>>(state); });
}

void user_objects() {
  unsigned* data = new_words(64);
  const cudaStream_t stream = new_stream();
  static std::atomic<int> destroyed;
  const auto graph_with_object = [&] {
    cudaGraph_t graph;
    cudaUserObject_t object;
    MUST(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    request<<<1, 64, 0, stream>>>(data);
    MUST(cudaStreamEndCapture(stream, &graph));
    MUST(cudaUserObjectCreate(&object, nullptr, [](void*) { destroyed++; }, 1, cudaUserObjectNoDestructorSync));
    MUST(cudaGraphRetainUserObject(graph, object, 1, cudaGraphUserObjectMove));
    return graph;
  };
  cudaGraphExec_t executable;
  cudaGraphExecUpdateResultInfo outcome;
  const auto replay = [&] {
    for (int round = 0; round < 50; round++) MUST(cudaGraphLaunch(executable, stream)), MUST(cudaStreamSynchronize(stream));
  };
  // The driver calls a destructor on a thread of its own, some time later.
  const auto report = [&](const char* when) { MUST(cudaDeviceSynchronize()), usleep(200000), say(when, destroyed); };
  const cudaGraph_t source = graph_with_object(), model = graph_with_object();
  MUST(cudaGraphInstantiate(&executable, source));
  MUST(cudaGraphDestroy(source));
  replay(), report("destroyed_before_update");
  MUST(cudaGraphExecUpdate(executable, model, &outcome));
  MUST(cudaGraphDestroy(model));
  replay(), report("destroyed_after_update");
  MUST(cudaGraphExecDestroy(executable));
  report("destroyed_at_the_end");
}

void green_contexts() {
  unsigned* data = new_words(64);
  size_t early, late, total;
  for (int round = 0; round < 26; round++) {
    if (round == 2) MUST(cudaMemGetInfo(&early, &total));
    const auto [context, stream] = new_green_stream();
    slow_requests(data, stream, 0.01);
    MUST(cudaStreamDestroy(stream));
    DRIVER(cuGreenCtxDestroy, context);
  }
  MUST(cudaMemGetInfo(&late, &total));
  printf("figure mebibytes_left %ld\n", (long(early) - long(late)) >> 20);
  say("done", 1);
}

// One kernel of 0.6 ms, launched as fast as the driver's queue allows.
void run_ahead() {
  for (int round = 0; round < 8000; round++) busy_for<<<132, 64>>>(0.0006);
  MUST(cudaDeviceSynchronize());
  say("done", 1);
}

template <int N>
__global__ void candidate(float* values) {
  float x = values[blockIdx.x * blockDim.x + threadIdx.x];
  for (int turn = 0; turn < 4000 + 600 * N; turn++) x = turn % 7 == threadIdx.x % 7 ? x * 0.5f : x + 1;
  values[blockIdx.x * blockDim.x + threadIdx.x] = x;
}

// Each candidate is warmed up and then timed once. Each takes about a tenth longer than the one before.
void autotuner() {
  float* values = (float*)new_words(1024 * 256);
  cudaEvent_t start, end;
  MUST(cudaEventCreate(&start));
  MUST(cudaEventCreate(&end));
  std::vector<float> times;
  for (const auto kernel : {candidate<0>, candidate<1>, candidate<2>, candidate<3>}) {
    kernel<<<1024, 256>>>(values);
    MUST(cudaDeviceSynchronize());
    MUST(cudaEventRecord(start));
    for (int round = 0; round < 3; round++) kernel<<<1024, 256>>>(values);
    MUST(cudaEventRecord(end));
    MUST(cudaEventSynchronize(end));
    MUST(cudaEventElapsedTime(&times.emplace_back(), start, end));
  }
  say("in_order", std::is_sorted(times.begin(), times.end()));
}

// Captures one request, and says whether that worked.
bool captures(unsigned* data, cudaStream_t stream, cudaStreamCaptureMode mode) {
  cudaGraph_t graph;
  MUST(cudaStreamBeginCapture(stream, mode));
  request<<<1, 64, 0, stream>>>(data);
  return cudaStreamEndCapture(stream, &graph) == cudaSuccess;
}

// A non-blocking stream is captured while the legacy one is being queried, as the library does, and then while it is full.
// Driver 580 itself holds that last capture up until the waiting kernel gives up.
void captures_beside_legacy() {
  unsigned* data = new_words(64);
  const cudaStream_t stream = new_stream();
  const Flag flag;
  preload(await_flag);
  slow_requests(data, cudaStreamLegacy, 0.1);

  std::atomic<bool> is_over = false;
  std::thread querying([&] {
    cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    MUST(cudaThreadExchangeStreamCaptureMode(&mode));
    while (!is_over) cudaStreamQuery(cudaStreamLegacy);
  });
  int failed = 0;
  for (const double start = now(); now() - start < 0.3;) {
    request<<<1, 64, 0, cudaStreamLegacy>>>(data);
    failed += !captures(data, stream, cudaStreamCaptureModeGlobal);
  }
  is_over = true;
  querying.join();

  std::thread filling([&] {
    await_flag<<<1, 1, 0, cudaStreamLegacy>>>(flag.address, 1);
    for (int launch = 0; launch < 5000; launch++) request<<<1, 64, 0, cudaStreamLegacy>>>(data);
  });
  usleep(300000);
  failed += !captures(data, stream, cudaStreamCaptureModeThreadLocal);
  flag.raise();
  filling.join();
  MUST(cudaDeviceSynchronize());
  say("released", flag.was_seen());
  say("failed", failed);
}

int main(int, char** arguments) {
  const std::map<std::string, void (*)()> cases = {
      {"other_process", other_process},     {"resident_in_a_thread", resident_in_a_thread},
      {"large_copies", large_copies},       {"constant_in_a_graph", constant_in_a_graph},
      {"blocks_on_an_sm", blocks_on_an_sm}, {"user_objects", user_objects},
      {"green_contexts", green_contexts},   {"run_ahead", run_ahead},
      {"autotuner", autotuner},             {"captures_beside_legacy", captures_beside_legacy},
  };
  cases.at(arguments[1])();
}
