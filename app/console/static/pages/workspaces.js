import { h, redraw } from "../lib/dom.js";
import { dialog, field, input, showOnce } from "../lib/forms.js";
import { go, links } from "../lib/links.js";
import { LATER, live } from "../lib/live.js";
import { badge, button, empty, heading, showMore, table } from "../lib/ui.js";
import { when } from "../lib/words.js";

const STEP = 100;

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

const row = (workspace) => [
  h("a.name", { href: links.workspace(workspace.id) }, workspace.name),
  workspace.suspended_at ? badge("stopped", "Suspended") : badge("healthy", "Active"),
  when(workspace.created_at),
];

export async function workspacesPage({ api, signal }) {
  const list = h(".card");
  let count = STEP;

  function draw(page) {
    const content = page.items.length
      ? table(["Workspace", "State", "Created"], page.items.map(row))
      : empty("No workspaces yet", "A workspace holds one team's connections, syncs and keys.");
    redraw(
      list,
      content,
      showMore(page, () => (count += STEP)),
    );
    return LATER;
  }

  const status = await live(signal, () => api.list("/workspaces", {}, count), draw);
  const actions = button("New workspace", () => create(api), { look: "primary" });
  return [heading({ title: "Workspaces", actions }), status, list];
}
