// What the hook adds to a launch that is not sampled, from batches with and without it in one process.
//
//   warpmeter run --budget 0 -- ./hook_cost [THREADS [created|default [SECONDS [paused]]]]
//
// A launch's time is a batch's time divided by all threads' launches in it, since they contend for a driver lock.
// Any delay changes that contention. So "paused" is a control: it replaces the hook with a delay that shares no state.
#include <cuda.h>
#include <dlfcn.h>
#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <thread>
#include <vector>

#include "../programs/host.h"

using Clock = std::chrono::steady_clock;
using Launch = decltype(cuLaunchKernel)*;

// Eight threads' batches fit in one stream's queue.
constexpr int BATCH = 100;

__global__ void nothing() {}

// glibc's own dlsym gives the driver's function, and the one in front of it gives the hook.
static Launch entry(bool hooked) {
  const auto glibc = reinterpret_cast<decltype(dlsym)*>(dlvsym(dlopen("libc.so.6", RTLD_NOW), "dlsym", "GLIBC_2.2.5"));
  return reinterpret_cast<Launch>((hooked ? dlsym : glibc)(dlopen("libcuda.so.1", RTLD_NOW), "cuLaunchKernel"));
}

static Launch unhooked;

template <class... Arguments>
static CUresult paused(Arguments... arguments) {
  // Two readings of the clock take about as long as the hook.
  Clock::now(), Clock::now();
  return unhooked(arguments...);
}

struct Launcher {
  cudaFunction_t kernel;
  cudaStream_t stream = nullptr;
  Clock::time_point start, end;

  // In the thread that will launch, which gets its context here.
  void prepare(bool creates_stream) {
    MUST(cudaSetDevice(0));
    MUST(cudaGetFuncBySymbol(&kernel, reinterpret_cast<void*>(nothing)));
    if (creates_stream) MUST(cudaStreamCreate(&stream));
  }

  void batch(Launch launch) {
    start = Clock::now();
    for (int i = 0; i < BATCH; i++)
      if (launch(kernel, 1, 1, 1, 32, 1, 1, 0, stream, nullptr, nullptr)) throw std::runtime_error("a launch failed");
    end = Clock::now();
  }
};

int main(int count, char** arguments) {
  const int threads = std::max(1, count > 1 ? atoi(arguments[1]) : 1);
  const bool creates_streams = count <= 2 || !strcmp(arguments[2], "created");
  const std::chrono::duration<double> length(count > 3 ? atof(arguments[3]) : 3);

  std::vector<Launcher> launchers(threads);
  launchers[0].prepare(creates_streams);
  const Launch control = paused, entries[] = {unhooked = entry(false), count > 4 ? control : entry(true)};
  if (entries[0] == entries[1]) throw std::runtime_error("the library is not preloaded");

  // The threads meet at a barrier before and after each batch. A null `next` makes them exit.
  Launch next;
  pthread_barrier_t barrier;
  pthread_barrier_init(&barrier, nullptr, threads);
  const auto take_part = [&](Launcher& launcher) {
    pthread_barrier_wait(&barrier);
    if (!next) return false;
    launcher.batch(next);
    pthread_barrier_wait(&barrier);
    return true;
  };
  std::vector<std::thread> others;
  for (int index = 1; index < threads; index++) {
    others.emplace_back([&, index] {
      for (launchers[index].prepare(creates_streams); take_part(launchers[index]);) continue;
    });
  }
  const auto nanos = [&](int hooked) {
    MUST(cudaDeviceSynchronize());
    next = entries[hooked];
    take_part(launchers[0]);
    auto start = Clock::time_point::max(), end = Clock::time_point::min();
    for (const Launcher& launcher : launchers) start = std::min(start, launcher.start), end = std::max(end, launcher.end);
    return std::chrono::duration<double, std::nano>(end - start).count() / (BATCH * threads);
  };

  std::vector<double> plain, added;
  for (const auto end = Clock::now() + length; added.size() < 9 || Clock::now() < end;) {
    double times[2];
    for (int hooked : {added.size() % 2 == 0, added.size() % 2 == 1}) times[hooked] = nanos(hooked);
    plain.push_back(times[0]), added.push_back(times[1] - times[0]);
  }
  next = nullptr;
  take_part(launchers[0]);
  for (std::thread& other : others) other.join();

  std::sort(plain.begin(), plain.end()), std::sort(added.begin(), added.end());
  // The median's 95% interval spans the square root of the count on each side.
  const int middle = added.size() / 2, margin = std::sqrt(added.size());
  printf("nanoseconds plain %.0f\n", plain[middle]);
  printf("nanoseconds added %.1f %.1f %.1f\n", added[middle], added[middle - margin], added[middle + margin]);
}
