// Makes a sync, or edits one. Saving leads to the preview.

import { client, ifMatch } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { field, form, input, keeping } from "../lib/forms.js";
import { go, links } from "../lib/links.js";
import { card, heading, linkButton } from "../lib/ui.js";
import { endCard } from "../parts/end.js";
import { mappingCard } from "../parts/mapping.js";
import { safeguardsCard } from "../parts/safeguards.js";
import { scheduleCard } from "../parts/schedule.js";

const CONDITIONS = [
  ["filter", "Filter", "Only records for which it holds are written, such as `orders_count > 0`."],
  [
    "consent",
    "Email consent",
    "Needed to write contacts from a source with no consent of its own, such as `newsletter == 'yes'`.",
  ],
  ["sms_consent", "SMS consent", "The same, for text messages."],
];

function conditionsCard(rule, list) {
  const readers = [];
  const fields = CONDITIONS.map(([name, title, hint]) => {
    const control = input(rule[name], { class: "code", list });
    readers.push([name, keeping(rule[name], control)]);
    return field(`rule.${name}`, title, control, hint);
  });
  return {
    element: card("Who is included", fields),
    read: () => Object.fromEntries(readers.map(([name, read]) => [name, read()])),
  };
}

export async function editorPage({ api, workspace, id }) {
  const [{ items: connectors }, { items: connections }, sync] = await Promise.all([
    client().get("/connectors"),
    api.list("/connections"),
    id && api.get(`/syncs/${id}`),
  ]);
  const rule = sync?.rule ?? {};
  const name = input(sync?.name, { required: true, placeholder: "Customers to the newsletter" });
  const mapping = mappingCard(rule.mapping);
  const [source, destination] = ["source", "destination"].map((side) =>
    endCard(api, side, {
      connectors,
      connections,
      saved: rule[side],
      suggestions: mapping.lists[side].id,
      onFields: (fields) => mapping.setFields(side, fields),
    }),
  );
  const conditions = conditionsCard(rule, mapping.lists.source.id);
  const schedule = scheduleCard(sync?.schedule);
  const safeguards = safeguardsCard(rule.limits, sync?.policy);

  async function action() {
    const body = {
      name: name.value,
      rule: {
        source: await source.read(),
        destination: await destination.read(),
        mapping: mapping.read(),
        ...conditions.read(),
        limits: safeguards.readLimits(),
      },
      schedule: schedule.read(),
      policy: safeguards.readPolicy(),
    };
    const saved = sync
      ? await api.send("PATCH", `/syncs/${id}`, { body, headers: ifMatch(sync) })
      : await api.post("/syncs", body);
    go((saved.state === "draft" ? links.preview : links.sync)(workspace.id, saved.id));
  }

  const trail = [[workspace.name, links.workspace(workspace.id)]];
  if (sync) trail.push([sync.name, links.sync(workspace.id, id)]);
  const about = sync?.version
    ? "A change to the rule stops the sync until you publish it. The name, schedule and policy apply at once."
    : "Nothing is written until you have seen the preview and published.";
  const parts = [source, destination, mapping, conditions, schedule, safeguards];
  return h(
    ".stack.narrow",
    heading({ title: sync ? "Edit sync" : "New sync", trail, about }),
    form({
      body: [h(".card", field("name", "Name of the sync", name)), parts.map((part) => part.element)],
      submit: sync?.version ? "Save" : "Save and preview",
      beside: linkButton("Cancel", trail.at(-1)[1]),
      action,
    }),
  );
}
