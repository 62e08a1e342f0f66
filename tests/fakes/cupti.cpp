// A libcupti with no GPU behind it. In its Nth window, a metric reads N times the length of its name.
//
// A first metric named "replayed", "unfinished", "dropped", "empty" or "nan" makes a window go wrong in that way.
// A call out of order, or with a wrong argument, aborts.
//
// Built WITH_DRIVER, it counts what the fake driver runs instead.
//   FAKE_CUPTI_LOCK       a file, whose lock stands for the GPU's counters
//   FAKE_CUPTI_FORBIDDEN  the user may not read them
//   FAKE_CUPTI_SURPLUS    a digit for each window: how many times the launched work it counts. The last one repeats
#include <cupti_activity.h>
#include <cupti_profiler_host.h>
#include <cupti_range_profiler.h>
#include <cupti_target.h>
#include <cupti_version.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cassert>
#include <cmath>
#include <cstdlib>
#include <cstring>

#ifndef VERSION
#define VERSION CUPTI_API_VERSION
#endif

extern "C" CUresult fake_window_edge(CUcontext context, bool opens, uint64_t* counted);

namespace {
constexpr size_t CONFIG_BYTES = 24, DATA_BYTES = 40;
const char *failing = "", *first_metric = "";
CUptiResult failure;
unsigned hosts, windows;
bool attached, enabled, started, pushed;
uint8_t* data;

CUptiResult status_of(const char* call) { return strcmp(call, failing) ? CUPTI_SUCCESS : failure; }
bool asked_for(const char* metric) { return !strcmp(first_metric, metric); }

CUcontext context;
int lock = -1;
#ifdef WITH_DRIVER
uint64_t warps;

CUptiResult edge(bool opens) {
  if (getenv("FAKE_CUPTI_FORBIDDEN")) return CUPTI_ERROR_INSUFFICIENT_PRIVILEGES;
  if (opens) lock = open(getenv("FAKE_CUPTI_LOCK"), O_RDONLY | O_CREAT, 0600);
  if (flock(lock, LOCK_EX | LOCK_NB)) return CUPTI_ERROR_HARDWARE_BUSY;
  return fake_window_edge(context, opens, &warps) ? CUPTI_ERROR_UNKNOWN : CUPTI_SUCCESS;
}

double value_of(const char* metric, const uint8_t*) {
  const struct { const char* part; double each; } RATES[] = {
      {"__inst", 100}, {"thread", 3200}, {"op_ld", 8}, {"op_st", 4}, {"warps", 16000}, {"cycles", 1000},
      {"ctas", 0.5}};
  const char* surplus = getenv("FAKE_CUPTI_SURPLUS");
  const int factor = surplus ? surplus[std::min<size_t>(windows, strlen(surplus)) - 1] - '0' : 1;
  for (const auto& rate : RATES) {
    if (strstr(metric, rate.part)) return rate.each * warps * factor;
  }
  abort();
}
#else
CUptiResult edge(bool) { return CUPTI_SUCCESS; }
double value_of(const char* metric, const uint8_t* image) { return image[0] * strlen(metric); }
#endif
}  // namespace

#define DEFINE(name, type, ...)                                     \
  CUptiResult name(CUpti_##type##_Params* it) {                     \
    assert(it->structSize == CUpti_##type##_Params_STRUCT_SIZE);    \
    if (const CUptiResult status = status_of(#name)) return status; \
    __VA_ARGS__;                                                    \
    return CUPTI_SUCCESS;                                           \
  }
#define HOST(name, ...) DEFINE(cuptiProfilerHost##name, Profiler_Host_##name, __VA_ARGS__)
#define RANGE(name, ...) DEFINE(cuptiRangeProfiler##name, RangeProfiler_##name, __VA_ARGS__)

extern "C" {
void fake_fail(const char* call, CUptiResult status) { failing = call, failure = status; }
unsigned fake_held() { return hosts + attached + enabled + started; }

CUptiResult cuptiGetVersion(uint32_t* version) { return *version = VERSION, CUPTI_SUCCESS; }
CUptiResult cuptiSubscribe(CUpti_SubscriberHandle* subscriber, CUpti_CallbackFunc, void*) {
  attached = true, *subscriber = (CUpti_SubscriberHandle)&attached;
  return status_of("cuptiSubscribe");
}
CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle subscriber) { return assert(subscriber), CUPTI_SUCCESS; }
CUptiResult cuptiFinalize() { return assert(!enabled), attached = false, CUPTI_SUCCESS; }
DEFINE(cuptiProfilerInitialize, Profiler_Initialize, assert(attached))
DEFINE(cuptiDeviceGetChipName, Device_GetChipName, it->pChipName = "GH100")

HOST(Initialize, assert(!strcmp(it->pChipName, "GH100")), hosts++, it->pHostObject = (decltype(it->pHostObject))&hosts)
HOST(Deinitialize, assert(it->pHostObject && !enabled), hosts--)
HOST(ConfigAddMetrics, assert(it->pHostObject), first_metric = it->ppMetricNames[0])
HOST(GetConfigImageSize, it->configImageSize = CONFIG_BYTES)
HOST(GetConfigImage, assert(it->configImageSize == CONFIG_BYTES), memset(it->pConfigImage, 1, CONFIG_BYTES))
HOST(GetNumOfPasses, it->numOfPasses = it->pConfigImage[0] + asked_for("replayed"))
HOST(EvaluateToGpuValues, for (size_t k = 0; k < it->numMetrics; k++) {
  it->pMetricValues[k] = asked_for("nan") ? NAN : value_of(it->ppMetricNames[k], it->pCounterDataImage);
})

RANGE(Enable, {
  assert(it->ctx && attached && !enabled), context = it->ctx;
  enabled = true, it->pRangeProfilerObject = (CUpti_RangeProfiler_Object*)&enabled;
})
RANGE(Disable, {
  assert(it->pRangeProfilerObject && enabled);
  // A session may still be running here only if stopping it failed.
  assert(!started || status_of("cuptiRangeProfilerStop"));
  enabled = started = pushed = false, data = nullptr;
  close(lock), lock = -1;
})
RANGE(GetCounterDataSize, assert(it->numMetrics && it->maxNumOfRanges), it->counterDataSize = DATA_BYTES)
DEFINE(cuptiRangeProfilerCounterDataImageInitialize, RangeProfiler_CounterDataImage_Initialize,
       assert(it->counterDataSize == DATA_BYTES), memset(it->pCounterData, 0, DATA_BYTES))
RANGE(SetConfig, {
  assert(it->range == CUPTI_UserRange && it->replayMode == CUPTI_UserReplay && it->pConfig[0] && !started);
  data = it->pCounterDataImage;
})
RANGE(Start, {
  assert(data && !started);
  if (const CUptiResult status = edge(true)) return status;
  started = true;
})
RANGE(PushRange, assert(started && !pushed && it->pRangeName), pushed = true, windows++)
RANGE(PopRange, assert(pushed), pushed = false)
RANGE(Stop, assert(started && !edge(false)), started = false, it->isAllPassSubmitted = !asked_for("unfinished"))
RANGE(DecodeData, data[0] += windows, it->numOfRangeDropped = asked_for("dropped"))
RANGE(GetCounterDataInfo, it->numTotalRanges = it->pCounterDataImage[0] && !asked_for("empty"))
}
