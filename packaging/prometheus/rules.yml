# The 5m windows suit intervals of up to 60 s.
groups:
  - name: procfreq.recording
    rules:
      # Cycles and time are summed first. An average of frequencies would be wrong.
      - record: instance:procfreq_frequency_hertz:rate5m
        expr: |
          sum by (job, instance) (rate(procfreq_cpu_cycles_total[5m]))
            / (sum by (job, instance) (rate(procfreq_cpu_measured_seconds_total[5m])) > 0)
      - record: instance:procfreq_busy:ratio_rate5m
        expr: 1 - rate(procfreq_idle_seconds_total[5m]) / (rate(procfreq_capacity_seconds_total[5m]) > 0)
      - record: instance:procfreq_steal:ratio_rate5m
        expr: |
          sum by (job, instance) (rate(procfreq_cpu_steal_seconds_total[5m]))
            / (sum by (job, instance) (rate(procfreq_capacity_seconds_total[5m])) > 0)
      - record: cgroup:procfreq_frequency_hertz:rate5m
        expr: rate(procfreq_cgroup_cycles_total[5m]) / (rate(procfreq_cgroup_measured_seconds_total[5m]) > 0)
      - record: cgroup:procfreq_runq_wait_seconds:p99_5m
        expr: histogram_quantile(0.99, rate(procfreq_cgroup_runq_wait_seconds_bucket[5m])) >= 0
      # The mean number of threads that sleep for each reason.
      - record: cgroup:procfreq_sleep_seconds:rate5m
        expr: rate(procfreq_cgroup_sleep_seconds_total[5m])
      - record: cgroup:procfreq_throttled_periods:ratio_rate5m
        expr: rate(procfreq_cgroup_throttled_periods_total[5m]) / (rate(procfreq_cgroup_quota_periods_total[5m]) > 0)
      # Run-queue time in which another task or a quota stood in the way, and not a CPU that woke up.
      - record: cgroup:procfreq_contended_seconds:rate5m
        expr: |
          rate(procfreq_cgroup_runq_seconds_total[5m]) - rate(procfreq_cgroup_runq_wake_seconds_total[5m])
            or rate(procfreq_cgroup_runq_seconds_total[5m])

  - name: procfreq.alerts
    rules:
      - alert: ProcfreqLowFrequency
        expr: |
          instance:procfreq_frequency_hertz:rate5m < on (job, instance) 0.7 * procfreq_nominal_frequency_hertz
            and on (job, instance) instance:procfreq_busy:ratio_rate5m > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} is busy and runs at {{ $value | humanize }}Hz, below 70 % of nominal.'
      - alert: ProcfreqThermalLimit
        expr: max_over_time(procfreq_package_limited{reason="thermal"}[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: 'Heat slows package {{ $labels.package }} of {{ $labels.instance }}.'
      - alert: ProcfreqCpuContention
        # Time held back by a quota is run-queue time too, and has an alert of its own.
        expr: |
          cgroup:procfreq_contended_seconds:rate5m > 0.25
            and cgroup:procfreq_contended_seconds:rate5m > 0.5 * rate(procfreq_cgroup_run_seconds_total[5m])
            unless rate(procfreq_cgroup_throttled_seconds_total[5m]) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.cgroup }} on {{ $labels.instance }} waits for a CPU {{ $value | humanize }} s a second.'
      - alert: ProcfreqRunQueueStall
        # A bound of the histogram. Between two bounds, a quantile is only interpolated.
        expr: cgroup:procfreq_runq_wait_seconds:p99_5m > 0.065536 unless cgroup:procfreq_throttled_periods:ratio_rate5m > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: 'In {{ $labels.cgroup }} on {{ $labels.instance }}, over 1 % of the waits for a CPU take more than 65 ms.'
      - alert: ProcfreqQuotaPeriods
        # Bursts can hit the quota in many periods, and still lose too little time for the next alert.
        expr: cgroup:procfreq_throttled_periods:ratio_rate5m > 0.25
        for: 15m
        labels: {severity: info}
        annotations:
          summary: '{{ $labels.cgroup }} on {{ $labels.instance }} runs out of CPU quota in {{ $value | humanizePercentage }} of its periods.'
      - alert: ProcfreqQuotaThrottling
        expr: rate(procfreq_cgroup_throttled_seconds_total[5m]) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: 'A CPU quota holds {{ $labels.cgroup }} on {{ $labels.instance }} back {{ $value | humanize }} s a second.'
      - alert: ProcfreqSteal
        expr: instance:procfreq_steal:ratio_rate5m > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: 'The hypervisor takes {{ $value | humanizePercentage }} of {{ $labels.instance }}.'
      - alert: ProcfreqLosingData
        expr: rate(procfreq_unattributed_seconds_total[5m]) / rate(procfreq_capacity_seconds_total[5m]) > 0.01
        for: 15m
        labels: {severity: info}
        annotations:
          summary: 'procfreq cannot attribute {{ $value | humanizePercentage }} of {{ $labels.instance }}. See procfreq_lost_total.'
      - alert: ProcfreqStalled
        expr: changes(procfreq_intervals_total[5m]) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: 'procfreq on {{ $labels.instance }} answers, but has stopped collecting. Its output may be blocked.'
