import { Problem } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { go, links } from "../lib/links.js";
import {
  badge,
  button,
  card,
  empty,
  facts,
  findings,
  heading,
  linkButton,
  notice,
  table,
  toast,
} from "../lib/ui.js";
import { literal, number, prose } from "../lib/words.js";
import { changeTable } from "../parts/versions.js";

const FATES = {
  delivered: "Would be delivered",
  filtered: "Filtered",
  refused: "Refused",
  rejected: "Rejected",
  withdrawn: "Withdrawn",
  removed: "Removed",
};

const isNested = (value) => value?.constructor === Object && Object.keys(value).length > 0;

/** `{a: {b: 1}}` gives `[["a.b", 1]]`. */
function flattened(values, prefix = "") {
  return Object.entries(values).flatMap(([name, value]) =>
    isNested(value) ? flattened(value, `${prefix}${name}.`) : [[prefix + name, value]],
  );
}

function pairs(values) {
  const pair = ([name, value]) => h("div", h("dt", name), h("dd", literal(value) || '""'));
  return h("dl.pairs", flattened(values).map(pair));
}

const mapped = ([field, expression]) => h("li", h("code", expression), ` → ${field}`);

function sampleRow({ id, outcome, reason, payload }) {
  const detail = h("div", reason && h("p.muted", prose(reason)), payload && pairs(payload));
  return [h("code", id), badge(outcome, FATES[outcome]), detail];
}

function report({ counts, sample, warnings, rule }, changes) {
  const fates = Object.entries(FATES).filter(([fate]) => counts[fate] || fate === "delivered");
  return [
    findings(warnings),
    facts([
      ["Sampled", number(counts.read), counts.total !== null && `of ${number(counts.total)} in the source`],
      ...fates.map(([fate, name]) => [name, number(counts[fate])]),
    ]),
    changes.length > 0 && card("Changes since the last version", changeTable(changes)),
    rule.mapping && card("Mapping", h("ul.chips", Object.entries(rule.mapping).map(mapped))),
    card(
      "Each record's fate",
      sample.length
        ? table(["Source id", "Fate", "What is sent, or why not"], sample.map(sampleRow))
        : empty("The source gave no records"),
    ),
  ];
}

export async function previewPage({ api, workspace, id }) {
  const path = `/syncs/${id}`;
  const sync = await api.get(path);
  const [preview, diff] = await Promise.all([
    api.post(`${path}/preview`).catch((problem) => problem),
    sync.version && api.get(`${path}/diff`),
  ]);

  async function publish() {
    const published = await api.post(`${path}/publish`, { digest: preview.digest });
    go(links.sync(workspace.id, id));
    toast("good", `Version ${published.version} is published.`);
    for (const warning of published.warnings) toast("warn", warning.message);
  }

  const top = heading({
    title: "Preview",
    trail: [
      [workspace.name, links.workspace(workspace.id)],
      [sync.name, links.sync(workspace.id, id)],
    ],
    about: "What a run would do with the source's first records. Nothing has been written.",
    actions: [
      preview.publishable && button("Publish", publish, { look: "primary" }),
      linkButton("Edit", links.edit(workspace.id, id)),
    ],
  });
  if (preview instanceof Problem) {
    const toConnections = h(".actions", linkButton("Check the connections", links.connections(workspace.id)));
    return [top, notice("bad", "The preview failed", preview.message, toConnections)];
  }
  return [top, report(preview, diff?.changes ?? [])];
}
