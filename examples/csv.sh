#!/usr/bin/env bash
# The people in a CSV file who said yes, to a Brevo list, once. Usage: csv.sh [FILE]
set -euo pipefail
source "$(dirname "$0")/common.sh"
: "${BREVO_API_KEY:?}" "${LIST_ID:?}"
file=${1:-$(dirname "$0")/customers.csv}
export SOURCE DESTINATION

SOURCE=$(post /connections '{kind: "csv", name: "Customer export"}' | jq -r .id)
api PUT "/connections/$SOURCE/file" --upload-file - <"$file" |
    jq -r '"Uploaded \(.rows) rows: \([.columns[].name] | join(", "))"'

DESTINATION=$(post /connections '{
    kind: "brevo", name: "Brevo", secret: {api_key: env.BREVO_API_KEY}
}' | jq -r .id)

sync=$(post /syncs '{
    name: "Customer export to Brevo",
    schedule: null,
    rule: {
        source: {connection_id: env.SOURCE, key: "customer_id"},
        destination: {connection_id: env.DESTINATION, object: "contacts", list_id: (env.LIST_ID | tonumber)},
        consent: "accepts_email_marketing",
        mapping: {email: "email", FIRSTNAME: "first_name", LASTNAME: "last_name"}
    }
}' | jq -r .id)

publish "$sync"
run=$(post "/syncs/$sync/runs" '{kind: "manual"}' | jq -r .id)
follow "$run"
