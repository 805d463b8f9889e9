#!/bin/sh
# Writes the records that match a query as JSON lines, oldest first. It needs curl and jq.
#   opensearch-export.sh http://localhost:9200 'hostname:db-7 AND ts:>now-1h' > db-7.jsonl
# Further arguments go to curl, such as `--netrc` or `--cacert FILE`.
set -eu
[ $# -ge 2 ] || { echo "usage: $0 URL QUERY [CURL_OPTION...]" >&2; exit 2; }
url=$1 query=$2
shift 2
page=$(mktemp)
trap 'rm -f "$page"' EXIT

fetch() {
    curl --silent --show-error --fail-with-body --get -d scroll=1m -o "$page" "$@" || {
        cat "$page" >&2
        exit 1
    }
    # A search that only some shards answered would pass for a recording with gaps.
    jq -e '._shards.failed == 0 and (.timed_out | not)' "$page" > /dev/null || {
        echo "$0: the search failed in part" >&2
        exit 1
    }
}

# The totals of a `run` share their time with its last interval, and `command` must end them.
# Totals have no `seq`, and only `command` has `real_ns`.
order='{"sort": ["ts", {"seq": {"unmapped_type": "long"}}, {"real_ns": {"missing": "_first", "unmapped_type": "long"}}]}'
fetch "$@" -d size=1000 --data-urlencode "source=$order" -d source_content_type=application/json \
    --data-urlencode "q=$query" "$url/procfreq-*/_search"
while jq -e '.hits.hits[0]' "$page" > /dev/null; do
    jq -c '.hits.hits[]._source' "$page"
    fetch "$@" --data-urlencode "scroll_id=$(jq -r ._scroll_id "$page")" "$url/_search/scroll"
done
