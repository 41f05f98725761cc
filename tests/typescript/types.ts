// The compiler must refuse each marked line, so the unions cannot decay into `any`.
import type { components, webhooks } from "./api.js";

type Schemas = components["schemas"];
type Finished = webhooks["run.finished"]["post"]["requestBody"]["content"]["application/json"];

// @ts-expect-error Brevo takes an `api_key`.
export const connection: Schemas["NewConnection"] = { kind: "brevo", name: "", secret: { password: "" } };
// @ts-expect-error There is no such stream.
export const source: Schemas["Source"] = { connection_id: "", stream: "invoices" };
// @ts-expect-error A time zone needs a cron line.
export const schedule: Schemas["NewSync"]["schedule"] = { timezone: "UTC" };
// @ts-expect-error There is no such status.
export const status: Finished["data"]["status"] = "done";
