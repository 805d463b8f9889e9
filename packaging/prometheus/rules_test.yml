# promtool test rules rules_test.yml
# The host `ill` has every fault, and `well` has none.
rule_files: [rules.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'procfreq_nominal_frequency_hertz{instance="ill"}', values: 3000000000+0x30}
      - {series: 'procfreq_intervals_total{instance="ill"}', values: 0+0x30}
      - {series: 'procfreq_capacity_seconds_total{instance="ill"}', values: 0+60x30}
      - {series: 'procfreq_idle_seconds_total{instance="ill"}', values: 0+0x30}
      - {series: 'procfreq_unattributed_seconds_total{instance="ill"}', values: 0+3x30}
      - {series: 'procfreq_cpu_cycles_total{instance="ill",cpu="0"}', values: 0+60000000000x30}
      - {series: 'procfreq_cpu_measured_seconds_total{instance="ill",cpu="0"}', values: 0+60x30}
      - {series: 'procfreq_cpu_steal_seconds_total{instance="ill",cpu="0"}', values: 0+12x30}
      - {series: 'procfreq_cgroup_run_seconds_total{instance="ill",cgroup="/crowded"}', values: 0+30x30}
      - {series: 'procfreq_cgroup_runq_seconds_total{instance="ill",cgroup="/crowded"}', values: 0+30x30}
      - {series: 'procfreq_cgroup_run_seconds_total{instance="ill",cgroup="/capped"}', values: 0+30x30}
      - {series: 'procfreq_cgroup_runq_seconds_total{instance="ill",cgroup="/capped"}', values: 0+30x30}
      - {series: 'procfreq_cgroup_throttled_seconds_total{instance="ill",cgroup="/capped"}', values: 0+30x30}
      - {series: 'procfreq_nominal_frequency_hertz{instance="well"}', values: 3000000000+0x30}
      - {series: 'procfreq_intervals_total{instance="well"}', values: 0+1x30}
      - {series: 'procfreq_capacity_seconds_total{instance="well"}', values: 0+60x30}
      - {series: 'procfreq_idle_seconds_total{instance="well"}', values: 0+0x30}
      - {series: 'procfreq_unattributed_seconds_total{instance="well"}', values: 0+0x30}
      - {series: 'procfreq_cpu_cycles_total{instance="well",cpu="0"}', values: 0+180000000000x30}
      - {series: 'procfreq_cpu_measured_seconds_total{instance="well",cpu="0"}', values: 0+60x30}
      - {series: 'procfreq_cpu_steal_seconds_total{instance="well",cpu="0"}', values: 0+1x30}
      - {series: 'procfreq_cgroup_run_seconds_total{instance="well",cgroup="/calm"}', values: 0+30x30}
      - {series: 'procfreq_cgroup_runq_seconds_total{instance="well",cgroup="/calm"}', values: 0+3x30}
      - {series: 'procfreq_package_limited{instance="ill",package="0",reason="thermal"}', values: 1+0x30}
      - {series: 'procfreq_cgroup_runq_wait_seconds_bucket{instance="ill",cgroup="/crowded",le="0.016384"}', values: 0+90x30}
      - {series: 'procfreq_cgroup_runq_wait_seconds_bucket{instance="ill",cgroup="/crowded",le="0.262144"}', values: 0+100x30}
      - {series: 'procfreq_cgroup_runq_wait_seconds_bucket{instance="ill",cgroup="/crowded",le="+Inf"}', values: 0+100x30}
      - {series: 'procfreq_cgroup_runq_wait_seconds_bucket{instance="ill",cgroup="/capped",le="0.016384"}', values: 0+90x30}
      - {series: 'procfreq_cgroup_runq_wait_seconds_bucket{instance="ill",cgroup="/capped",le="0.262144"}', values: 0+100x30}
      - {series: 'procfreq_cgroup_runq_wait_seconds_bucket{instance="ill",cgroup="/capped",le="+Inf"}', values: 0+100x30}
      - {series: 'procfreq_cgroup_runq_wait_seconds_bucket{instance="well",cgroup="/calm",le="0.016384"}', values: 0+100x30}
      - {series: 'procfreq_cgroup_runq_wait_seconds_bucket{instance="well",cgroup="/calm",le="0.262144"}', values: 0+100x30}
      - {series: 'procfreq_cgroup_runq_wait_seconds_bucket{instance="well",cgroup="/calm",le="+Inf"}', values: 0+100x30}
      - {series: 'procfreq_cgroup_quota_periods_total{instance="ill",cgroup="/capped"}', values: 0+600x30}
      - {series: 'procfreq_cgroup_throttled_periods_total{instance="ill",cgroup="/capped"}', values: 0+450x30}
      - {series: 'procfreq_cgroup_quota_periods_total{instance="well",cgroup="/calm"}', values: 0+600x30}
      - {series: 'procfreq_cgroup_throttled_periods_total{instance="well",cgroup="/calm"}', values: 0+6x30}
      # Its p99 is interpolated to 56 ms, though its waits may all be under 20 ms.
      - {series: 'procfreq_cgroup_runq_wait_seconds_bucket{instance="well",cgroup="/brisk",le="0.016384"}', values: 0+95x30}
      - {series: 'procfreq_cgroup_runq_wait_seconds_bucket{instance="well",cgroup="/brisk",le="0.065536"}', values: 0+100x30}
      - {series: 'procfreq_cgroup_runq_wait_seconds_bucket{instance="well",cgroup="/brisk",le="+Inf"}', values: 0+100x30}
      # Its run-queue time is that of idle CPUs waking up.
      - {series: 'procfreq_cgroup_run_seconds_total{instance="well",cgroup="/napping"}', values: 0+30x30}
      - {series: 'procfreq_cgroup_runq_seconds_total{instance="well",cgroup="/napping"}', values: 0+30x30}
      - {series: 'procfreq_cgroup_runq_wake_seconds_total{instance="well",cgroup="/napping"}', values: 0+29x30}
    promql_expr_test:
      - expr: round(instance:procfreq_frequency_hertz:rate5m / 1e6)
        eval_time: 30m
        exp_samples:
          - {labels: '{instance="ill"}', value: 1000}
          - {labels: '{instance="well"}', value: 3000}
      - expr: count by (alertname, instance, cgroup) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="ProcfreqLowFrequency",instance="ill"}', value: 1}
          - {labels: '{alertname="ProcfreqThermalLimit",instance="ill"}', value: 1}
          - {labels: '{alertname="ProcfreqCpuContention",instance="ill",cgroup="/crowded"}', value: 1}
          - {labels: '{alertname="ProcfreqQuotaThrottling",instance="ill",cgroup="/capped"}', value: 1}
          - {labels: '{alertname="ProcfreqSteal",instance="ill"}', value: 1}
          - {labels: '{alertname="ProcfreqLosingData",instance="ill"}', value: 1}
          - {labels: '{alertname="ProcfreqStalled",instance="ill"}', value: 1}
          - {labels: '{alertname="ProcfreqRunQueueStall",instance="ill",cgroup="/crowded"}', value: 1}
          - {labels: '{alertname="ProcfreqQuotaPeriods",instance="ill",cgroup="/capped"}', value: 1}
