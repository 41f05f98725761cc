// One person: their consent history across syncs, what is held on them, and their erasure.
// The address is never put in the page's own, where the browser's history would keep it.

import { fill, h } from "../lib/dom.js";
import { field, form, input } from "../lib/forms.js";
import { links, trailTo } from "../lib/links.js";
import { nameBook } from "../lib/names.js";
import { card, heading, rowActions, table } from "../lib/ui.js";
import { exactly, label, when } from "../lib/words.js";
import { privacyCard } from "../parts/privacy.js";

const EVENTS = {
  said_yes: "Said yes",
  said_no: "Said no",
  created: "Created at the destination",
  renamed: "Changed address",
  listed: "Put on the list",
  unlisted: "Taken off the list",
  blocked: "Blocked",
  unblocked: "Block lifted",
  opted_out_at_destination: "Opted out at the destination",
};
const REQUESTS_SHOWN = 200;

async function historyCard({ api, workspace }, email) {
  const { items } = await api.post("/consents/history", { email });
  const syncs = nameBook((id) => api.get(`/syncs/${id}`));
  await Promise.all(items.map((item) => syncs.learn(item.sync_id)));

  function row({ at, event, channel, sync_id: sync, run_id: run, version }) {
    const name = syncs.of(sync);
    return [
      h(
        "div",
        h("span.name", EVENTS[event] ?? label(event)),
        channel === "sms" && h("p.note", "For text messages"),
      ),
      name ? h("a", { href: links.sync(workspace.id, sync) }, name) : "A deleted sync",
      name && run ? h("a", { href: links.run(workspace.id, run) }, `A run of version ${version}`) : "–",
      h("time", { datetime: at }, exactly(at)),
    ];
  }

  return card(
    "Consent history",
    items.length
      ? table(["What happened", "Sync", "By", "When"], items.map(row))
      : h("p.muted", "No sync has listed, unlisted or blocked this address."),
  );
}

function requestsCard(requests, open) {
  const row = ({ id, email, created_at: at }) => [
    h("span.name", email),
    when(at),
    rowActions({ id, name: email }, { Open: () => open(email) }),
  ];
  return card(
    "People who asked what is held on them",
    h("p.muted", "Through a source's webhook, in the last 60 days."),
    table(["Email", "Asked", "#Actions"], requests.map(row)),
  );
}

export async function peoplePage(context) {
  const { api, workspace, isOwner, canEdit } = context;
  const address = input(null, { required: true, inputmode: "email", placeholder: "name@example.com" });
  const person = h(".stack");

  async function open(email) {
    fill(person);
    const history = h(".stack", await historyCard(context, email));
    const onErased = async () => fill(history, await historyCard(context, email));
    fill(person, history, isOwner && canEdit && privacyCard(context, email, onErased));
  }

  const requests = isOwner && (await api.list("/disclosures/requests", {}, REQUESTS_SHOWN)).items;
  const search = form({
    body: field("email", "Email", address),
    submit: "Look up",
    action: () => open(address.value.trim()),
  });

  function lookUp(email) {
    address.value = email;
    search.requestSubmit();
  }

  return [
    heading({ title: "People", trail: trailTo(workspace), about: "One person, across all syncs." }),
    h(".card", search),
    person,
    requests.length > 0 && requestsCard(requests, lookUp),
  ];
}
