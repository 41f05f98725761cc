// Makes a sync, or edits one. Saving leads to the preview.

import { endCard } from "../editor/end.js";
import { mappingCard } from "../editor/mapping.js";
import { safeguardsCard } from "../editor/safeguards.js";
import { scheduleCard } from "../editor/schedule.js";
import { forgetChanges, keptEditor, leave, saveOver } from "../editor/unsaved.js";
import { client } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { field, form, input, keeping } from "../lib/forms.js";
import { go, links, trailTo } from "../lib/links.js";
import { button, card, heading } from "../lib/ui.js";

const CONDITIONS = [
  ["filter", "Filter", "Only records for which it holds are written, such as `orders_count > 0`."],
  [
    "consent",
    "Email consent",
    "Needed to write contacts from a source with no consent of its own, such as `newsletter == 'yes'`.",
  ],
  ["sms_consent", "SMS consent", "The same, for text messages."],
  [
    "consent_at",
    "Time of consent",
    "When the yes was given, if the source does not say, such as `signed_up_at`.",
  ],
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

async function editor({ api, workspace, id }, path) {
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
        ...rule,
        source: await source.read(),
        destination: await destination.read(),
        mapping: mapping.read(),
        ...conditions.read(),
        limits: safeguards.readLimits(),
      },
      schedule: schedule.read(),
      policy: { ...sync?.policy, ...safeguards.readPolicy() },
    };
    if (sync) await saveOver(api, sync, body, onSaved);
    else onSaved(await api.post("/syncs", body));
  }

  function onSaved(saved) {
    forgetChanges(path);
    go((saved.state === "draft" ? links.preview : links.sync)(workspace.id, saved.id));
  }

  const trail = trailTo(workspace, sync);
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
      beside: button("Cancel", () => leave(path, trail.at(-1)[1])),
      action,
    }),
  );
}

export const editorPage = (context) => keptEditor(context.signal, (path) => editor(context, path));
