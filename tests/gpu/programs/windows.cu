// Programs that windows of hardware counters must count correctly, and must not harm. Each checks its own result.
//
// Usage: windows CASE SECONDS
#include <unistd.h>

#include <chrono>
#include <functional>
#include <future>
#include <map>

#include "host.h"

using Clock = std::chrono::steady_clock;

constexpr unsigned BLOCKS = 4096, BLOCK = 256, COUNT = BLOCKS * BLOCK;
// Longer than the library holds launches back.
constexpr unsigned long long SPIN_TIMEOUT_NANOS = 5'000'000'000;

Clock::time_point end;

bool has_time() { return Clock::now() < end; }

__global__ void advance(unsigned* counts, float* values, unsigned turns) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  float x = values[i];
  for (unsigned turn = 0; turn < turns; turn++) x = x * 0.99f + 1;
  values[i] = x, counts[i]++;
}

__device__ unsigned long long now() {
  unsigned long long nanos;
  asm volatile("mov.u64 %0, %globaltimer;" : "=l"(nanos));
  return nanos;
}

__global__ void await_count(volatile unsigned* count, unsigned wanted, unsigned* met) {
  for (const auto start = now(); *count < wanted && now() - start < SPIN_TIMEOUT_NANOS;) __nanosleep(1000);
  *met += *count >= wanted;
}

struct Work {
  unsigned *counts, launched = 0;
  float* values;
  cudaStream_t stream;

  Work() {
    MUST(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    MUST(cudaMalloc(&counts, COUNT * 4));
    MUST(cudaMalloc(&values, COUNT * 4));
    MUST(cudaMemsetAsync(counts, 0, COUNT * 4, stream));
    MUST(cudaMemsetAsync(values, 0, COUNT * 4, stream));
  }

  void launch(unsigned times) {
    for (unsigned k = 0; k < times; k++) advance<<<BLOCKS, BLOCK, 0, stream>>>(counts, values, 1000);
    MUST(cudaGetLastError());
    launched += times;
  }

  void check() {
    unsigned first;
    MUST(cudaMemcpyAsync(&first, counts, 4, cudaMemcpyDeviceToHost, stream));
    MUST(cudaStreamSynchronize(stream));
    if (first != launched) throw std::runtime_error(std::to_string(first) + " of " + std::to_string(launched) + " ran");
  }

  // Captures a graph and launches it once, so that `launched` is right.
  cudaGraphExec_t capture(unsigned nodes, cudaStreamCaptureMode mode, unsigned micros = 0) {
    cudaGraph_t graph;
    cudaGraphExec_t ready;
    MUST(cudaStreamBeginCapture(stream, mode));
    launch(nodes), usleep(micros);
    MUST(cudaStreamEndCapture(stream, &graph));
    MUST(cudaGraphInstantiate(&ready, graph));
    MUST(cudaGraphDestroy(graph));
    MUST(cudaGraphLaunch(ready, stream));
    return ready;
  }
};

void steady() {
  Work work;
  const auto graph = work.capture(10, cudaStreamCaptureModeGlobal);
  for (; has_time(); work.check()) {
    MUST(cudaGraphLaunch(graph, work.stream));
    work.launched += 10, work.launch(10);
  }
}

// Another thread launches throughout, and so meets windows that are due during a capture.
void captures() {
  Work captured, other;
  other.launch(1), other.check();
  auto launcher = std::async(std::launch::async, [&] {
    auto mode = cudaStreamCaptureModeRelaxed;
    MUST(cudaThreadExchangeStreamCaptureMode(&mode));
    for (; has_time(); other.check()) other.launch(10);
  });
  for (int round = 0; has_time(); round++) {
    const auto graph = captured.capture(5, cudaStreamCaptureMode(round % 3), 5000);
    captured.check(), usleep(20000);
    MUST(cudaGraphExecDestroy(graph));
  }
  launcher.get();
}

// Now and then a kernel waits for later launches.
void later_launch() {
  Work work, waiting;
  work.launch(1), work.check();
  for (; has_time(); waiting.check()) {
    await_count<<<1, 1, 0, waiting.stream>>>(work.counts, work.launched + 5, waiting.counts);
    waiting.launched++, work.launch(50), work.check();
  }
}

// Another thread is in the driver whenever a window opens or closes, through calls that are never held back.
void other_calls() {
  Work work, other;
  auto caller = std::async(std::launch::async, [&] {
    for (cudaEvent_t event; has_time(); other.check()) {
      MUST(cudaEventCreate(&event));
      MUST(cudaEventRecord(event, other.stream));
      while (cudaEventQuery(event) == cudaErrorNotReady) {}
      MUST(cudaEventDestroy(event));
    }
  });
  for (; has_time(); work.check()) work.launch(10);
  caller.get();
}

void resets() {
  for (; has_time(); MUST(cudaDeviceReset())) {
    Work work;
    for (int round = 0; round < 5; round++) work.launch(50), work.check();
  }
}

// The library's thread must close these windows, and the program ends inside the last.
void bursts() {
  Work work;
  for (work.launch(200), work.check(); has_time(); work.check()) usleep(1500000), work.launch(200);
}

int main(int count, char** arguments) {
  const std::map<std::string, std::function<void()>> cases = {
      {"steady", steady},           {"captures", captures}, {"later_launch", later_launch},
      {"other_calls", other_calls}, {"resets", resets},     {"bursts", bursts}};
  if (count != 3 || !cases.count(arguments[1])) return fputs("usage: windows CASE SECONDS\n", stderr), 2;
  end = Clock::now() + std::chrono::seconds(atoi(arguments[2]));
  try {
    cases.at(arguments[1])();
  } catch (const std::exception& error) {
    return printf("error %s %s\n", arguments[1], error.what()), 1;
  }
}
