# For `promtool test rules`.
rule_files: [../../deploy/prometheus/rules.yaml]
evaluation_interval: 1m
tests:
  - name: idle time is shared among a GPU's holders
    interval: 1m
    input_series:
      - { series: 'hw_gpu_utilization_ratio{host_name="a",hw_id="1",hw_gpu_task="general"}', values: "0.5x70" }
      - { series: 'hw_gpu_utilization_ratio{host_name="a",hw_id="1",hw_gpu_task="encoder"}', values: "1x70" }
      - { series: 'hw_gpu_utilization_ratio{host_name="a",hw_id="2",hw_gpu_task="general"}', values: "0x70" }
      - { series: 'hw_gpu_utilization_ratio{host_name="a",hw_id="3",hw_gpu_task="general"}', values: "0x70" }
      - { series: 'hw_gpu_engine_activity_ratio{host_name="b",hw_id="MIG-4"}', values: "0.75x70" }
      - { series: 'hw_gpu_allocation{host_name="a",hw_id="1",gpu_workload="t/busy"}', values: "1x70" }
      - { series: 'process_gpu_launches_total{host_name="a",hw_id="1",gpu_workload="t/busy",process_pid="1"}', values: "0+9x70" }
      - { series: 'process_gpu_launches_total{host_name="a",hw_id="1",gpu_workload="t/busy",process_pid="2"}', values: "0+9x70" }
      - { series: 'process_gpu_memory_usage_bytes{host_name="a",hw_id="1",gpu_workload="slurm/7"}', values: "5x70" }
      - { series: 'process_gpu_memory_usage_bytes{host_name="b",hw_id="MIG-4",gpu_workload="slurm/7"}', values: "5x70" }
      - { series: 'hw_gpu_allocation{host_name="a",hw_id="2",gpu_workload="t/notebook"}', values: "1x70" }
    promql_expr_test:
      - expr: workload:idle_gpus
        eval_time: 5m
        exp_samples:
          - { labels: 'workload:idle_gpus{gpu_workload="t/busy"}', value: 0.25 }
          - { labels: 'workload:idle_gpus{gpu_workload="slurm/7"}', value: 0.5 }
          - { labels: 'workload:idle_gpus{gpu_workload="t/notebook"}', value: 1 }
    alert_rule_test:
      - { alertname: GpusHeldAndIdle, eval_time: 50m, exp_alerts: [] }
      - alertname: GpusHeldAndIdle
        eval_time: 65m
        exp_alerts:
          - exp_labels: { gpu_workload: t/notebook, severity: info }
            exp_annotations: { summary: t/notebook has held 1 idle GPUs for an hour }

  - name: a GPU at 100% whose job has hung is wasted, and one with a long kernel is not
    interval: 1m
    input_series:
      - { series: 'hw_gpu_utilization_ratio{host_name="a",hw_id="1",hw_gpu_task="general"}', values: "1x20" }
      - { series: 'hw_gpu_utilization_ratio{host_name="a",hw_id="2",hw_gpu_task="general"}', values: "1x20" }
      - { series: 'hw_gpu_utilization_ratio{host_name="a",hw_id="3",hw_gpu_task="general"}', values: "1x20" }
      - { series: 'hw_gpu_memory_busy_ratio{host_name="a",hw_id="1"}', values: "0.5x5 0x14" }
      - { series: 'hw_gpu_memory_busy_ratio{host_name="a",hw_id="2"}', values: "0.5x20" }
      - { series: 'hw_gpu_memory_busy_ratio{host_name="a",hw_id="3"}', values: "0x20" }
      - { series: 'process_gpu_launches_total{host_name="a",hw_id="1",gpu_workload="hung"}', values: "0+9x5 45x14" }
      - { series: 'process_gpu_launches_total{host_name="a",hw_id="2",gpu_workload="long"}', values: "1x20" }
      - { series: 'process_gpu_launches_total{host_name="a",hw_id="3",gpu_workload="arithmetic"}', values: "0+9x20" }
    promql_expr_test:
      - expr: workload:idle_gpus
        eval_time: 15m
        exp_samples:
          - { labels: 'workload:idle_gpus{gpu_workload="hung"}', value: 1 }
          - { labels: 'workload:idle_gpus{gpu_workload="long"}', value: 0 }
          - { labels: 'workload:idle_gpus{gpu_workload="arithmetic"}', value: 0 }

  - name: ratios are of sums, and not means of ratios
    interval: 1m
    input_series:
      - { series: 'process_gpu_sectors_total{gpu_workload="j",process_pid="1"}', values: "0+60x10" }
      - { series: 'process_gpu_sectors_total{gpu_workload="j",process_pid="2"}', values: "0+420x10" }
      - { series: 'process_gpu_ideal_sectors_total{gpu_workload="j",process_pid="1"}', values: "0+60x10" }
      - { series: 'process_gpu_ideal_sectors_total{gpu_workload="j",process_pid="2"}', values: "0+60x10" }
      - { series: 'process_gpu_time_seconds_total{gpu_workload="j"}', values: "0+60x10" }
      - { series: 'process_gpu_covered_time_seconds_total{gpu_workload="j"}', values: "0+30x10" }
      - { series: 'process_gpu_launches_total{gpu_workload="j"}', values: "0+240x10" }
      - { series: 'process_gpu_launches_with_time_total{gpu_workload="j"}', values: "0+180x10" }
      - { series: 'process_gpu_occupancy_time_seconds_total{gpu_workload="j"}', values: "0+30x10" }
      - { series: 'process_gpu_occupied_time_seconds_total{gpu_workload="j"}', values: "0+22.5x10" }
      - { series: 'process_gpu_time_seconds_total{gpu_workload="sliver"}', values: "0+60x10" }
      - { series: 'process_gpu_occupancy_time_seconds_total{gpu_workload="sliver"}', values: "0+2x10" }
      - { series: 'process_gpu_occupied_time_seconds_total{gpu_workload="sliver"}', values: "0+1x10" }
    promql_expr_test:
      - expr: '{__name__=~"workload:.*5m"}'
        eval_time: 10m
        exp_samples:
          - { labels: 'workload:gpu_time:rate5m{gpu_workload="j"}', value: 1 }
          - { labels: 'workload:gpu_time:rate5m{gpu_workload="sliver"}', value: 1 }
          - { labels: 'workload:coverage:ratio5m{gpu_workload="j"}', value: 0.375 }
          - { labels: 'workload:coalescence:ratio5m{gpu_workload="j"}', value: 0.25 }
          - { labels: 'workload:occupancy:ratio5m{gpu_workload="j"}', value: 0.75 }

  - name: tensor time is by the counts or else by NVML, and unknown FLOPs are not unused time
    interval: 1m
    input_series:
      - { series: 'process_gpu_launches_total{host_name="a",hw_id="1",gpu_workload="train"}', values: "0+60x10" }
      - { series: 'process_gpu_launches_with_time_total{host_name="a",hw_id="1",gpu_workload="train"}', values: "0+60x10" }
      - { series: 'process_gpu_time_seconds_total{host_name="a",hw_id="1",gpu_workload="train"}', values: "0+60x10" }
      - { series: 'process_gpu_flops_covered_time_seconds_total{host_name="a",hw_id="1",gpu_workload="train"}', values: "0+30x10" }
      - { series: 'process_gpu_communication_time_seconds_total{host_name="a",hw_id="1",gpu_workload="train"}', values: "0+30x10" }
      - { series: 'process_gpu_tensor_time_seconds_total{host_name="a",hw_id="1",gpu_workload="train"}', values: "0+15x10" }
      - { series: 'process_gpu_flops_total{host_name="a",hw_id="1",gpu_workload="train",gpu_flop_type="fp32"}', values: "0+60x10" }
      - { series: 'process_gpu_flops_total{host_name="a",hw_id="1",gpu_workload="train",gpu_flop_type="tensor_bf16"}', values: "0+540x10" }
      - { series: 'process_gpu_launches_total{host_name="a",hw_id="2",gpu_workload="sliver"}', values: "0+60x10" }
      - { series: 'process_gpu_launches_with_time_total{host_name="a",hw_id="2",gpu_workload="sliver"}', values: "0+60x10" }
      - { series: 'process_gpu_time_seconds_total{host_name="a",hw_id="2",gpu_workload="sliver"}', values: "0+60x10" }
      - { series: 'process_gpu_flops_covered_time_seconds_total{host_name="a",hw_id="2",gpu_workload="sliver"}', values: "0+1.875x10" }
      - { series: 'process_gpu_tensor_time_seconds_total{host_name="a",hw_id="2",gpu_workload="sliver"}', values: "0+0x10" }
      - { series: 'process_gpu_flops_total{host_name="a",hw_id="2",gpu_workload="sliver",gpu_flop_type="fp32"}', values: "0+60x10" }
      - { series: 'process_gpu_launches_total{host_name="a",hw_id="3",gpu_workload="bound"}', values: "0+60x10" }
      - { series: 'process_gpu_launches_with_time_total{host_name="a",hw_id="3",gpu_workload="bound"}', values: "0+60x10" }
      - { series: 'process_gpu_time_seconds_total{host_name="a",hw_id="3",gpu_workload="bound"}', values: "0+60x10" }
      - { series: 'process_gpu_flops_covered_time_seconds_total{host_name="a",hw_id="3",gpu_workload="bound"}', values: "0+60x10" }
      - { series: 'process_gpu_tensor_time_seconds_total{host_name="a",hw_id="3",gpu_workload="bound"}', values: "0+90x10" }
      - { series: 'process_gpu_flops_total{host_name="a",hw_id="3",gpu_workload="bound",gpu_flop_type="tensor_bf16"}', values: "0+60x10" }
      - { series: 'process_gpu_memory_usage_bytes{host_name="a",hw_id="4",gpu_workload="bare"}', values: "5x10" }
      - { series: 'hw_gpu_tensor_utilization_ratio{host_name="a",hw_id="4"}', values: "0.5x10" }
      - { series: 'hw_gpu_tensor_utilization_ratio{host_name="a",hw_id="1"}', values: "0.125x10" }
    promql_expr_test:
      - expr: '{__name__=~"workload:(flops.*|unused_tensor_gpus)"}'
        eval_time: 10m
        exp_samples:
          - { labels: 'workload:flops_coverage:ratio5m{gpu_workload="train"}', value: 1 }
          - { labels: 'workload:flops_coverage:ratio5m{gpu_workload="sliver"}', value: 0.03125 }
          - { labels: 'workload:flops_coverage:ratio5m{gpu_workload="bound"}', value: 1 }
          - { labels: 'workload:flops:rate5m{gpu_workload="train"}', value: 10 }
          - { labels: 'workload:flops:rate5m{gpu_workload="bound"}', value: 1 }
          - { labels: 'workload:unused_tensor_gpus{gpu_workload="train"}', value: 0.75 }
          - { labels: 'workload:unused_tensor_gpus{gpu_workload="bound"}', value: 0 }
          - { labels: 'workload:unused_tensor_gpus{gpu_workload="bare"}', value: 0.5 }

  - name: each fault gives its alert, and a healthy GPU none
    interval: 1m
    input_series:
      - { series: 'hw_status{host_name="a",hw_id="1",hw_state="failed"}', values: "1x40" }
      - { series: 'hw_status{host_name="a",hw_id="2",hw_state="failed"}', values: "0x40" }
      - { series: 'hw_status{host_name="a",hw_id="2",hw_state="ok"}', values: "1x40" }
      - { series: 'hw_status{host_name="a",hw_id="3",hw_state="degraded"}', values: "1x40" }
      - { series: 'hw_gpu_fault{host_name="a",hw_id="1",hw_gpu_fault_reason="lost",hw_gpu_fault_action="reboot"}', values: "1x40" }
      - { series: 'hw_gpu_fault{host_name="a",hw_id="3",hw_gpu_fault_reason="pcie_width",hw_gpu_fault_action="reseat"}', values: "1x40" }
      - { series: 'hw_gpu_xid_last_seen_seconds{host_name="a",hw_id="1",hw_gpu_xid="79"}', values: "_x5 290x35" }
      - { series: 'hw_gpu_xid_last_seen_seconds{host_name="a",hw_id="2",hw_gpu_xid="31"}', values: "_x5 290x35" }
      - { series: 'hw_gpu_clock_state{host_name="a",hw_id="1",hw_gpu_clock_verdict="THROTTLED"}', values: "1x40" }
      - { series: 'hw_gpu_clock_state{host_name="a",hw_id="2",hw_gpu_clock_verdict="THROTTLED"}', values: "0x12 1 1 0x26" }
      - { series: 'hw_gpu_remap_pending{host_name="a",hw_id="1"}', values: "0x40" }
      - { series: 'hw_errors_total{host_name="a",hw_id="1",error_type="uncorrected"}', values: "2x40" }
      - { series: 'hw_errors_total{host_name="a",hw_id="2",error_type="corrected"}', values: "9x40" }
      - { series: 'system_pressure_level{host_name="a",system_pressure_resource="io"}', values: "3x40" }
      - { series: 'system_pressure_level{host_name="a",system_pressure_resource="memory"}', values: "1x40" }
      - { series: 'warpmeter_source_up{host_name="a",warpmeter_source="nvml"}', values: "1x40" }
      - { series: 'warpmeter_source_up{host_name="b",warpmeter_source="nvml"}', values: "0x40" }
    promql_expr_test:
      - expr: sum by (alertname, host_name, hw_id) (ALERTS{alertstate="firing"})
        eval_time: 14m
        exp_samples:
          - { labels: '{alertname="GpuFailed",host_name="a",hw_id="1"}', value: 1 }
          - { labels: '{alertname="GpuDegraded",host_name="a",hw_id="3"}', value: 1 }
          - { labels: '{alertname="GpuLost",host_name="a",hw_id="1"}', value: 1 }
          - { labels: '{alertname="GpuXid",host_name="a",hw_id="1"}', value: 1 }
          - { labels: '{alertname="GpuThrottled",host_name="a",hw_id="1"}', value: 1 }
          - { labels: '{alertname="GpuMemoryFailing",host_name="a",hw_id="1"}', value: 1 }
          - { labels: '{alertname="HostUnderPressure",host_name="a"}', value: 1 }
          - { labels: '{alertname="GpuDriverUnreadable",host_name="b"}', value: 1 }
    alert_rule_test:
      - { alertname: GpuXid, eval_time: 25m, exp_alerts: [] }
      - alertname: GpuDegraded
        eval_time: 10m
        exp_alerts:
          - exp_labels: { host_name: a, hw_id: "3", hw_gpu_fault_reason: pcie_width, hw_gpu_fault_action: reseat, severity: warning }
            exp_annotations: { summary: "3 on a is degraded: pcie_width. Action: reseat" }
  - name: a stalled job is waste, and an alert if it lasts
    interval: 1m
    input_series:
      - { series: 'hw_gpu_utilization_ratio{host_name="a",hw_id="1",hw_gpu_task="general"}', values: "1x9" }
      - { series: 'process_gpu_memory_usage_bytes{host_name="a",hw_id="1",gpu_workload="slurm/7"}', values: "5x9" }
      - { series: 'process_gpu_stalled{host_name="a",hw_id="1",gpu_workload="slurm/7"}', values: "1x9" }
    promql_expr_test:
      - expr: workload:idle_gpus
        eval_time: 1m
        exp_samples: [{ labels: 'workload:idle_gpus{gpu_workload="slurm/7"}', value: 1 }]
    alert_rule_test:
      - { alertname: JobStalled, eval_time: 4m, exp_alerts: [] }
      - alertname: JobStalled
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, gpu_workload: slurm/7 }
            exp_annotations: { summary: "slurm/7 has hung on 1 GPUs: `warpmeter report` there says where" }
