// From nothing to a published sync. Usage: node build/flow.js URL KEY
import assert from "node:assert/strict";
import createClient from "openapi-fetch";
import type { components, paths } from "./api.js";

type Schemas = components["schemas"];

const [baseUrl, key] = process.argv.slice(2);
const api = createClient<paths>({ baseUrl, headers: { Authorization: `Bearer ${key}` } });
const W = "/v1/workspaces/{workspace_id}";

function ok<T>({ data, error }: { data?: T; error?: Schemas["ProblemDocument"] }): T {
  if (data === undefined) throw new Error(`${error?.code}: ${error?.detail}`);
  return data;
}

const { workspace_id } = ok(await api.GET("/v1/me"));
assert(workspace_id);

async function connect(body: Schemas["NewConnection"]) {
  assert(workspace_id);
  return ok(await api.POST(`${W}/connections`, { params: { path: { workspace_id } }, body }));
}

const shop = await connect({
  kind: "shopify",
  name: "Shop",
  config: { shop: "acme" },
  secret: { access_token: "shpat_acme" },
});
assert(shop.kind === "shopify" && shop.config.shop === "acme");
const brevo = await connect({ kind: "brevo", name: "Brevo", secret: { api_key: "sandbox-key" } });

const lists = ok(
  await api.GET(`${W}/connections/{connection_id}/{catalog}`, {
    params: { path: { workspace_id, connection_id: brevo.id, catalog: "lists" } },
  }),
);
const draft = ok(
  await api.POST(`${W}/syncs`, {
    params: { path: { workspace_id }, header: { "Idempotency-Key": "first-sync" } },
    body: {
      name: "From TypeScript",
      rule: {
        source: { connection_id: shop.id, stream: "customers" },
        destination: { connection_id: brevo.id, object: "contacts", list_id: Number(lists.items[0]?.id) },
      },
      schedule: { every_seconds: 900 },
    },
  }),
);
assert.equal(draft.state, "draft");

const params = { path: { workspace_id, sync_id: draft.id } };
const early = await api.POST(`${W}/syncs/{sync_id}/publish`, { params, body: { digest: "not previewed" } });
assert.equal(early.error?.status, 409);

const { digest } = ok(await api.POST(`${W}/syncs/{sync_id}/preview`, { params }));
const published = ok(await api.POST(`${W}/syncs/{sync_id}/publish`, { params, body: { digest } }));
assert.equal(published.state, "active");
