# Recording and alerting rules, for Prometheus or vmalert. Every series must have the label host_name.
groups:
  - name: warpmeter-jobs
    rules:
      - record: gpu_workload:held
        expr: |
          group by (host_name, hw_id, gpu_workload) (
            hw_gpu_allocation or process_gpu_memory_usage_bytes or process_gpu_launches_total
          )
      # A kernel that waits for ever, as in a collective whose peer has died, keeps utilisation at 100%. The agent says
      # so, or else five minutes do in which nothing was launched and the memory was not used.
      - record: gpu:stalled
        expr: |
          max by (host_name, hw_id) (process_gpu_stalled)
            or (max by (host_name, hw_id) (hw_gpu_utilization_ratio{hw_gpu_task="general"}) > 0.9)
              and (sum by (host_name, hw_id) (increase(process_gpu_launches_total[5m])) == 0)
              and (max by (host_name, hw_id) (max_over_time(hw_gpu_memory_busy_ratio[5m])) < 0.01)
      # A MIG instance has no utilisation.
      - record: gpu:busy:ratio
        expr: |
          0 * gpu:stalled
            or max by (host_name, hw_id) (hw_gpu_utilization_ratio{hw_gpu_task="general"})
            or max by (host_name, hw_id) (hw_gpu_engine_activity_ratio)
      # In GPUs. Jobs that share one share its idle time.
      - record: workload:idle_gpus
        expr: |
          sum by (gpu_workload) (
            gpu_workload:held * on (host_name, hw_id) group_left ()
              ((1 - gpu:busy:ratio) / count by (host_name, hw_id) (gpu_workload:held))
          )
      - record: workload:gpu_time:rate5m
        expr: sum by (gpu_workload) (rate(process_gpu_time_seconds_total[5m]))
      - record: workload:gpu_time:increase1h
        expr: sum by (gpu_workload) (increase(process_gpu_time_seconds_total[1h]))
      - record: workload:launches:increase1h
        expr: sum by (gpu_workload) (increase(process_gpu_launches_total[1h]))
      # Launches that were never timed count against it.
      - record: workload:coverage:ratio5m
        expr: |
          sum by (gpu_workload) (rate(process_gpu_covered_time_seconds_total[5m])) / workload:gpu_time:rate5m
            * clamp_max(
              sum by (gpu_workload) (rate(process_gpu_launches_with_time_total[5m]))
                / sum by (gpu_workload) (rate(process_gpu_launches_total[5m])), 1)
      # As in a report, a ratio is left out if the kernels behind it have under 5% of the time.
      - record: workload:coalescence:ratio5m
        expr: |
          sum by (gpu_workload) (rate(process_gpu_ideal_sectors_total[5m]))
            / sum by (gpu_workload) (rate(process_gpu_sectors_total[5m]))
            unless sum by (gpu_workload) (rate(process_gpu_covered_time_seconds_total[5m])) < 0.05 * workload:gpu_time:rate5m
      - record: workload:occupancy:ratio5m
        expr: |
          sum by (gpu_workload) (rate(process_gpu_occupied_time_seconds_total[5m]))
            / sum by (gpu_workload) (rate(process_gpu_occupancy_time_seconds_total[5m]))
            unless sum by (gpu_workload) (rate(process_gpu_occupancy_time_seconds_total[5m])) < 0.05 * workload:gpu_time:rate5m
      # Communication's time counts neither for it nor against it.
      - record: workload:flops_coverage:ratio5m
        expr: |
          clamp_max(
            sum by (gpu_workload) (rate(process_gpu_flops_covered_time_seconds_total[5m]))
              / ((workload:gpu_time:rate5m - sum by (gpu_workload) (rate(process_gpu_communication_time_seconds_total[5m]))
                or workload:gpu_time:rate5m) > 0), 1)
            * clamp_max(
              sum by (gpu_workload) (rate(process_gpu_launches_with_time_total[5m]))
                / sum by (gpu_workload) (rate(process_gpu_launches_total[5m])), 1)
      - record: workload:flops:rate5m
        expr: sum by (gpu_workload) (rate(process_gpu_flops_total[5m])) unless workload:flops_coverage:ratio5m < 0.05
      # The higher of the jobs' own count and NVML's estimate, since either may be missing, and a job without the library
      # may share the GPU. The count is left out where a fifth of the GPU time is in kernels of unknown FLOPs.
      - record: gpu:tensor_busy:ratio
        expr: |
          max by (host_name, hw_id) (
            (clamp_max(sum by (host_name, hw_id) (rate(process_gpu_tensor_time_seconds_total[5m])), 1)
              unless sum by (host_name, hw_id) (rate(process_gpu_flops_covered_time_seconds_total[5m]))
                < 0.8 * sum by (host_name, hw_id) (
                  rate(process_gpu_time_seconds_total[5m]) - rate(process_gpu_communication_time_seconds_total[5m])
                    or rate(process_gpu_time_seconds_total[5m])))
            or label_replace(hw_gpu_tensor_utilization_ratio, "source", "nvml", "", "")
          )
      # In GPUs, so that its mean over an hour is GPU-hours. Jobs that share one share its unused time.
      - record: workload:unused_tensor_gpus
        expr: |
          sum by (gpu_workload) (
            gpu_workload:held * on (host_name, hw_id) group_left ()
              ((1 - gpu:tensor_busy:ratio) / count by (host_name, hw_id) (gpu_workload:held))
          )
      # A job that is named after a loopback address is another job on each host.
      - record: rank:communication:ratio5m
        expr: |
          sum by (gpu_job, process_owner, host_name, process_gpu_rank) (
            rate(process_gpu_communication_time_seconds_total{
              gpu_job!="", gpu_job!~".*/(localhost:|127[.]|::1:).*", process_gpu_rank!=""}[5m])
          ) > 0
      # The share of time for which a job's median rank waits for this one. It has no alert, because the series cannot
      # tell a straggler from the end of a pipeline, which has fewer transfers.
      - record: rank:waited_for:ratio5m
        expr: |
          quantile by (gpu_job, process_owner) (0.5, rank:communication:ratio5m)
            - on (gpu_job, process_owner) group_right () rank:communication:ratio5m > 0.05
      # For how long a rank has held its job up: by its own agent's word, or because it stays on its host while a rank
      # elsewhere waits.
      - record: rank:holds_up:seconds
        expr: |
          max by (gpu_job, process_owner, host_name, process_gpu_rank) (
            process_gpu_quiet_time_seconds{gpu_job!="", process_gpu_rank!=""}
              and on (host_name, process_gpu_instance) process_gpu_stalled{gpu_stall_role="holds_up"}
            or process_gpu_quiet_time_seconds{gpu_waiting_for=~"host|resumption",
                gpu_job!="", gpu_job!~".*/(localhost:|127[.]|::1:).*", process_gpu_rank!=""}
              and on (gpu_job, process_owner) process_gpu_quiet_time_seconds{gpu_waiting_for=~"gpu|peers"}
          )
      # It waits, since ranks also stand still while one of them writes a checkpoint.
      - alert: JobStalled
        expr: count by (gpu_workload) (process_gpu_stalled)
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.gpu_workload }} has hung on {{ $value }} GPUs: `warpmeter report` there says where"
      - alert: GpusHeldAndIdle
        expr: |
          count by (gpu_workload) (gpu_workload:held and on (host_name, hw_id) gpu:busy:ratio < 0.01)
        for: 1h
        labels: { severity: info }
        annotations:
          summary: "{{ $labels.gpu_workload }} has held {{ $value }} idle GPUs for an hour"

  - name: warpmeter-health
    rules:
      # These two are the verdict, once for each of its reasons. The four after them are about single symptoms.
      - alert: GpuFailed
        expr: |
          (max by (host_name, hw_id, hw_gpu_fault_reason, hw_gpu_fault_action) (hw_gpu_fault)
            and on (host_name, hw_id) hw_status{hw_state="failed"} == 1)
            or on (host_name, hw_id) max by (host_name, hw_id) (hw_status{hw_state="failed"}) == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: >-
            {{ $labels.hw_id }} on {{ $labels.host_name }} is failed: {{ $labels.hw_gpu_fault_reason }}.
            Action: {{ $labels.hw_gpu_fault_action }}
      - alert: GpuDegraded
        expr: |
          (max by (host_name, hw_id, hw_gpu_fault_reason, hw_gpu_fault_action) (hw_gpu_fault)
            and on (host_name, hw_id) hw_status{hw_state="degraded"} == 1)
            or on (host_name, hw_id) max by (host_name, hw_id) (hw_status{hw_state="degraded"}) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: >-
            {{ $labels.hw_id }} on {{ $labels.host_name }} is degraded: {{ $labels.hw_gpu_fault_reason }}.
            Action: {{ $labels.hw_gpu_fault_action }}
      - alert: GpuLost
        expr: max by (host_name, hw_id) (hw_gpu_fault{hw_gpu_fault_reason="lost"}) == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.hw_id }} on {{ $labels.host_name }} is lost"
      # A counter's first sample has no increase, so the time of the latest is used. The codes left out are those
      # of a program's own faults.
      - alert: GpuXid
        expr: |
          time() - max by (host_name, hw_id, hw_gpu_xid) (hw_gpu_xid_last_seen_seconds{hw_gpu_xid!~"13|31|43|45"}) < 900
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.hw_id }} on {{ $labels.host_name }} reported XID {{ $labels.hw_gpu_xid }}"
      - alert: GpuThrottled
        expr: max by (host_name, hw_id) (hw_gpu_clock_state{hw_gpu_clock_verdict="THROTTLED"}) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.hw_id }} on {{ $labels.host_name }} is throttled"
      - alert: GpuMemoryFailing
        expr: |
          max by (host_name, hw_id) (hw_gpu_remap_pending) > 0
            or max by (host_name, hw_id) (hw_gpu_remap_failed) > 0
            or max by (host_name, hw_id) (hw_errors_total{error_type="uncorrected"}) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.hw_id }} on {{ $labels.host_name }} needs a reset or a repair"
      - alert: HostUnderPressure
        expr: max by (host_name, system_pressure_resource) (system_pressure_level) == 3
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.system_pressure_resource }} pressure on {{ $labels.host_name }} is CRITICAL"
      - alert: GpuDriverUnreadable
        expr: max by (host_name) (warpmeter_source_up{warpmeter_source="nvml"}) == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "NVML fails on {{ $labels.host_name }}: `warpmeter doctor` there says why"
