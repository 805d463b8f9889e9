-- One host's last hours, as a recording for `procfreq report`, `why` and `top`:
--   clickhouse-client --param_host=db-7 --param_hours=1 --queries-file clickhouse-export.sql > db-7.jsonl
SELECT *
FROM procfreq
WHERE hostname = {host:String} AND ts > now() - toIntervalHour({hours:UInt32})
-- The totals of a `run` share their time with its last interval, and `command` must end them.
ORDER BY ts, seq IS NULL, type = 'command'
SETTINGS date_time_output_format = 'iso'
FORMAT JSONEachRow
