// CUPTI's range profiler, from a libcupti that is loaded at run time: user range, user replay, and one pass.
#pragma once

#include <cupti_profiler_host.h>
#include <cupti_range_profiler.h>
#include <cupti_target.h>
#include <cupti_version.h>
#include <dlfcn.h>

#include <chrono>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

using Bytes = std::vector<uint8_t>;
using Names = std::vector<const char*>;
using Figures = std::map<std::string, double>;

inline double now_ms() {
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

namespace cupti {

inline void* library;
// The latest time of each call, in milliseconds.
inline Figures call_ms;
// The call in progress, for the report of a hang.
inline const char* volatile calling = "no call of CUPTI's";

inline void* symbol(const char* name) {
  if (void* address = dlsym(library, name)) return address;
  throw std::runtime_error(std::string("libcupti lacks ") + name);
}

#define ENTRY(name) reinterpret_cast<decltype(&name)>(cupti::symbol(#name))
#define PARAMETERS(type, variable) CUpti_##type##_Params variable{CUpti_##type##_Params_STRUCT_SIZE}
#define CALL(name, variable) cupti::call(ENTRY(name), &variable, #name)

template <class Parameters>
void call(CUptiResult (*entry)(Parameters*), Parameters* parameters, const char* name) {
  const double start = now_ms();
  const char* outside = calling;
  calling = name;
  const CUptiResult status = entry(parameters);
  calling = outside;
  call_ms[name] = now_ms() - start;
  if (status == CUPTI_SUCCESS) return;
  const char* text = "an unknown error";
  ENTRY(cuptiGetResultString)(status, &text);
  throw std::runtime_error(std::string(text) + " (" + std::to_string(status) + ") from " + name);
}

// Returns the library's version.
inline uint32_t load(const char* path) {
  if (!(library = dlopen(path, RTLD_NOW | RTLD_LOCAL))) throw std::runtime_error(dlerror());
  uint32_t version;
  CALL(cuptiGetVersion, version);
  return version;
}

inline void initialise() {
  PARAMETERS(Profiler_Initialize, parameters);
  CALL(cuptiProfilerInitialize, parameters);
}

inline std::string chip_of(int device) {
  PARAMETERS(Device_GetChipName, parameters);
  parameters.deviceIndex = device;
  CALL(cuptiDeviceGetChipName, parameters);
  return parameters.pChipName;
}

// Which counters nobody else has reserved.
inline Bytes availability(CUcontext context) {
  PARAMETERS(Profiler_GetCounterAvailability, parameters);
  parameters.ctx = context;
  CALL(cuptiProfilerGetCounterAvailability, parameters);
  Bytes image(parameters.counterAvailabilityImageSize);
  parameters.pCounterAvailabilityImage = image.data();
  CALL(cuptiProfilerGetCounterAvailability, parameters);
  return image;
}

// How a chip would count some metrics. Making one needs no GPU.
struct Plan {
  Names metrics;
  CUpti_Profiler_Host_Object* host;
  Bytes image;
  size_t passes;

  Plan(const std::string& chip, Names names, const Bytes& available = {}) : metrics(names) {
    PARAMETERS(Profiler_Host_Initialize, create);
    create.profilerType = CUPTI_PROFILER_TYPE_RANGE_PROFILER;
    create.pChipName = chip.c_str();
    create.pCounterAvailabilityImage = available.empty() ? nullptr : available.data();
    CALL(cuptiProfilerHostInitialize, create);
    host = create.pHostObject;

    PARAMETERS(Profiler_Host_ConfigAddMetrics, add);
    add.pHostObject = host, add.ppMetricNames = metrics.data(), add.numMetrics = metrics.size();
    CALL(cuptiProfilerHostConfigAddMetrics, add);

    PARAMETERS(Profiler_Host_GetConfigImageSize, size);
    size.pHostObject = host;
    CALL(cuptiProfilerHostGetConfigImageSize, size);
    image.resize(size.configImageSize);

    PARAMETERS(Profiler_Host_GetConfigImage, fill);
    fill.pHostObject = host, fill.pConfigImage = image.data(), fill.configImageSize = image.size();
    CALL(cuptiProfilerHostGetConfigImage, fill);

    PARAMETERS(Profiler_Host_GetNumOfPasses, count);
    count.pConfigImage = image.data(), count.configImageSize = image.size();
    CALL(cuptiProfilerHostGetNumOfPasses, count);
    passes = count.numOfPasses;
  }
};

// Nothing is undone by a destructor, so that a case can end with a window open.
class Profiler {
  Plan plan;
  CUcontext context;
  CUpti_RangeProfiler_Object* object = nullptr;
  Bytes data;

 public:
  Profiler(Plan plan, CUcontext context) : plan(plan), context(context) {
    if (plan.passes != 1) throw std::runtime_error("the metrics need " + std::to_string(plan.passes) + " passes");
  }

  void enable() {
    PARAMETERS(RangeProfiler_Enable, parameters);
    parameters.ctx = context;
    CALL(cuptiRangeProfilerEnable, parameters);
    object = parameters.pRangeProfilerObject;

    PARAMETERS(RangeProfiler_GetCounterDataSize, size);
    size.pRangeProfilerObject = object;
    size.pMetricNames = plan.metrics.data(), size.numMetrics = plan.metrics.size();
    size.maxNumOfRanges = size.maxNumRangeTreeNodes = 1;
    CALL(cuptiRangeProfilerGetCounterDataSize, size);
    data.resize(size.counterDataSize);
  }

  void disable() {
    if (!object) return;
    PARAMETERS(RangeProfiler_Disable, parameters);
    parameters.pRangeProfilerObject = object;
    object = nullptr;
    CALL(cuptiRangeProfilerDisable, parameters);
  }

  // Without `configure`, it relies on what the last window set.
  void open(bool configure = true) {
    PARAMETERS(RangeProfiler_CounterDataImage_Initialize, clear);
    clear.pRangeProfilerObject = object, clear.pCounterData = data.data(), clear.counterDataSize = data.size();
    CALL(cuptiRangeProfilerCounterDataImageInitialize, clear);

    PARAMETERS(RangeProfiler_SetConfig, config);
    config.pRangeProfilerObject = object;
    config.pConfig = plan.image.data(), config.configSize = plan.image.size();
    config.pCounterDataImage = data.data(), config.counterDataImageSize = data.size();
    config.range = CUPTI_UserRange, config.replayMode = CUPTI_UserReplay;
    config.maxRangesPerPass = config.numNestingLevels = config.minNestingLevel = config.targetNestingLevel = 1;
    if (configure) CALL(cuptiRangeProfilerSetConfig, config);

    PARAMETERS(RangeProfiler_Start, start);
    start.pRangeProfilerObject = object;
    CALL(cuptiRangeProfilerStart, start);

    PARAMETERS(RangeProfiler_PushRange, push);
    push.pRangeProfilerObject = object, push.pRangeName = "window";
    CALL(cuptiRangeProfilerPushRange, push);
  }

  Figures close() {
    PARAMETERS(RangeProfiler_PopRange, pop);
    pop.pRangeProfilerObject = object;
    CALL(cuptiRangeProfilerPopRange, pop);

    PARAMETERS(RangeProfiler_Stop, stop);
    stop.pRangeProfilerObject = object;
    CALL(cuptiRangeProfilerStop, stop);

    PARAMETERS(RangeProfiler_DecodeData, decode);
    decode.pRangeProfilerObject = object;
    CALL(cuptiRangeProfilerDecodeData, decode);

    PARAMETERS(RangeProfiler_GetCounterDataInfo, info);
    info.pCounterDataImage = data.data(), info.counterDataImageSize = data.size();
    CALL(cuptiRangeProfilerGetCounterDataInfo, info);

    Figures figures;
    if (!stop.isAllPassSubmitted) figures["wants_replay"] = 1;
    if (decode.numOfRangeDropped) figures["ranges_dropped"] = decode.numOfRangeDropped;
    if (info.numTotalRanges != 1) figures["ranges"] = info.numTotalRanges;
    if (!info.numTotalRanges) return figures;

    std::vector<double> values(plan.metrics.size());
    PARAMETERS(Profiler_Host_EvaluateToGpuValues, evaluate);
    evaluate.pHostObject = plan.host;
    evaluate.pCounterDataImage = data.data(), evaluate.counterDataImageSize = data.size();
    evaluate.ppMetricNames = plan.metrics.data(), evaluate.numMetrics = values.size();
    evaluate.pMetricValues = values.data();
    CALL(cuptiProfilerHostEvaluateToGpuValues, evaluate);
    for (size_t k = 0; k < values.size(); k++) figures[plan.metrics[k]] = values[k];
    return figures;
  }
};

}  // namespace cupti
