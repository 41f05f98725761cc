// Disclosure and erasure of one person. Each disclosure is an entry in the audit log, so none is automatic.

import { flattened } from "../lib/changes.js";
import { fill, h } from "../lib/dom.js";
import { dialog } from "../lib/forms.js";
import { links } from "../lib/links.js";
import { badge, button, card, facts, notice, pairs, save, table, toast } from "../lib/ui.js";
import { exactly, number, plural, prose } from "../lib/words.js";

const total = (syncs, part) => syncs.reduce((sum, sync) => sum + sync[part].length, 0);

const amounts = (held) =>
  facts([
    ["Addresses", number(held.emails.length), held.emails.join(", ")],
    ["Records", number(total(held.syncs, "records")), `in ${plural(held.syncs.length, "sync")}`],
    ["Unconfirmed writes", number(total(held.syncs, "pending_writes"))],
    ["Stored rows", number(held.stored_records.length), "of files and pushes"],
  ]);

function details(workspace, held) {
  const rows = held.syncs.flatMap((sync) =>
    sync.records.map((record) => [
      h("a.name", { href: links.sync(workspace.id, sync.sync_id) }, sync.name),
      h("code", record.id),
      badge(record.state),
      h("span", prose(record.reason ?? "–")),
    ]),
  );
  const values = [
    ...held.syncs.flatMap((sync) => sync.pending_writes),
    ...held.stored_records.map((row) => row.fields),
  ];
  return [
    rows.length > 0 && table(["Sync", "Source id", "State", "Reason"], rows),
    values.map((fields) => pairs(flattened(fields))),
  ];
}

function receipt({ removed, syncs }) {
  const reached = syncs.filter((sync) => sync.delivered).map((sync) => sync.name);
  return notice(
    "good",
    "Erased",
    `${plural(removed.records, "record")} and ${plural(removed.stored_records, "stored row")} are gone.`,
    reached.length > 0 && `Delete them yourself at the destinations of these syncs: ${reached.join(", ")}.`,
  );
}

export function privacyCard({ api, workspace }, email, onErased) {
  const answer = h(".stack", { role: "status" });
  const disclose = () => api.post("/disclosures", { email });

  function erasedNotice(held) {
    const lift = () =>
      dialog(`Let ${email} back in?`, {
        body: h("p", "Syncs may send them again, from their next change or the next sweep."),
        submit: "Lift the erasure",
        async action() {
          await api.post("/erasures/lift", { email });
          fill(answer);
          toast("good", "The erasure is lifted.");
        },
      });
    const since = `They were erased on ${exactly(held.erased_at)}, and are kept out of every sync.`;
    return notice("info", null, since, h(".actions", button("Let them back in", lift)));
  }

  async function show() {
    const held = await disclose();
    const download = () => save("disclosure.json", new Blob([JSON.stringify(held, null, 2)]));
    fill(
      answer,
      held.erased_at && erasedNotice(held),
      amounts(held),
      details(workspace, held),
      h(".actions", button("Download", download)),
    );
  }

  async function erase() {
    dialog(`Erase ${email}?`, {
      body: [
        amounts(await disclose()),
        h("p", "All this goes for good, with their consent history, and no sync sends them again."),
        h("p", "They are taken off lists. Nothing is deleted at a destination."),
      ],
      submit: "Erase this person",
      look: "danger",
      async action() {
        fill(answer, receipt(await api.post("/erasures", { email })));
        await onErased();
      },
    });
  }

  return card("Their data", h(".actions", button("Show what is held", show), button("Erase", erase)), answer);
}
