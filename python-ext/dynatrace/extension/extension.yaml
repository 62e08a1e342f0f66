name: custom:warpmeter
version: 0.1.0
minDynatraceVersion: "1.285"
author:
  name: warpmeter

python:
  runtime:
    module: warpmeter_dynatrace
    version:
      min: "3.14"
  activation:
    local:
      path: activationSchema.json

dashboards:
  - path: dashboards/overview.json

alerts:
  - path: alerts/failed.json
  - path: alerts/throttled.json
  - path: alerts/xid.json
  - path: alerts/high_gpu_utilization.json
  - path: alerts/high_gpu_memory_controller_utilization.json
  - path: alerts/high_gpu_memory_utilization.json

metrics:
  # Of a process group instance, or of a program outside any.
  - key: warpmeter.flops_per_second
    metadata: {displayName: "FLOP/s", unit: PerSecond, description: "Floating-point operations executed over wall time, in kernels whose FLOPs are known"}
  - key: warpmeter.tensor_utilization
    metadata: {displayName: "Tensor utilization", unit: Percent, description: "Tensor FLOPs over the card's dense peak"}
  - key: warpmeter.flops_coverage
    metadata: {displayName: "FLOP coverage", unit: Percent, description: "Share of GPU time, other than communication's, in kernels whose FLOPs are known"}
  - key: warpmeter.flops_upper_bound_share
    metadata: {displayName: "FLOPs that are an upper bound", unit: Percent, description: "Share of the FLOPs that masks or lengths on the GPU may have spared"}
  - key: warpmeter.instructions_per_second
    metadata: {displayName: "Instructions per second", unit: PerSecond, description: "Warp instructions of counted kernels over wall time"}
  - key: warpmeter.gpu_occupancy
    metadata: {displayName: "GPU occupancy", unit: Percent, description: "Achieved occupancy, weighted by GPU time"}
  - key: warpmeter.gpu_theoretical_occupancy
    metadata: {displayName: "Theoretical GPU occupancy", unit: Percent, description: "What registers, shared memory and block size allow, weighted by GPU time"}
  - key: warpmeter.gmem_access_coalescence
    metadata: {displayName: "Global memory access coalescence", unit: Percent, description: "Fewest sectors that could serve the accesses, over those touched"}
  - key: warpmeter.branch_divergence
    metadata: {displayName: "Branch divergence", unit: Percent, description: "Conditional branches whose lanes went both ways"}
  - key: warpmeter.coverage
    metadata: {displayName: "Coverage", unit: Percent, description: "Share of GPU time in kernels that have counts"}
  - key: warpmeter.gpu_time.count
    metadata: {displayName: "GPU time", unit: Second, description: "Time that the kernels ran"}
  - key: warpmeter.wall_time.count
    metadata: {displayName: "Wall time", unit: Second, description: "Sampled wall time, by activity and by the cause of idling"}
  - key: warpmeter.verdict_time.count
    metadata: {displayName: "Time by verdict", unit: Second, description: "Sampled wall time, by what bounded the process then"}
  - key: warpmeter.starved_time.count
    metadata: {displayName: "Starved time", unit: Second, description: "Time in which a loop left the GPU idle for the host's work or input"}
  - key: warpmeter.copied_bytes.count
    metadata: {displayName: "Copied bytes", unit: Byte, description: "Bytes copied, by direction and by pinned or pageable host memory"}
  - key: warpmeter.launches.count
    metadata: {displayName: "Kernel launches", unit: Count, description: "Launches, graph nodes included"}
  - key: warpmeter.gpu_mem_used_by_pgi
    metadata: {displayName: "GPU memory of the process group", unit: MebiByte, description: "GPU memory that its processes hold"}
  - key: warpmeter.overhead
    metadata: {displayName: "warpmeter's overhead", unit: Percent, description: "Estimated share of wall time that measuring cost"}
  # With `sums`.
  - key: warpmeter.warp_instructions.count
    metadata: {displayName: "Warp instructions", unit: Count, description: "Instructions executed by warps"}
  - key: warpmeter.covered_time.count
    metadata: {displayName: "Covered GPU time", unit: Second, description: "GPU time of the kernels that have counts"}
  - key: warpmeter.occupied_time.count
    metadata: {displayName: "Occupied time", unit: Second, description: "Numerator of occupancy"}
  - key: warpmeter.occupancy_time.count
    metadata: {displayName: "Occupancy time", unit: Second, description: "Denominator of occupancy"}
  - key: warpmeter.allowed_time.count
    metadata: {displayName: "Allowed time", unit: Second, description: "Numerator of theoretical occupancy"}
  - key: warpmeter.allowance_time.count
    metadata: {displayName: "Allowance time", unit: Second, description: "Denominator of theoretical occupancy"}
  - key: warpmeter.ideal_sectors.count
    metadata: {displayName: "Ideal sectors", unit: Count, description: "Numerator of coalescence"}
  - key: warpmeter.sectors.count
    metadata: {displayName: "Sectors", unit: Count, description: "Denominator of coalescence"}
  - key: warpmeter.divergent_branches.count
    metadata: {displayName: "Divergent branches", unit: Count, description: "Numerator of branch divergence"}
  - key: warpmeter.branches.count
    metadata: {displayName: "Branches", unit: Count, description: "Denominator of branch divergence"}
  - key: warpmeter.flops.count
    metadata: {displayName: "FLOPs", unit: Count, description: "Floating-point operations of all types"}
  - key: warpmeter.tensor_time.count
    metadata: {displayName: "Tensor time", unit: Second, description: "Tensor FLOPs over their types' dense peaks"}
  - key: warpmeter.flops_covered_time.count
    metadata: {displayName: "GPU time with known FLOPs", unit: Second, description: "Numerator of FLOP coverage"}
  - key: warpmeter.communication_time.count
    metadata: {displayName: "Communication time", unit: Second, description: "GPU time that FLOP coverage leaves out"}
  # Of the host.
  - key: warpmeter.gpu_utilization
    metadata: {displayName: "GPU utilization", unit: Percent, description: "Share of time in which some kernel ran"}
  - key: warpmeter.gpu_memory_controller_utilization
    metadata: {displayName: "GPU memory controller utilization", unit: Percent, description: "Share of time in which GPU memory was read or written"}
  - key: warpmeter.gpu_tensor_activity
    metadata: {displayName: "GPU tensor activity", unit: Percent, description: "NVML's estimate of the share of time in which tensor cores worked"}
  - key: warpmeter.gpu_mem_used
    metadata: {displayName: "GPU memory used", unit: MebiByte, description: "GPU memory in use"}
  - key: warpmeter.gpu_mem_total
    metadata: {displayName: "GPU memory total", unit: MebiByte, description: "GPU memory in all"}
  - key: warpmeter.gpu_temperature
    metadata: {displayName: "GPU temperature", unit: Unspecified, description: "Temperature of the die, in degrees Celsius"}
  - key: warpmeter.gpu_power
    metadata: {displayName: "GPU power", unit: Unspecified, description: "Power drawn, in watts"}
  - key: warpmeter.gpu_mem_percentage_used
    metadata: {displayName: "GPU memory used %", unit: Percent, description: "Used over total, of all GPUs"}
  - key: warpmeter.gpu_processes_count
    metadata: {displayName: "GPU processes", unit: Count, description: "Processes that used a GPU in the interval"}
  - key: warpmeter.gpu_clock_state
    metadata: {displayName: "GPUs by clock state", unit: Count, description: "GPUs that were IDLE, PASS, LOCKED or THROTTLED"}
  - key: warpmeter.gpu_health
    metadata: {displayName: "GPUs by health", unit: Count, description: "GPUs that were ok, degraded or failed"}
  - key: warpmeter.gpu_fault
    metadata: {displayName: "GPU faults", unit: Count, description: "1 for each reason why a GPU was not ok, with what to do"}
  - key: warpmeter.gpus_lost
    metadata: {displayName: "Lost GPUs", unit: Count, description: "GPUs that do not answer"}
  - key: warpmeter.gpu_xid_errors.count
    metadata: {displayName: "GPU XID errors", unit: Count, description: "XID errors, by GPU and code"}
  - key: warpmeter.memory_pressure
    metadata: {displayName: "Memory pressure", unit: Percent, description: "Share of time in which some tasks waited for memory"}
  - key: warpmeter.io_pressure
    metadata: {displayName: "IO pressure", unit: Percent, description: "Share of time in which some tasks waited for IO"}
  # With `per_device`.
  - key: warpmeter.device.flops_per_second
    metadata: {displayName: "FLOP/s (per GPU)", unit: PerSecond, description: "Floating-point operations executed over wall time, in kernels whose FLOPs are known"}
  - key: warpmeter.device.tensor_utilization
    metadata: {displayName: "Tensor utilization (per GPU)", unit: Percent, description: "Tensor FLOPs over the card's dense peak"}
  - key: warpmeter.device.flops_coverage
    metadata: {displayName: "FLOP coverage (per GPU)", unit: Percent, description: "Share of GPU time, other than communication's, in kernels whose FLOPs are known"}
  - key: warpmeter.device.flops_upper_bound_share
    metadata: {displayName: "FLOPs that are an upper bound (per GPU)", unit: Percent, description: "Share of the FLOPs that masks or lengths on the GPU may have spared"}
  - key: warpmeter.device.instructions_per_second
    metadata: {displayName: "Instructions per second (per GPU)", unit: PerSecond, description: "Warp instructions of counted kernels over wall time"}
  - key: warpmeter.device.gpu_occupancy
    metadata: {displayName: "GPU occupancy (per GPU)", unit: Percent, description: "Achieved occupancy, weighted by GPU time"}
  - key: warpmeter.device.gpu_theoretical_occupancy
    metadata: {displayName: "Theoretical GPU occupancy (per GPU)", unit: Percent, description: "What registers, shared memory and block size allow, weighted by GPU time"}
  - key: warpmeter.device.gmem_access_coalescence
    metadata: {displayName: "Global memory access coalescence (per GPU)", unit: Percent, description: "Fewest sectors that could serve the accesses, over those touched"}
  - key: warpmeter.device.branch_divergence
    metadata: {displayName: "Branch divergence (per GPU)", unit: Percent, description: "Conditional branches whose lanes went both ways"}
  - key: warpmeter.device.coverage
    metadata: {displayName: "Coverage (per GPU)", unit: Percent, description: "Share of GPU time in kernels that have counts"}
  - key: warpmeter.device.gpu_time.count
    metadata: {displayName: "GPU time (per GPU)", unit: Second, description: "Time that the kernels ran"}
  - key: warpmeter.device.wall_time.count
    metadata: {displayName: "Wall time (per GPU)", unit: Second, description: "Sampled wall time, by activity and by the cause of idling"}
  - key: warpmeter.device.verdict_time.count
    metadata: {displayName: "Time by verdict (per GPU)", unit: Second, description: "Sampled wall time, by what bounded the process then"}
  - key: warpmeter.device.starved_time.count
    metadata: {displayName: "Starved time (per GPU)", unit: Second, description: "Time in which a loop left the GPU idle for the host's work or input"}
  - key: warpmeter.device.copied_bytes.count
    metadata: {displayName: "Copied bytes (per GPU)", unit: Byte, description: "Bytes copied, by direction and by pinned or pageable host memory"}
  - key: warpmeter.device.launches.count
    metadata: {displayName: "Kernel launches (per GPU)", unit: Count, description: "Launches, graph nodes included"}
  - key: warpmeter.device.gpu_mem_used_by_pgi
    metadata: {displayName: "GPU memory of the process group (per GPU)", unit: MebiByte, description: "GPU memory that its processes hold"}
  - key: warpmeter.device.gpu_utilization
    metadata: {displayName: "GPU utilization (per GPU)", unit: Percent, description: "Share of time in which some kernel ran"}
  - key: warpmeter.device.gpu_memory_controller_utilization
    metadata: {displayName: "GPU memory controller utilization (per GPU)", unit: Percent, description: "Share of time in which GPU memory was read or written"}
  - key: warpmeter.device.gpu_tensor_activity
    metadata: {displayName: "GPU tensor activity (per GPU)", unit: Percent, description: "NVML's estimate of the share of time in which tensor cores worked"}
  - key: warpmeter.device.gpu_mem_used
    metadata: {displayName: "GPU memory used (per GPU)", unit: MebiByte, description: "GPU memory in use"}
  - key: warpmeter.device.gpu_mem_total
    metadata: {displayName: "GPU memory total (per GPU)", unit: MebiByte, description: "GPU memory in all"}
  - key: warpmeter.device.gpu_temperature
    metadata: {displayName: "GPU temperature (per GPU)", unit: Unspecified, description: "Temperature of the die, in degrees Celsius"}
  - key: warpmeter.device.gpu_power
    metadata: {displayName: "GPU power (per GPU)", unit: Unspecified, description: "Power drawn, in watts"}

screens:
  - entityType: HOST
    detailsInjections:
      - type: CHART_GROUP
        key: warpmeter-host
        conditions:
          - metricAvailable|metric=warpmeter.gpu_processes_count:filter(in("dt.entity.host",entitySelector("entityId($(entityId))")))|lastWrittenWithinDays=5
    chartsCards:
      - key: warpmeter-host
        displayName: GPUs
        mode: NORMAL
        numberOfVisibleCharts: 6
        chartsInRow: 3
        hideEmptyCharts: true
        charts:
          - displayName: Utilization
            visualizationType: GRAPH_CHART
            graphChartConfig:
              metrics:
                - metricSelector: warpmeter.gpu_utilization:splitBy("dt.entity.host"):avg
                - metricSelector: warpmeter.gpu_utilization:splitBy("dt.entity.host"):max
                - metricSelector: warpmeter.gpu_memory_controller_utilization:splitBy("dt.entity.host"):avg
          - displayName: Memory
            visualizationType: GRAPH_CHART
            graphChartConfig:
              metrics:
                - metricSelector: warpmeter.gpu_mem_used:splitBy("dt.entity.host")
                - metricSelector: warpmeter.gpu_mem_total:splitBy("dt.entity.host")
          - displayName: Processes
            visualizationType: GRAPH_CHART
            graphChartConfig:
              metrics:
                - metricSelector: warpmeter.gpu_processes_count:splitBy("dt.entity.host")
          - displayName: Health
            visualizationType: GRAPH_CHART
            graphChartConfig:
              metrics:
                - metricSelector: warpmeter.gpu_health:splitBy("dt.entity.host","status")
                - metricSelector: warpmeter.gpu_fault:splitBy("dt.entity.host","gpu","reason","action")
          - displayName: Clock states
            visualizationType: GRAPH_CHART
            graphChartConfig:
              metrics:
                - metricSelector: warpmeter.gpu_clock_state:splitBy("dt.entity.host","state")
          - displayName: XID errors
            visualizationType: GRAPH_CHART
            graphChartConfig:
              metrics:
                - metricSelector: warpmeter.gpu_xid_errors.count:splitBy("dt.entity.host","xid")
          - displayName: Pressure
            visualizationType: GRAPH_CHART
            graphChartConfig:
              metrics:
                - metricSelector: warpmeter.memory_pressure:splitBy("dt.entity.host")
                - metricSelector: warpmeter.io_pressure:splitBy("dt.entity.host")
          - displayName: Temperature
            visualizationType: GRAPH_CHART
            graphChartConfig:
              metrics:
                - metricSelector: warpmeter.gpu_temperature:splitBy("dt.entity.host"):max
          - displayName: Power
            visualizationType: GRAPH_CHART
            graphChartConfig:
              metrics:
                - metricSelector: warpmeter.gpu_power:splitBy("dt.entity.host")
  - entityType: PROCESS_GROUP_INSTANCE
    detailsInjections:
      - type: CHART_GROUP
        key: warpmeter-process-group
        conditions:
          - metricAvailable|metric=warpmeter.gpu_mem_used_by_pgi:filter(in("dt.entity.process_group_instance",entitySelector("entityId($(entityId))")))|lastWrittenWithinDays=5
    chartsCards:
      - key: warpmeter-process-group
        displayName: GPU kernels
        mode: NORMAL
        numberOfVisibleCharts: 6
        chartsInRow: 3
        hideEmptyCharts: true
        charts:
          - displayName: Where the time goes
            visualizationType: GRAPH_CHART
            graphChartConfig:
              metrics:
                - metricSelector: warpmeter.wall_time.count:splitBy("dt.entity.process_group_instance","activity")
                - metricSelector: warpmeter.starved_time.count:splitBy("dt.entity.process_group_instance")
          - displayName: What bounds it
            visualizationType: GRAPH_CHART
            graphChartConfig:
              metrics:
                - metricSelector: warpmeter.verdict_time.count:splitBy("dt.entity.process_group_instance","bound_by")
          - displayName: Occupancy
            visualizationType: GRAPH_CHART
            graphChartConfig:
              metrics:
                - metricSelector: warpmeter.gpu_occupancy:splitBy("dt.entity.process_group_instance")
                - metricSelector: warpmeter.gpu_theoretical_occupancy:splitBy("dt.entity.process_group_instance")
          - displayName: Coalescence and divergence
            visualizationType: GRAPH_CHART
            graphChartConfig:
              metrics:
                - metricSelector: warpmeter.gmem_access_coalescence:splitBy("dt.entity.process_group_instance")
                - metricSelector: warpmeter.branch_divergence:splitBy("dt.entity.process_group_instance")
          - displayName: FLOP/s
            visualizationType: GRAPH_CHART
            graphChartConfig:
              metrics:
                - metricSelector: warpmeter.flops_per_second:splitBy("dt.entity.process_group_instance")
          - displayName: Tensor utilization and FLOP coverage
            visualizationType: GRAPH_CHART
            graphChartConfig:
              metrics:
                - metricSelector: warpmeter.tensor_utilization:splitBy("dt.entity.process_group_instance")
                - metricSelector: warpmeter.flops_coverage:splitBy("dt.entity.process_group_instance")
          - displayName: Instructions per second
            visualizationType: GRAPH_CHART
            graphChartConfig:
              metrics:
                - metricSelector: warpmeter.instructions_per_second:splitBy("dt.entity.process_group_instance")
          - displayName: GPU time
            visualizationType: GRAPH_CHART
            graphChartConfig:
              metrics:
                - metricSelector: warpmeter.gpu_time.count:splitBy("dt.entity.process_group_instance")
          - displayName: Copies
            visualizationType: GRAPH_CHART
            graphChartConfig:
              metrics:
                - metricSelector: warpmeter.copied_bytes.count:splitBy("dt.entity.process_group_instance","direction","host_memory")
          - displayName: Coverage and overhead
            visualizationType: GRAPH_CHART
            graphChartConfig:
              metrics:
                - metricSelector: warpmeter.coverage:splitBy("dt.entity.process_group_instance")
                - metricSelector: warpmeter.overhead:splitBy("dt.entity.process_group_instance")
          - displayName: GPU memory
            visualizationType: GRAPH_CHART
            graphChartConfig:
              metrics:
                - metricSelector: warpmeter.gpu_mem_used_by_pgi:splitBy("dt.entity.process_group_instance")
