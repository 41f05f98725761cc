import { h } from "../lib/dom.js";
import { field, select } from "../lib/forms.js";
import { filterOf, links, trailTo } from "../lib/links.js";
import { filtering, liveList } from "../lib/lists.js";
import { nameBook } from "../lib/names.js";
import { empty, heading, pairs } from "../lib/ui.js";
import { exactly, label } from "../lib/words.js";

const ACTIONS = Object.entries({
  api_key: ["created", "revoked"],
  channel: ["created", "updated", "secret_rotated", "deleted"],
  connection: ["created", "changed", "file_replaced", "revoked", "forgotten", "deleted"],
  erasure: ["lifted"],
  person: ["disclosed", "erased"],
  records: ["resent"],
  run: ["started", "approved", "cancelled"],
  sync: ["created", "changed", "published", "paused", "resumed", "deleted"],
  workspace: ["created", "renamed", "quotas_changed", "suspended", "reinstated", "restored"],
}).flatMap(([subject, verbs]) => verbs.map((verb) => `${subject}.${verb}`));

// Where the name of an entry's subject is found, by the first word of its action.
const PATHS = {
  sync: "syncs",
  records: "syncs",
  run: "syncs",
  connection: "connections",
  channel: "channels",
};
const UNREADABLE = ["sync_id", "digest", "hold", "message", "delivered_by", "syncs", "paused_syncs"];

const inWords = (action) => label(action.replace(".", " "));
const kindOf = (entry) => entry.action.split(".")[0];
const subjectOf = (entry) => (kindOf(entry) === "run" ? entry.details.sync_id : entry.subject_id);

export async function auditPage({ api, workspace, signal }) {
  const names = nameBook((id, path) => api.get(`/${path}/${id}`));
  const { items: keys } = await api.list("/api-keys");
  for (const key of keys) names.know(key.id, key.name);

  async function load(count) {
    const page = await api.list("/audit-log", { action: filterOf("action"), key_id: filterOf("key") }, count);
    const named = page.items.filter((entry) => kindOf(entry) in PATHS);
    await Promise.all(named.map((entry) => names.learn(subjectOf(entry), PATHS[kindOf(entry)])));
    return page;
  }

  function subject(entry) {
    const name = names.of(subjectOf(entry));
    if (!name) return kindOf(entry) in PATHS && "Since deleted";
    if (PATHS[kindOf(entry)] !== "syncs") return name;
    return h("a", { href: links.sync(workspace.id, subjectOf(entry)) }, name);
  }

  function row(entry) {
    const isShown = ([name, value]) => value !== null && value !== false && !UNREADABLE.includes(name);
    const details = Object.entries({ ...entry.details, ...entry.details.hold }).filter(isShown);
    return [
      h("div", h("span.name", inWords(entry.action)), h("p.note", subject(entry))),
      h("span", entry.actor),
      details.length > 0 &&
        pairs(details.map(([name, value]) => [label(name), name.endsWith("_at") ? exactly(value) : value])),
      h("time", { datetime: entry.created_at }, exactly(entry.created_at)),
    ];
  }

  const actions = select([["", "Anything"], ...ACTIONS.map((action) => [action, inWords(action)])]);
  const actors = select([["", "Anyone"], ...keys.map((key) => [key.id, key.name])]);
  const list = await liveList(signal, {
    load,
    columns: ["What", "Who", "Details", "When"],
    row,
    none: () => empty("No entry matches"),
  });
  return [
    heading({ title: "Audit log", trail: trailTo(workspace), about: "Who did what, the latest first." }),
    h(
      ".filters",
      field("", "What", filtering("action", actions)),
      field("", "Who", filtering("key", actors)),
    ),
    list,
  ];
}
