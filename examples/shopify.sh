#!/usr/bin/env bash
# A shop's subscribers to a Brevo list, every five minutes.
set -euo pipefail
source "$(dirname "$0")/common.sh"
: "${SHOP:?}" "${SHOPIFY_CLIENT_ID:?}" "${SHOPIFY_CLIENT_SECRET:?}" "${BREVO_API_KEY:?}" "${LIST_ID:?}"
export SOURCE DESTINATION

SOURCE=$(post /connections '{
    kind: "shopify", name: env.SHOP, config: {shop: env.SHOP},
    secret: {client_id: env.SHOPIFY_CLIENT_ID, client_secret: env.SHOPIFY_CLIENT_SECRET}
}' | jq -r .id)

DESTINATION=$(post /connections '{
    kind: "brevo", name: "Brevo", secret: {api_key: env.BREVO_API_KEY}
}' | jq -r .id)

sync=$(post /syncs '{
    name: "Customers to Brevo",
    schedule: {every_seconds: 300},
    rule: {
        source: {connection_id: env.SOURCE, stream: "customers"},
        destination: {connection_id: env.DESTINATION, object: "contacts", list_id: (env.LIST_ID | tonumber)},
        mapping: {email: "email", FIRSTNAME: "first_name", LASTNAME: "last_name", SPENT: "total_spent"}
    }
}' | jq -r .id)

publish "$sync"
run=$(first_run "$sync")
follow "$run"
