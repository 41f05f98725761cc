import { client } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { dialog, field, input, numberInput, numberOf, showOnce } from "../lib/forms.js";
import { go, links } from "../lib/links.js";
import { liveList } from "../lib/lists.js";
import { badge, button, empty, heading, rowActions } from "../lib/ui.js";
import { label, plural, when } from "../lib/words.js";

const apiOf = (workspace) => client(`/workspaces/${workspace.id}`);

function showKey(workspace) {
  showOnce(`${workspace.name} is ready`, "Owner key", workspace.api_key, {
    submit: "Open the workspace",
    action: async () => go(links.workspace(workspace.id)),
  });
}

function create(api) {
  const name = input(null, { required: true });
  dialog("New workspace", {
    body: field("name", "Name", name),
    submit: "Create",
    action: async () => showKey(await api.post("/workspaces", { name: name.value })),
  });
}

function edit(workspace) {
  const name = input(workspace.name, { required: true });
  const control = ([kind, most]) => [kind, numberInput(most, { min: 0, placeholder: "No limit" })];
  const quotas = Object.entries(workspace.quotas).map(control);
  const quotaFields = quotas.map(([kind, most]) => field(`quotas.${kind}`, `${label(kind)}, at most`, most));

  function action() {
    const given = Object.fromEntries(quotas.map(([kind, most]) => [kind, numberOf(most)]));
    return apiOf(workspace).send("PATCH", "", { body: { name: name.value, quotas: given } });
  }

  const body = [field("name", "Name", name), h(".fields", quotaFields)];
  dialog(`Edit ${workspace.name}`, { body, submit: "Save", action });
}

async function syncsIn(workspace) {
  const { totals } = await apiOf(workspace).get("/health", { limit: 1, runs: 0 });
  const count = Object.values(totals).reduce((sum, some) => sum + some);
  return plural(count, "sync");
}

const setSuspended = (workspace, suspended) => apiOf(workspace).send("PATCH", "", { body: { suspended } });

async function suspend(workspace) {
  dialog(`Suspend ${workspace.name}?`, {
    body: h("p", `Its ${await syncsIn(workspace)} will stop, opt-outs included. Its keys can still read.`),
    submit: "Suspend the workspace",
    action: () => setSuspended(workspace, true),
  });
}

async function remove(workspace) {
  const loss = `Its ${await syncsIn(workspace)}, connections, keys and audit log go for good.`;
  dialog(`Delete ${workspace.name}?`, {
    body: h("p", `${loss} Its usage figures stay, and destinations keep what was written.`),
    submit: "Delete the workspace",
    look: "danger",
    action: () => apiOf(workspace).send("DELETE", ""),
  });
}

function row(workspace) {
  const further = workspace.suspended_at
    ? { Reinstate: () => setSuspended(workspace, false), Delete: () => remove(workspace) }
    : { Suspend: () => suspend(workspace) };
  return [
    h("a.name", { href: links.workspace(workspace.id) }, workspace.name),
    workspace.suspended_at ? badge("stopped", "Suspended") : badge("healthy", "Active"),
    when(workspace.created_at),
    rowActions(workspace, { Edit: () => edit(workspace), ...further }),
  ];
}

export async function workspacesPage({ api, signal }) {
  const list = await liveList(signal, {
    load: (count) => api.list("/workspaces", {}, count),
    columns: ["Workspace", "State", "Created", "#Actions"],
    row,
    none: () => empty("No workspaces yet", "A workspace holds one team's connections, syncs and keys."),
  });
  const actions = button("New workspace", () => create(api), { look: "primary" });
  return [heading({ title: "Workspaces", actions }), list];
}
