// Measures what windows of hardware counters count and cost. counters.py runs it, and judges what it prints.
//
// Usage: counters LIBCUPTI CASE METRIC,METRIC... [MORE LISTS, for the case "passes"]
// Each line reads "figures NAME KEY=NUMBER...", "outcome NAME TEXT" or "error NAME TEXT".
#include <signal.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <functional>
#include <future>
#include <tuple>

#include "host.h"
#include "range_profiler.h"

using Action = std::function<void()>;
using std::string;

constexpr unsigned BLOCKS = 1024, THREADS = 256, COUNT = BLOCKS * THREADS, STRIDE = 8;
constexpr unsigned LIMIT_SECONDS = 30;

// It has no branch, so each warp executes each instruction once. A stride of eight gives each lane its own sector.
extern "C" __global__ void gather(const float* from, float* to, unsigned stride) {
  const unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
  to[index] = from[index * stride] + 1;
}

// A turn takes some four cycles.
extern "C" __global__ void churn(float* to, unsigned turns) {
  float x = threadIdx.x;
  for (unsigned turn = 0; turn < turns; turn++) x = x * 0.99f + 1;
  to[blockIdx.x * blockDim.x + threadIdx.x] = x;
}

void print(const string& name, const Figures& figures) {
  printf("figures %s", name.c_str());
  for (const auto& [key, value] : figures) printf(" %s=%.12g", key.c_str(), value);
  puts("");
}

// Returns "ok", or what went wrong.
string attempt(const Action& action) {
  try {
    action();
    return "ok";
  } catch (const std::exception& error) {
    return error.what();
  }
}

void outcome(const string& name, const string& text) { printf("outcome %s %s\n", name.c_str(), text.c_str()); }

double timed(const Action& action) {
  const double start = now_ms();
  action();
  return now_ms() - start;
}

void finish() { MUST(cudaDeviceSynchronize()); }

struct Work {
  float *from, *to;
  cudaStream_t stream, other;
  CUcontext context;
  int sms;

  Work() {
    MUST(cudaMalloc(&from, COUNT * STRIDE * sizeof(float)));
    MUST(cudaMalloc(&to, COUNT * sizeof(float)));
    MUST(cudaMemset(from, 0, COUNT * STRIDE * sizeof(float)));
    for (cudaStream_t* it : {&stream, &other}) MUST(cudaStreamCreateWithFlags(it, cudaStreamNonBlocking));
    MUST(cudaDeviceGetAttribute(&sms, cudaDevAttrMultiProcessorCount, 0));
    const auto current = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuCtxGetCurrent");
    if (!current || reinterpret_cast<decltype(&cuCtxGetCurrent)>(current)(&context) || !context) {
      throw std::runtime_error("there is no context");
    }
    // The first launch of a kernel loads it.
    gathers(1), churns(1, stream), finish();
  }

  void gathers(int launches, unsigned stride = 1, unsigned blocks = BLOCKS) {
    for (int k = 0; k < launches; k++) gather<<<blocks, THREADS, 0, stream>>>(from, to, stride);
    MUST(cudaGetLastError());
  }

  // One block for each SM, for about so many milliseconds.
  void churns(unsigned ms, cudaStream_t where) {
    churn<<<sms, THREADS, 0, where>>>(to, ms * 400000);
    MUST(cudaGetLastError());
  }

  cudaGraphExec_t graph_of(const Action& action) {
    cudaGraph_t graph;
    cudaGraphExec_t ready;
    MUST(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    const string captured = attempt(action);
    MUST(cudaStreamEndCapture(stream, &graph));
    if (captured != "ok") throw std::runtime_error(captured);
    MUST(cudaGraphInstantiate(&ready, graph));
    return ready;
  }

  void replay(cudaGraphExec_t graph, int times) {
    for (int k = 0; k < times; k++) MUST(cudaGraphLaunch(graph, stream));
  }
};

struct Session : Work {
  const char* path;
  std::vector<Names> lists;

  cupti::Profiler profiler() {
    Figures figures;
    figures["load_ms"] = timed([&] { figures["version"] = cupti::load(path); });
    figures["initialise_ms"] = timed(cupti::initialise);
    const double start = now_ms();
    const cupti::Plan plan(cupti::chip_of(0), lists[0]);
    figures["plan_ms"] = now_ms() - start;
    print("start", figures);
    return {plan, context};
  }
};

Figures window(cupti::Profiler& profiler, const Action& action, bool configure = true) {
  const double open_ms = timed([&] { profiler.open(configure); });
  const double inside_ms = timed(action);
  Figures figures;
  const double close_ms = timed([&] { figures = profiler.close(); });
  figures.insert({{"open_ms", open_ms}, {"inside_ms", inside_ms}, {"close_ms", close_ms}});
  return figures;
}

void passes(Session& it) {
  it.profiler();
  const string chip = cupti::chip_of(0);
  outcome("chip", chip);
  Bytes available;
  outcome("availability", attempt([&] { available = cupti::availability(it.context); }));
  for (size_t k = 0; k < it.lists.size(); k++) {
    const string name = "list." + std::to_string(k);
    const string result = attempt([&] { print(name, {{"passes", cupti::Plan(chip, it.lists[k], available).passes}}); });
    if (result != "ok") outcome(name, result);
  }
}

void counts(Session& it) {
  const auto early = it.graph_of([&] { it.gathers(5); });
  it.replay(early, 1), finish();
  auto profiler = it.profiler();
  profiler.enable();
  const auto late = it.graph_of([&] { it.gathers(5); });
  const auto count = [&](const char* name, const Action& action) {
    print(name, window(profiler, [&] { action(), finish(); }));
  };
  count("first", [&] { it.gathers(10); });
  count("plain", [&] { it.gathers(10); });
  count("strided", [&] { it.gathers(10, STRIDE); });
  count("early_graph", [&] { it.replay(early, 2); });
  count("late_graph", [&] { it.replay(late, 2); });
  it.gathers(10), finish();
  count("idle", [] { usleep(50000); });
  count("long", [&] { it.churns(20, it.stream); });
  count("copies", [&] {
    MUST(cudaMemsetAsync(it.to, 0, COUNT * sizeof(float), it.stream));
    MUST(cudaMemcpyAsync(it.to, it.from, COUNT * sizeof(float), cudaMemcpyDeviceToDevice, it.stream));
  });
  // Programs do not wait for their kernels before a window's edge.
  it.churns(100, it.stream), it.gathers(10);
  count("queued_before_open", [] {});
  print("queued_at_close", window(profiler, [&] { it.churns(100, it.stream), it.gathers(10); }));
  finish();
  profiler.disable();
}

double resident_mb() {
  double size, resident;
  std::ifstream("/proc/self/statm") >> size >> resident;
  return resident * getpagesize() / 1e6;
}

void costs(Session& it) {
  const auto graph = it.graph_of([&] { it.gathers(100, 1, 1); });
  const auto median_ms = [](const Action& action) {
    double times[5];
    for (double& time : times) time = timed([&] { action(), finish(); });
    std::sort(times, times + 5);
    return times[2];
  };
  const auto speed = [&](const string& state) {
    size_t free, total;
    MUST(cudaMemGetInfo(&free, &total));
    print("speed." + state,
          {{"launch_us", median_ms([&] { it.gathers(1000, 1, 1); })},
           {"graph_node_us", median_ms([&] { it.replay(graph, 10); })},
           {"kernel_ms", median_ms([&] { it.churns(2, it.stream); })},
           {"two_streams_ms", median_ms([&] { it.churns(2, it.stream), it.churns(2, it.other); })},
           {"resident_mb", resident_mb()},
           {"device_mb", (total - free) / 1e6}});
  };
  // This brings the clocks up.
  it.churns(100, it.stream), finish();
  speed("unloaded");
  auto profiler = it.profiler();
  speed("initialised");
  for (const string round : {"1", "2", "3"}) {
    Figures ms{{"enable_ms", timed([&] { profiler.enable(); })}};
    if (round == "1") speed("enabled");
    for (const string which : {"first", "later"}) {
      const Figures figures = window(profiler, [&] { it.gathers(10), finish(); });
      for (const string key : {"open_ms", "close_ms"}) ms[which + "_" + key] = figures.at(key);
      if (round == "2") print("calls_ms." + which, cupti::call_ms);
      cupti::call_ms.clear();
    }
    if (round == "1") window(profiler, [&] { speed("in_window"); }), speed("between_windows");
    ms["disable_ms"] = timed([&] { profiler.disable(); });
    print("round." + round, ms);
    if (round != "2") speed("disabled." + round);
  }
  // Whether a later window can save the time of configuring.
  const auto ten = [&] { it.gathers(10), finish(); };
  profiler.enable(), window(profiler, ten);
  outcome("old_config", attempt([&] { print("old_config", window(profiler, ten, false)), profiler.disable(); }));
}

// Runs `action` on a new thread while this one calls `meanwhile` again and again. Returns the longest such call.
double aside(bool with_context, const Action& action, const Action& meanwhile) {
  auto done = std::async(std::launch::async, [&] {
    if (with_context) MUST(cudaSetDevice(0));
    action();
  });
  double longest = 0;
  while (done.wait_for(std::chrono::seconds(0)) != std::future_status::ready) {
    longest = std::max(longest, timed(meanwhile));
  }
  done.get();
  return longest;
}

void threads(Session& it, bool with_context) {
  auto profiler = it.profiler();
  const auto rest = [] { usleep(200); };
  const auto launch = [&] {
    it.gathers(1);
    MUST(cudaStreamSynchronize(it.stream));
  };
  Figures figures, stalls;
  const auto open = [&] { profiler.open(); };
  const auto close = [&] { figures = profiler.close(); };

  stalls["enable"] = aside(with_context, [&] { profiler.enable(); }, launch);
  aside(with_context, open, rest);
  it.gathers(10), finish();
  aside(with_context, close, rest);
  print("plain", figures);

  stalls["open"] = aside(with_context, open, launch);
  it.gathers(10);
  stalls["close"] = aside(with_context, close, launch);
  print("while_launching", figures);

  // This queue never runs dry, so a call that waits for an idle GPU would wait for ever.
  const auto flood = [&] { it.gathers(1); };
  stalls["open_flooded"] = aside(with_context, open, flood);
  stalls["close_flooded"] = aside(with_context, close, flood);
  finish();
  print("while_flooding", figures);

  stalls["disable"] = aside(with_context, [&] { profiler.disable(); }, launch);
  stalls["first_open"] = aside(with_context, [&] { profiler.enable(), open(); }, launch);
  aside(with_context, [&] { close(), profiler.disable(); }, rest);
  print("longest_launch_ms", stalls);
}

// Whether a program's stream capture survives each step, taken on another thread.
void capture(Session& it) {
  auto profiler = it.profiler();
  const std::pair<string, Action> steps[] = {{"enable", [&] { profiler.enable(); }},
                                             {"open", [&] { profiler.open(); }},
                                             {"close", [&] { profiler.close(); }},
                                             {"disable", [&] { profiler.disable(); }}};
  for (auto mode : {cudaStreamCaptureModeRelaxed, cudaStreamCaptureModeGlobal}) {
    for (const auto& step : steps) {
      string stepped;
      const auto take = [&] {
        auto own = mode;
        MUST(cudaThreadExchangeStreamCaptureMode(&own));
        stepped = attempt(step.second);
      };
      const string captured = attempt([&] {
        it.replay(it.graph_of([&] { it.gathers(1), aside(true, take, [] { usleep(200); }), it.gathers(1); }), 1);
        finish();
      });
      cudaGetLastError();
      const string name = (mode == cudaStreamCaptureModeRelaxed ? "relaxed." : "global.") + step.first;
      outcome(name, "CUPTI: " + stepped + "; the capture: " + captured);
      if (stepped != "ok") outcome(name + ".afterwards", attempt(step.second));
    }
  }
}

sigset_t go_on;

// Waits for counters.py to send SIGUSR1.
void pause_at(const string& name) {
  printf("paused %s\n", name.c_str());
  int signal;
  sigwait(&go_on, &signal);
}

void hold(Session& it) {
  auto profiler = it.profiler();
  pause_at("initialised");
  profiler.enable();
  pause_at("enabled");
  print("plain", window(profiler, [&] { it.gathers(10), finish(), pause_at("in_window"); }));
  pause_at("between_windows");
  profiler.disable();
  pause_at("disabled");
}

void take_turn(Session& it, cupti::Profiler& profiler, const string& name) {
  const double start = now_ms();
  const string available = attempt([&] { cupti::availability(it.context); });
  const string counted = attempt([&] {
    profiler.enable();
    print(name, window(profiler, [&] { it.gathers(10), finish(); }));
  });
  const string disabled = attempt([&] { profiler.disable(); });
  const string launched = attempt([&] { it.gathers(10), finish(); });
  outcome(name, "window: " + counted + "; availability: " + available + "; disable: " + disabled +
                    "; launches: " + launched + "; " + std::to_string(int(now_ms() - start)) + " ms");
}

void contend(Session& it) {
  auto profiler = it.profiler();
  for (const string state : {"initialised", "enabled", "in_window", "between_windows", "disabled"}) {
    pause_at(state);
    take_turn(it, profiler, state);
  }
}

void turn(Session& it) {
  const string started = attempt([&] {
    auto profiler = it.profiler();
    take_turn(it, profiler, "plain");
  });
  if (started != "ok") outcome("start", started);
}

// Ends as a program might: with a window open.
void abandon(Session& it) {
  auto profiler = it.profiler();
  profiler.enable(), profiler.open();
  it.gathers(10), finish();
}

void say(const char* text) { std::ignore = write(STDOUT_FILENO, text, strlen(text)); }

void on_limit(int) {
  say("error limit stopped during "), say(cupti::calling), say("\n");
  _exit(2);
}

int main(int count, char** arguments) {
  const std::map<string, std::function<void(Session&)>> cases = {
      {"passes", passes},
      {"counts", counts},
      {"costs", costs},
      {"thread", [](Session& it) { threads(it, true); }},
      {"thread_without_context", [](Session& it) { threads(it, false); }},
      {"capture", capture},
      {"hold", hold},
      {"contend", contend},
      {"turn", turn},
      {"abandon", abandon},
      {"unprofiled", [](Session&) {}},
  };
  if (count < 4 || !cases.count(arguments[2])) return fputs("usage: counters LIBCUPTI CASE METRICS...\n", stderr), 2;
  setvbuf(stdout, nullptr, _IOLBF, 0);
  // Before the driver starts its threads, which inherit the mask.
  sigemptyset(&go_on), sigaddset(&go_on, SIGUSR1), sigprocmask(SIG_BLOCK, &go_on, nullptr);
  signal(SIGALRM, on_limit), signal(SIGTERM, on_limit), alarm(LIMIT_SECONDS);

  const string result = attempt([&] {
    Session session;
    session.path = arguments[1];
    for (int k = 3; k < count; k++) {
      Names& names = session.lists.emplace_back();
      for (char* name = strtok(arguments[k], ","); name; name = strtok(nullptr, ",")) names.push_back(name);
    }
    cases.at(arguments[2])(session);
  });
  if (result != "ok") printf("error %s %s\n", arguments[2], result.c_str());
  return result != "ok";
}
