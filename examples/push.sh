#!/usr/bin/env bash
# Records that your own system pushes, to an HTTP endpoint. It also needs openssl.
set -euo pipefail
source "$(dirname "$0")/common.sh"
: "${ENDPOINT:?}" "${SIGNING_SECRET:?}"
export SOURCE DESTINATION PUSH_SECRET

PUSH_SECRET="whsec_$(openssl rand -base64 32)"
SOURCE=$(post /connections '{kind: "push", name: "Our app", secret: {signing_secret: env.PUSH_SECRET}}' | jq -r .id)
hook="${W%/workspaces/*}/hooks/$SOURCE"
echo "Push to $hook, signed with $PUSH_SECRET"

# push ID BODY signs a batch as Standard Webhooks describes. A retry uses the same ID.
push() {
    local now key signature
    now=$(date +%s)
    key=$(openssl base64 -d <<<"${PUSH_SECRET#whsec_}" | od -An -v -tx1 | tr -d ' \n')
    signature=$(printf '%s' "$1.$now.$2" | openssl dgst -sha256 -mac HMAC -macopt "hexkey:$key" -binary | openssl base64)
    curl -sS --fail-with-body "$hook" -H 'Content-Type: application/json' --data-binary "$2" \
        -H "webhook-id: $1" -H "webhook-timestamp: $now" -H "webhook-signature: v1,$signature"
    echo
}

push batch-1 '{"records": [
    {"id": 1, "email": "one@example.com", "plan": "free", "_version": 1},
    {"id": 2, "email": "two@example.com", "plan": "team", "_version": 1}
]}'
push batch-2 '{"records": [{"id": 1, "email": "one@example.com", "plan": "pro", "_version": 2}]}'

DESTINATION=$(post /connections '{
    kind: "http", name: "Receiver", config: {url: env.ENDPOINT}, secret: {signing_secret: env.SIGNING_SECRET}
}' | jq -r .id)

# Each later push wakes the sync, so the schedule is only a safety net.
sync=$(post /syncs '{
    name: "Pushed users to the receiver",
    schedule: {every_seconds: 3600},
    rule: {
        source: {connection_id: env.SOURCE, key: "id"},
        destination: {connection_id: env.DESTINATION},
        mapping: {email: "email", plan: "plan"}
    }
}' | jq -r .id)

publish "$sync"
run=$(first_run "$sync")
follow "$run"
