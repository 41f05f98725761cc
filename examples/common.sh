# What the example scripts share. They need curl and jq, and these variables:
: "${W:?is the URL of a workspace, as in docs/walkthrough.md}" "${KEY:?is the API key of an editor or owner}"

# api METHOD PATH [CURL OPTIONS] prints the answer. An error goes to standard error, and fails.
api() {
    local method=$1 path=$2 answer
    shift 2
    if ! answer=$(curl -sS --fail-with-body -X "$method" -H "Authorization: Bearer $KEY" "$@" "$W$path"); then
        jq -r .detail <<<"$answer" >&2
        return 1
    fi
    printf '%s\n' "$answer"
}

# post PATH FILTER posts the JSON that a jq filter builds. jq does the quoting of each env.NAME in it.
post() {
    jq -n "$2" | api POST "$1" -H 'Content-Type: application/json' --data-binary @-
}

# publish SYNC previews a draft, and publishes exactly what the preview showed.
publish() {
    local preview
    preview=$(api POST "/syncs/$1/preview")
    jq -r '"Preview: \(.counts.delivered) of the first \(.counts.read) records would be sent",
        "Warning: \(.warnings[].message)"' <<<"$preview"
    post "/syncs/$1/publish" "$(jq '{digest}' <<<"$preview")" | jq -r '"Published \(.name) as sync \(.id)"'
}

# follow RUN waits for a run to end or be held, and fails unless it succeeded.
follow() {
    local run
    while true; do
        run=$(api GET "/runs/$1")
        jq -e '.status | IN("queued", "running", "waiting")' <<<"$run" >/dev/null || break
        sleep 1
    done
    jq -r '"Run \(.status): \(.counts.read) read, \(.counts.delivered) delivered",
        (.error.message // empty)' <<<"$run"
    [ "$(jq -r .status <<<"$run")" = succeeded ]
}

# first_run SYNC prints the id of the run that publishing a scheduled sync starts.
first_run() {
    local id
    for _ in {1..60}; do
        id=$(api GET "/syncs/$1/runs" | jq -r '.items[-1].id // empty') || return
        [ -z "$id" ] || { echo "$id"; return; }
        sleep 1
    done
    echo "No run began within a minute. Is a worker running?" >&2
    return 1
}
