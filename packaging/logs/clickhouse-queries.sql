-- Frequencies combine as 1000 * sum(cycles) / sum(measured_ns), never as avg(mhz).

-- The slowest hosts of the last hour, and how busy they were.
SELECT
    hostname,
    round(1000 * sum(cycles) / sum(measured_ns)) AS effective_mhz,
    round(100 - 100 * sum(idle_ns) / sum(capacity_ns), 1) AS busy_pct
FROM procfreq
WHERE type = 'summary' AND ts > now() - INTERVAL 1 HOUR
GROUP BY hostname
ORDER BY effective_mhz
LIMIT 20;

-- The services that waited longest for a CPU, over all hosts. Cgroups below one quota repeat its
-- throttled time, so that is taken once.
SELECT
    multiIf(pod != '', concat(pod_namespace, '/', pod), unit != '', unit, cgroup) AS service,
    uniqExact(hostname) AS hosts,
    round(1000 * sum(cycles) / sum(measured_ns)) AS effective_mhz,
    sum(run_ns) / 1e9 AS run_s,
    sum(runq_ns) / 1e9 AS wait_s,
    arraySum(quota -> quota.4, groupUniqArrayIf(
        (hostname, ts, if(quota_cgroup != '', quota_cgroup, cgroup), ifNull(throttled_ns, 0)),
        throttled_ns > 0)) / 1e9 AS throttled_s
FROM procfreq
WHERE type = 'cgroup' AND ts > now() - INTERVAL 1 HOUR
GROUP BY service
ORDER BY wait_s DESC
LIMIT 20;

-- Where a cgroup runs slowest, compared with the same cgroup on all hosts.
SELECT
    cgroup,
    hostname,
    round(1000 * sum(cycles) / sum(measured_ns)) AS effective_mhz,
    round(1000 * sum(sum(cycles)) OVER fleet / sum(sum(measured_ns)) OVER fleet) AS fleet_mhz
FROM procfreq
WHERE type = 'cgroup' AND ts > now() - INTERVAL 1 HOUR
GROUP BY cgroup, hostname
HAVING sum(measured_ns) > 1e9
WINDOW fleet AS (PARTITION BY cgroup)
ORDER BY effective_mhz / fleet_mhz
LIMIT 20;

-- Each host's frequency, minute by minute.
SELECT
    toStartOfMinute(ts) AS minute,
    hostname,
    round(1000 * sum(cycles) / sum(measured_ns)) AS effective_mhz
FROM procfreq
WHERE type = 'summary' AND ts > now() - INTERVAL 1 HOUR
GROUP BY minute, hostname
ORDER BY minute, hostname;

-- Who waited most, and for whom, over all hosts. Reason `cpu` is a wait behind another task.
-- A server that sleeps until its clients call is here too, so read the other reasons with care.
SELECT
    program,
    reason,
    on_program,
    uniqExact(hostname) AS hosts,
    sum(wait_ns) / 1e9 AS wait_s,
    max(wait_max_ns) / 1e6 AS longest_ms
FROM procfreq
WHERE type = 'wait' AND on_program != '' AND ts > now() - INTERVAL 1 HOUR
GROUP BY program, reason, on_program
ORDER BY reason = 'cpu' DESC, wait_s DESC
LIMIT 20 BY reason = 'cpu';

-- The 99th percentile of a wait for a CPU, as the upper bound of its bucket.
SELECT
    multiIf(pod != '', concat(pod_namespace, '/', pod), unit != '', unit, cgroup) AS service,
    sum(count) AS all_waits,
    quantileExactWeighted(0.99)(toUInt64(bound_us), count) / 1e3 AS p99_under_ms
FROM procfreq
ARRAY JOIN mapKeys(runq_hist) AS bound_us, mapValues(runq_hist) AS count
WHERE type = 'cgroup' AND ts > now() - INTERVAL 1 HOUR
GROUP BY service
ORDER BY p99_under_ms DESC
LIMIT 20;

-- What each service sleeps in, summed over its threads.
SELECT
    multiIf(pod != '', concat(pod_namespace, '/', pod), unit != '', unit, cgroup) AS service,
    sleep_reason,
    sum(ns) / 1e9 AS sleep_s
FROM procfreq
ARRAY JOIN mapKeys(sleep_ns) AS sleep_reason, mapValues(sleep_ns) AS ns
WHERE type = 'cgroup' AND ts > now() - INTERVAL 1 HOUR
GROUP BY service, sleep_reason
ORDER BY sleep_s DESC
LIMIT 3 BY service
LIMIT 100;

-- The services that run out of CPU quota in the most periods.
SELECT
    multiIf(pod != '', concat(pod_namespace, '/', pod), unit != '', unit, cgroup) AS service,
    max(quota_pct) / 100 AS quota_cpus,
    100 * sum(throttled_periods) / sum(quota_periods) AS throttled_pct
FROM procfreq
WHERE type = 'cgroup' AND quota_periods > 0 AND ts > now() - INTERVAL 1 HOUR
GROUP BY service
ORDER BY throttled_pct DESC
LIMIT 20;
