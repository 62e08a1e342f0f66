// A sampling profiler of the calling thread, for machines without perf. For worker.py.
#include <dlfcn.h>
#include <execinfo.h>
#include <link.h>
#include <signal.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

// A prime number of microseconds, so that it keeps no step with a loop.
constexpr long INTERVAL_NANOS = 211'000;
// The innermost two frames are the handler's and the kernel's trampoline.
constexpr int SKIPPED = 2, MAX_DEPTH = 26, MAX_SAMPLES = 100'000;

struct Sample {
  int depth;
  void* frames[MAX_DEPTH];
};

static timer_t timer;
static Sample samples[MAX_SAMPLES];
static volatile int count;

static void take_sample(int) {
  if (count == MAX_SAMPLES) return;
  samples[count].depth = backtrace(samples[count].frames, MAX_DEPTH);
  count = count + 1;
}

extern "C" void start_profile() {
  // The first backtrace loads the unwinder, which a signal handler must not do.
  take_sample(0);
  count = 0;
  struct sigaction action = {};
  action.sa_handler = take_sample;
  action.sa_flags = SA_RESTART;
  sigaction(SIGPROF, &action, nullptr);
  sigevent event = {};
  event.sigev_notify = SIGEV_THREAD_ID;
  event.sigev_signo = SIGPROF;
  event._sigev_un._tid = gettid();
  timer_create(CLOCK_MONOTONIC, &event, &timer);
  const itimerspec periodic = {{0, INTERVAL_NANOS}, {0, INTERVAL_NANOS}};
  timer_settime(timer, 0, &periodic, nullptr);
}

// Writes a line for each sample: OBJECT+OFFSET for each frame, innermost first, with tabs between them.
extern "C" void stop_profile(const char* path) {
  timer_delete(timer);
  FILE* file = fopen(path, "w");
  for (int index = 0; index < count; index++) {
    for (int depth = SKIPPED; depth < samples[index].depth; depth++) {
      char* address = static_cast<char*>(samples[index].frames[depth]);
      dl_find_object object;
      const bool is_known = _dl_find_object(address, &object) == 0;
      const link_map* map = is_known ? object.dlfo_link_map : nullptr;
      fprintf(file, "%s+%lx\t", map ? map->l_name : "", reinterpret_cast<ElfW(Addr)>(address) - (map ? map->l_addr : 0));
    }
    fputc('\n', file);
  }
  fclose(file);
}
