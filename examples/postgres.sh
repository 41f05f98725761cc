#!/usr/bin/env bash
# The rows of a query to an HTTP endpoint, every minute. Later runs read only what has changed.
set -euo pipefail
source "$(dirname "$0")/common.sh"
: "${PGHOST:?}" "${PGDATABASE:?}" "${PGUSER:?}" "${PGPASSWORD:?}" "${ENDPOINT:?}" "${SIGNING_SECRET:?}"
export SOURCE DESTINATION

SOURCE=$(post /connections '{
    kind: "postgres", name: env.PGDATABASE,
    config: {host: env.PGHOST, port: (env.PGPORT // 5432 | tonumber), database: env.PGDATABASE, user: env.PGUSER},
    secret: {password: env.PGPASSWORD}
}' | jq -r .id)

DESTINATION=$(post /connections '{
    kind: "http", name: "Receiver", config: {url: env.ENDPOINT}, secret: {signing_secret: env.SIGNING_SECRET}
}' | jq -r .id)

sync=$(post /syncs '{
    name: "Users to the receiver",
    schedule: {every_seconds: 60},
    rule: {
        source: {
            connection_id: env.SOURCE,
            query: "SELECT id, email, plan, updated_at FROM users",
            key: "id",
            cursor_column: "updated_at"
        },
        destination: {connection_id: env.DESTINATION},
        mapping: {email: "email | lower", plan: "plan"}
    }
}' | jq -r .id)

publish "$sync"
run=$(first_run "$sync")
follow "$run"
