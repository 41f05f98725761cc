// Where a workspace's alerts are sent.

import { fill, h } from "../lib/dom.js";
import { dialog, field, input, select, showOnce, textOf } from "../lib/forms.js";
import { trailTo } from "../lib/links.js";
import { liveList } from "../lib/lists.js";
import { badge, button, empty, heading, rowActions, toast } from "../lib/ui.js";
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
    const { state, last_error: error } = await api.post(`${path}/test`);
    if (state !== "delivered") toast("bad", `${channel.name} failed its test. ${error}`);
    else
      toast(
        "good",
        `The ${channel.kind === "email" ? "mail server" : "endpoint"} accepted the test message.`,
      );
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
  const row = (channel) => [
    h("div", h("span.name", channel.name), h("p.note", `${label(channel.kind)} · ${channel.hint}`)),
    stateOf(channel),
    when(channel.last_success_at) ?? "Never",
    ...(canEdit ? [actionsFor(api, channel)] : []),
  ];
  const list = await liveList(signal, {
    load: (count) => api.list("/channels", {}, count),
    columns: ["Channel", "State", "Last event", canEdit && "#Actions"],
    row,
    none: () => empty("No channels yet", "Without one, nobody here hears when a sync stops."),
  });
  const actions = canEdit && button("New channel", () => create(api), { look: "primary" });
  const about = "Where alerts are sent.";
  return [heading({ title: "Channels", trail: trailTo(workspace), about, actions }), list];
}
