// Work done by day and sync: in one workspace or, for the operator, in all.

import { h } from "../lib/dom.js";
import { field, input } from "../lib/forms.js";
import { links, trailTo } from "../lib/links.js";
import { filtering, liveList } from "../lib/lists.js";
import { nameBook } from "../lib/names.js";
import { empty, facts, heading } from "../lib/ui.js";
import { number } from "../lib/words.js";

const FIGURES = Object.entries({
  runs: "Runs",
  delivered: "Records delivered",
  vendor_calls: "Vendor calls",
});

export async function usagePage({ api, workspace, signal }) {
  const firstOfMonth = `${new Date().toISOString().slice(0, 8)}01`;
  const from = filtering("from", input(firstOfMonth, { type: "date" }));
  const to = filtering("to", input(null, { type: "date" }));
  const owners = nameBook((id) => api.get(`/workspaces/${id}`));

  async function load(count) {
    const days = { from: from.value || null, to: to.value || null };
    if (workspace) return api.list("/usage", days, count);
    const page = await api.list("/admin/usage", days, count);
    await Promise.all(page.items.map((item) => owners.learn(item.workspace_id)));
    return page;
  }

  function owner(id) {
    const href = `${links.usage(id)}?${new URLSearchParams({ from: from.value, to: to.value })}`;
    return owners.of(id) ? h("a", { href }, owners.of(id)) : ["Workspace ", h("code", id)];
  }

  const row = (item) => [
    h(
      "div",
      h("span.name", item.sync_name ?? "Deleted"),
      !workspace && h("p.note", owner(item.workspace_id)),
    ),
    h("time", item.day),
    ...FIGURES.map(([name]) => number(item[name])),
  ];
  const list = await liveList(signal, {
    load,
    above: ({ totals }) => facts(FIGURES.map(([name, title]) => [title, number(totals[name])])),
    columns: ["Sync", "Day", ...FIGURES.map(([, title]) => `#${title}`)],
    row,
    none: () => empty("Nothing ran on these days"),
  });
  const about = "By day, in UTC. Deleting a sync changes none of it.";
  return [
    heading({ title: workspace ? "Usage" : "All usage", trail: trailTo(workspace), about }),
    h(".filters", field("", "From", from), field("", "To", to)),
    list,
  ];
}
