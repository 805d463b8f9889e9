-- One table for every type of record, from any number of hosts.
-- A figure that was not measured is NULL, so that sums and averages skip it.
-- Keys without a column are ignored: add a column to keep one.
CREATE TABLE IF NOT EXISTS procfreq
(
    ts DateTime64(3, 'UTC') CODEC(Delta, ZSTD),
    type LowCardinality(String),
    hostname LowCardinality(String),
    run_id LowCardinality(String),
    labels Map(LowCardinality(String), String),
    seq Nullable(UInt64),
    interval_ns Nullable(UInt64),

    pid Nullable(UInt32),
    tid Nullable(UInt32),
    process_key String,
    comm LowCardinality(String),
    program LowCardinality(String),
    cgroup LowCardinality(String),
    unit LowCardinality(String),
    pod LowCardinality(String),
    pod_namespace LowCardinality(String),
    cpu Nullable(UInt32),
    package_id Nullable(UInt32),

    mhz Nullable(UInt32),
    mhz_error Nullable(UInt32),
    mhz_source LowCardinality(String),
    cycles Nullable(UInt64),
    measured_ns Nullable(UInt64),
    run_ns Nullable(UInt64),
    runq_ns Nullable(UInt64),
    runq_wake_ns Nullable(UInt64),
    runq_max_ns Nullable(UInt64),
    blocked_ns Nullable(UInt64),
    idle_ns Nullable(UInt64),
    busy_ns Nullable(UInt64),
    steal_ns Nullable(UInt64),
    throttled_ns Nullable(UInt64),
    throttled_periods Nullable(UInt64),
    quota_periods Nullable(UInt64),
    switches Nullable(UInt64),
    wakeups Nullable(UInt64),
    sleep_ns Map(LowCardinality(String), UInt64),
    cstate_ns Map(LowCardinality(String), UInt64),
    energy_uj Map(LowCardinality(String), UInt64),
    limited_by Map(LowCardinality(String), Bool),

    reason LowCardinality(String),
    syscall LowCardinality(String),
    on_pid Nullable(UInt32),
    on_program LowCardinality(String),
    on_cgroup LowCardinality(String),
    wait_ns Nullable(UInt64),
    waits Nullable(UInt64),
    wait_max_ns Nullable(UInt64),

    capacity_ns Nullable(UInt64),
    unattributed_ns Nullable(UInt64),
    lost_total Nullable(UInt64),
    message String
)
ENGINE = MergeTree
PARTITION BY toDate(ts)
ORDER BY (type, hostname, cgroup, ts)
TTL toDateTime(ts) + INTERVAL 30 DAY;
