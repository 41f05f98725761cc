import { Problem } from "../lib/api.js";
import { changesBetween, flattened } from "../lib/changes.js";
import { h } from "../lib/dom.js";
import { disclosure, field, select } from "../lib/forms.js";
import { go, links, trailTo } from "../lib/links.js";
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
  pairs,
  table,
  toast,
} from "../lib/ui.js";
import { number, prose } from "../lib/words.js";
import { countFirst, offersHistory } from "../parts/plan.js";
import { idAndEmail } from "../parts/records.js";
import { changesView } from "../parts/rule.js";

const FATES = {
  delivered: "Would be delivered",
  filtered: "Filtered",
  refused: "Refused",
  rejected: "Rejected",
  withdrawn: "Withdrawn",
  removed: "Removed",
};
const LEFTOVERS = [
  ["", "Remove them, except at a former URL or account"],
  ["keep", "Keep them"],
  ["remove", "Remove them, wherever they are"],
];
const ONLY_NEW =
  "Publishing sends only what is new from now on. The records below show how each would be sent.";
const HOW_TO_SEND = "To send these past ones too, press “Send history” on the sync's page.";

const mapped = ([name, expression]) => h("li", h("code", expression), ` → ${name}`);

function sampleRow({ id, email, outcome, reason, payload, shortened }, fates) {
  const detail = h(
    "div",
    reason && h("p.muted", prose(reason)),
    payload && pairs(flattened(payload)),
    shortened && h("p.note", "Long values are shown cut."),
  );
  return [idAndEmail({ id, email }), badge(outcome, fates[outcome]), detail];
}

function requestsCard(requests) {
  const one = ({ method, url, headers, body }) =>
    disclosure(h("code", `${method} ${url}`), pairs(Object.entries(headers)), body && h("code", body));
  return card(
    "The requests",
    h("p.note", "As a run would make them, with secrets hidden. None was made."),
    requests.map(one),
  );
}

function report({ counts, sample, requests, warnings, rule, history }, changes) {
  const fates = history ? { ...FATES, delivered: "Can be sent" } : FATES;
  const shown = Object.entries(fates).filter(([fate]) => counts[fate] || fate === "delivered");
  const rows = sample.map((record) => sampleRow(record, fates));
  return [
    findings(warnings),
    history && notice("info", "These records are history", ONLY_NEW, offersHistory(rule) && HOW_TO_SEND),
    facts([
      ["Sampled", number(counts.read), counts.total !== null && `of ${number(counts.total)} in the source`],
      ...shown.map(([fate, name]) => [name, number(counts[fate])]),
    ]),
    changes && card("Changes since the last version", changes),
    rule.mapping && card("Mapping", h("ul.chips", Object.entries(rule.mapping).map(mapped))),
    requests.length > 0 && requestsCard(requests),
    card(
      "Each record's fate",
      rows.length
        ? table(["Record", "Fate", "What is sent, or why not"], rows)
        : empty("The source gave no records"),
    ),
  ];
}

export async function previewPage(context) {
  const { api, workspace, id } = context;
  const path = `/syncs/${id}`;
  const sync = await api.get(path);
  const [preview, published] = await Promise.all([
    api.post(`${path}/preview`).catch((problem) => problem),
    sync.version && api.get(`${path}/versions/${sync.version}`),
  ]);
  // Only another version of a sync that has written can remove or unblock anybody.
  const isChange = published && published.digest !== preview.digest;

  async function publish(leftovers) {
    const { version, warnings } = await api.post(`${path}/publish`, { digest: preview.digest, leftovers });
    go(links.sync(workspace.id, id));
    toast("good", `Version ${version} is published.`);
    const isNew = ({ message }) => !preview.warnings.some((seen) => seen.message === message);
    for (const warning of warnings.filter(isNew)) toast("warn", warning.message);
  }

  function countAndPublish() {
    const leftovers = select(LEFTOVERS);
    const paths = isChange ? changesBetween(published.rule, preview.rule).map((change) => change.path) : [];
    // With the same rule, it is a connection that has changed.
    const hasMoved = isChange && (!paths.length || paths.some((one) => /^(source|destination)\./.test(one)));
    const hint = "This matters if the key, source or list has changed. The counts assume the first choice.";
    return countFirst(context, id, "Publish this rule?", {
      body: [
        isChange &&
          preview.rule.limits?.guard_mass_change !== false &&
          h("p", "If it would remove many records, its first run is held until you approve that."),
        hasMoved && field("leftovers", "Records that the last version leaves behind", leftovers, hint),
      ],
      submit: () => "Publish",
      action: () => publish(leftovers.value || undefined),
    });
  }

  const ways = isChange
    ? [button("Count and publish", countAndPublish, { look: "primary" })]
    : [button("Publish", () => publish(), { look: "primary" }), button("Count first", countAndPublish)];
  const top = heading({
    title: "Preview",
    trail: trailTo(workspace, sync),
    about: "What a run would do with the source's first records. Nothing has been written.",
    actions: [preview.publishable && ways, linkButton("Edit", links.edit(workspace.id, id))],
  });
  if (preview instanceof Problem) {
    const toConnections = h(".actions", linkButton("Check the connections", links.connections(workspace.id)));
    return [top, notice("bad", "The preview failed", preview.message, toConnections)];
  }
  return [top, report(preview, isChange && changesView(api, published.rule, preview.rule))];
}
