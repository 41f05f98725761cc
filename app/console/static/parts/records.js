// Lists of a sync's records: the rejected ones, those that have drifted, and so on.

import { h } from "../lib/dom.js";
import { links } from "../lib/links.js";
import { badge, button, card, linkButton, save, table } from "../lib/ui.js";
import { label, prose, when } from "../lib/words.js";

const FIRST_REJECTED = 20;

// The name of each list, its filter, and what it holds.
export const LISTS = {
  rejected: ["Rejected", { state: "rejected" }, "Correct each at the source, or correct the mapping."],
  drifted: ["Drifted", { drifted: true }, "The last sweep found these missing or different there."],
  opted_out: ["Opted out there", { opted_out: true }, "They opted out at the destination, and stay out."],
  waiting: ["Waiting for approval", { waiting: true }, "A held or cancelled run counted these changes."],
  delivered: ["Delivered", { state: "delivered" }, "The destination confirmed these."],
  pending: ["Pending", { state: "pending" }, "Sent, and not confirmed yet."],
  in_doubt: ["In doubt", { state: "in_doubt" }, "They may or may not have arrived, and are sent again."],
  filtered: ["Filtered", { state: "filtered" }, "The filter leaves these out."],
  refused: ["Refused", { state: "refused" }, "These are not allowed there, mostly for want of consent."],
  withdrawn: ["Withdrawn", { state: "withdrawn" }, "These people took their consent back."],
  removed: ["Removed", { state: "removed" }, "These no longer belong, and were taken away."],
};

const queryFor = ({ canEdit }, list) => ({ ...LISTS[list][1], emails: canEdit });

export const loadRecords = (context, sync, list, count = FIRST_REJECTED) =>
  context.api.list(`/syncs/${sync.id}/records`, queryFor(context, list), count);

export async function downloadRecords(context, sync, list) {
  save(
    `${sync.name} - ${list}.csv`,
    await context.api.csv(`/syncs/${sync.id}/records`, queryFor(context, list)),
  );
}

export const idAndEmail = ({ id, email }) => h("div", h("code", id), email !== id && h("p.note", email));

export const RECORD_COLUMNS = ["Record", "State", "Reason", "Changed"];

const WAITING = {
  remove: "To be removed",
  rename: "To get a new address",
  unblock: "To be unblocked",
  unblock_sms: "To be unblocked for SMS",
};

/** What is known of a record besides its state. */
const remarksOn = (record) =>
  [
    record.waiting && `${WAITING[record.waiting]}, once approved.`,
    record.drift && `${label(record.drift)} at the destination.`,
    record.opted_out && "Opted out at the destination.",
  ].filter(Boolean);

export const recordRow = (record) => [
  idAndEmail(record),
  badge(record.state),
  h("span", prose([...remarksOn(record), record.reason ?? ""].join(" ").trim() || "–")),
  when(record.updated_at),
];

/** Those that are rejected now, whichever run first met them. */
export function rejectedCard(context, sync, page) {
  if (!page.items.length) return card("Rejected records", h("p.muted", "None is rejected any more."));
  const row = (record) => [idAndEmail(record), h("span", prose(record.reason ?? "–"))];
  return card(
    "Rejected records",
    table(["Record", "Reason"], page.items.map(row)),
    h(
      ".actions",
      page.next_cursor &&
        linkButton("See them all", links.records(context.workspace.id, sync.id, "rejected")),
      button("Download", () => downloadRecords(context, sync, "rejected")),
    ),
  );
}
