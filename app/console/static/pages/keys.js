import { h } from "../lib/dom.js";
import { dialog, field, input, select, showOnce } from "../lib/forms.js";
import { trailTo } from "../lib/links.js";
import { liveList } from "../lib/lists.js";
import { badge, button, empty, heading, notice, rowActions } from "../lib/ui.js";
import { label, when } from "../lib/words.js";

const ROLES = [
  ["viewer", "Viewer: looks, and changes nothing"],
  ["editor", "Editor: also makes and runs syncs"],
  ["owner", "Owner: also manages keys, and erases people"],
];
const LIFETIMES = [["", "Never"], ...[7, 30, 90, 365].map((days) => [days, `In ${days} days`])];
const DAY_MILLISECONDS = 86_400_000;

function create(api) {
  const [name, role, days] = [input(null, { required: true }), select(ROLES), select(LIFETIMES)];
  // Fixed now, so that a second try is the same request.
  const opened = Date.now();

  async function action() {
    const expiry = days.value ? new Date(opened + days.value * DAY_MILLISECONDS) : null;
    const { key } = await api.post("/api-keys", { name: name.value, role: role.value, expires_at: expiry });
    showOnce("The key is ready", "API key", key);
  }

  const body = [
    field("name", "Name", name, "Who or what will use it. The audit log shows this name."),
    field("role", "Role", role),
    field("expires_at", "Expires", days),
  ];
  dialog("New API key", { body, submit: "Create the key", action });
}

function revoke({ api, me }, key) {
  const isOurs = [me.key?.id, me.key?.parent_id].includes(key.id);
  dialog(`Revoke ${key.name}?`, {
    body: [
      h("p", "It stops working at once and for good, with any browser keys that it made."),
      isOurs && notice("warn", null, "You are signed in with this key, and will be signed out."),
    ],
    submit: "Revoke the key",
    look: "danger",
    action: () => api.send("DELETE", `/api-keys/${key.id}`),
  });
}

function endOf(key) {
  if (key.revoked_at) return "Revoked";
  return key.expires_at && new Date(key.expires_at) <= Date.now() ? "Expired" : null;
}

export async function keysPage(context) {
  const { api, me, workspace, canEdit, signal } = context;
  const row = (key) => [
    h(
      "div",
      h("span.name", key.name),
      h("p.note", h("code", `${key.prefix}…`), key.id === me.key?.id && " · You are using this key"),
    ),
    label(key.role),
    endOf(key) ? badge("stopped", endOf(key)) : badge("healthy", "Active"),
    when(key.last_used_at) ?? "Never",
    when(key.expires_at) ?? "Never",
    !endOf(key) && rowActions(key, { Revoke: () => revoke(context, key) }),
  ];
  const list = await liveList(signal, {
    load: (count) => api.list("/api-keys", {}, count),
    columns: ["Key", "Role", "State", "Last used", "Expires", "#Actions"],
    row,
    none: () => empty("No keys"),
  });
  const actions = canEdit && button("New key", () => create(api), { look: "primary" });
  const about = "A key signs a person in to the console, or a program in to the API.";
  return [heading({ title: "API keys", trail: trailTo(workspace), about, actions }), list];
}
