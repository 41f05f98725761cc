// Where a workspace's alerts are sent.

import { fill, h, redraw } from "../lib/dom.js";
import { dialog, field, input, select, showOnce, textOf } from "../lib/forms.js";
import { links } from "../lib/links.js";
import { LATER, live } from "../lib/live.js";
import { badge, button, empty, heading, rowActions, table, toast } from "../lib/ui.js";
import { label, when } from "../lib/words.js";

const KINDS = ["email", "slack", "webhook"].map((kind) => [kind, label(kind)]);

function create(api) {
  const kind = select(KINDS, "email", { onchange: drawTarget });
  const name = input(null);
  const to = input(null, { type: "email", multiple: true, required: true });
  const url = input(null, { type: "url", required: true });
  const target = h("div");

  function drawTarget() {
    fill(
      target,
      kind.value === "email"
        ? field("to", "To", to, "Separate addresses with commas.")
        : field("url", "URL", url),
    );
  }

  async function action() {
    const where = kind.value === "email" ? { to: to.value.split(",") } : { url: url.value };
    const { secret } = await api.post("/channels", { kind: kind.value, name: textOf(name), ...where });
    if (secret) showOnce("The channel is ready", "Signing secret", secret);
  }

  drawTarget();
  const body = [h(".fields", field("kind", "Kind", kind), field("name", "Name", name)), target];
  dialog("New channel", { body, submit: "Add the channel", action });
}

function actionsFor(api, channel) {
  const path = `/channels/${channel.id}`;
  async function test() {
    const delivery = await api.post(`${path}/test`);
    if (delivery.state === "delivered") toast("good", "The test message arrived.");
    else toast("bad", `The test message did not arrive. ${delivery.last_error}`);
  }
  const remove = () =>
    dialog(`Delete ${channel.name}?`, {
      body: h("p", "Its log and its unsent messages go with it."),
      submit: "Delete the channel",
      look: "danger",
      action: () => api.send("DELETE", path),
    });
  return rowActions(channel, { Test: test, Delete: remove });
}

function stateOf({ enabled, last_error: error }) {
  if (!enabled) return badge("stopped", "Off");
  return error ? h("div", badge("failing"), h("p.note", error)) : badge("healthy", "On");
}

export async function channelsPage({ api, workspace, canEdit, signal }) {
  const list = h(".card");
  const row = (channel) => [
    h("div", h("span.name", channel.name), h("p.note", `${label(channel.kind)} · ${channel.hint}`)),
    stateOf(channel),
    when(channel.last_success_at) ?? "Never",
    ...(canEdit ? [actionsFor(api, channel)] : []),
  ];

  function draw({ items }) {
    const columns = ["Channel", "State", "Last event", ...(canEdit ? ["#Actions"] : [])];
    const none = empty("No channels yet", "Without one, nobody here hears when a sync stops.");
    redraw(list, items.length ? table(columns, items.map(row)) : none);
    return LATER;
  }

  const status = await live(signal, () => api.list("/channels"), draw);
  const actions = canEdit && button("New channel", () => create(api), { look: "primary" });
  const trail = [[workspace.name, links.workspace(workspace.id)]];
  return [heading({ title: "Channels", trail, about: "Where alerts are sent.", actions }), status, list];
}
