import { h } from "../lib/dom.js";
import { card, showMore, table } from "../lib/ui.js";
import { when } from "../lib/words.js";

const CAUSES = {
  late_write: "An older write may have landed last",
  overtaken: "A pending import or another sync may have undone it",
  resend: "Somebody asked for it",
  restore: "The service was restored from a backup",
  consent: "Another record's consent changed what it is owed",
  drift: "A sweep found it changed at the destination",
};

export const repairNote = (repair) => h("li", when(repair.created_at), `: ${CAUSES[repair.cause]}.`);

export function repairsCard(page, more) {
  const row = (repair) => [h("code", repair.id), CAUSES[repair.cause], when(repair.created_at)];
  return card(
    "Written again on purpose",
    table(["Source id", "Why", "When"], page.items.map(row)),
    showMore(page, more),
  );
}
