// What a sweep found when it compared the destination with what should be there.

import { h } from "../lib/dom.js";
import { dialog } from "../lib/forms.js";
import { links } from "../lib/links.js";
import { button, card, facts, linkButton, toast } from "../lib/ui.js";
import { number, plural, when } from "../lib/words.js";
import { loadRecords } from "./records.js";

const SWEEPS_SEARCHED = 5;
const FIGURES = [
  ["checked", "Checked", "should be there"],
  ["missing", "Missing", "deleted or unlisted there"],
  ["different", "Different", "edited there"],
  ["opted_out", "Opted out there", "and left alone"],
  ["foreign", "Foreign", "not put there by this sync"],
];

export const auditFacts = (audit) =>
  h(".counts.five", facts(FIGURES.map(([name, title, note]) => [title, number(audit[name]), note])));

function repair(api, { sync_id: syncId, audit }) {
  const found = `${plural(audit.missing, "missing contact")} and ${number(audit.different)} that differ`;
  dialog("Repair the drift?", {
    body: [
      h(
        "p",
        `The last sweep found ${found}. They are read afresh and written again, over any edits made there.`,
      ),
      h("p", "A contact who was deleted there may have opted out first, which can no longer be seen."),
    ],
    submit: `Repair ${plural(audit.missing + audit.different, "contact")}`,
    async action() {
      const { marked } = await api.post(`/syncs/${syncId}/records/resend`, { drifted: true });
      toast("good", `${plural(marked, "record")} will be written again. Consent still applies.`);
    },
  });
}

/** The last sweep that looked, and whether any of its findings still stands. */
export async function loadDrift(context, sync) {
  const { items } = await context.api.get(`/syncs/${sync.id}/runs`, {
    kind: "sweep",
    skipped: false,
    limit: SWEEPS_SEARCHED,
  });
  const sweep = items.find((run) => run.audit);
  return sweep && { sweep, drifted: (await loadRecords(context, sync, "drifted", 1)).items.length > 0 };
}

export function driftCard({ api, workspace, canEdit }, { sweep, drifted }) {
  const list = (text, show) => linkButton(text, links.records(workspace.id, sweep.sync_id, show));
  const isAnyFound = sweep.audit.missing + sweep.audit.different > 0;
  return card(
    "At the destination",
    h(
      "p.note",
      "As a sweep found it ",
      when(sweep.finished_at),
      isAnyFound && !drifted && ", and repaired since",
      ".",
    ),
    auditFacts(sweep.audit),
    h(
      ".actions",
      drifted && [canEdit && button("Repair", () => repair(api, sweep)), list("See what drifted", "drifted")],
      sweep.audit.opted_out > 0 && list("See who opted out", "opted_out"),
    ),
  );
}
