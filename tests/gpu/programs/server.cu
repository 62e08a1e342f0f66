// A server of 10 us requests, which meets a new kernel every half second, beside other work of the same process.
//
//   server NEIGHBOUR SECONDS [lazy]
//
// NEIGHBOUR is none, copies, resident, long (300 ms kernels, each awaited), queued (the same, two in the queue), or a
// thread that is blocked behind such a kernel with a lock of the driver's: in a launch into a full stream, or in a copy to
// pageable memory.
// Unless `lazy`, all kernels are loaded beforehand, as they must be beside a resident one.
#include <sched.h>

#include <atomic>
#include <thread>
#include <utility>
#include <vector>

#include "cpu_speed.h"
#include "host.h"
#include "waiting.cuh"

constexpr int KERNELS = 16, MORE_THAN_A_STREAM_HOLDS = 1500;
constexpr double WINDOW_SECONDS = 0.001;
constexpr size_t COPY_BYTES = size_t(1) << 30;

template <int N>
__global__ void request(unsigned* data) {
  data[threadIdx.x] += N;
}

template <int... N>
std::vector<void (*)(unsigned*)> requests(std::integer_sequence<int, N...>) {
  return {request<N>...};
}

// A stretch of requests, and the processor's speed around it.
struct Window {
  long served;
  double seconds, probe;
};

static std::atomic<bool> is_serving{true};

// Keeps `depth` pieces of work in a stream of its own.
template <typename Work>
std::thread keep_busy(int depth, Work work) {
  return std::thread([=] {
    const cudaStream_t stream = new_stream();
    std::vector<cudaEvent_t> done(depth);
    for (auto& event : done) MUST(cudaEventCreateWithFlags(&event, cudaEventDisableTiming | cudaEventBlockingSync));
    for (int turn = 0; is_serving; turn++) {
      MUST(cudaEventSynchronize(done[turn % depth]));
      work(stream);
      MUST(cudaEventRecord(done[turn % depth], stream));
    }
  });
}

int main(int count, char** arguments) {
  const std::string neighbour = arguments[1];
  const double seconds = atof(arguments[2]);
  const auto kernels = requests(std::make_integer_sequence<int, KERNELS>());
  const cudaStream_t stream = new_stream();
  const Flag stop;
  unsigned* data;
  char *device = nullptr, *host = nullptr;
  MUST(cudaMalloc(&data, 1024));
  if (neighbour == "copies") MUST(cudaMalloc(&device, COPY_BYTES)), MUST(cudaMallocHost(&host, COPY_BYTES));
  if (count < 4) {
    for (const auto kernel : kernels) preload(kernel);
    preload(busy_for), preload(await_flag);
  }

  std::thread other;
  if (neighbour == "resident") await_flag<<<1, 1, 0, new_stream()>>>(stop.address, seconds + 2);
  if (neighbour == "long" || neighbour == "queued")
    other = keep_busy(neighbour == "long" ? 1 : 2, [](cudaStream_t own) { busy_for<<<1, 1, 0, own>>>(0.3); });
  if (neighbour == "full" || neighbour == "pageable")
    other = keep_busy(1, [=](cudaStream_t own) {
      static char pageable[1024];
      busy_for<<<1, 1, 0, own>>>(0.3);
      for (int i = 0; neighbour == "full" && i < MORE_THAN_A_STREAM_HOLDS; i++) busy_for<<<1, 1, 0, own>>>(0);
      if (neighbour == "pageable") MUST(cudaMemcpyAsync(pageable, data, sizeof pageable, cudaMemcpyDefault, own));
    });
  if (neighbour == "copies")
    other = keep_busy(3, [=](cudaStream_t own) { MUST(cudaMemcpyAsync(host, device, COPY_BYTES, cudaMemcpyDefault, own)); });
  std::this_thread::sleep_for(std::chrono::milliseconds(20));

  // The other threads, the library's included, keep their own processors.
  if (const char* processor = getenv("SERVER_CPU")) {
    cpu_set_t only = {};
    CPU_SET(atoi(processor), &only);
    sched_setaffinity(0, sizeof only, &only);
  }
  std::vector<Window> windows;
  windows.reserve(seconds / WINDOW_SECONDS + 1);
  double slowest = 0, when = 0, probe = probe_cpu();
  for (const double start = now(); now() - start < seconds;) {
    const double opened = now(), probe_before = probe;
    double before = opened;
    long served = 0;
    // The last window ends with the run, or it could begin a kernel's half second and leave it a single launch.
    for (double after; before - opened < WINDOW_SECONDS && before - start < seconds; before = after, served++) {
      kernels[int((before - start) * 2) % KERNELS]<<<1, 256, 0, stream>>>(data);
      MUST(cudaStreamSynchronize(stream));
      after = now();
      if (after - before > slowest) slowest = after - before, when = before - start;
    }
    probe = probe_cpu();
    if (served) windows.push_back({served, before - opened, (probe_before + probe) / 2});
  }
  is_serving = false;
  stop.raise();
  if (other.joinable()) other.join();
  MUST(cudaDeviceSynchronize());
  printf("figure slowest %.6f\nfigure when %.3f\nfigure windows", slowest, when);
  for (const Window& window : windows) printf(" %ld %.7f %.0f", window.served, window.seconds, window.probe);
  printf("\n");
}
