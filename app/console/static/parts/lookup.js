import { fill, h } from "../lib/dom.js";
import { field, form, input, textOf } from "../lib/forms.js";
import { links } from "../lib/links.js";
import { badge, button, card, toast } from "../lib/ui.js";
import { label, prose, when } from "../lib/words.js";
import { repairNote } from "./repairs.js";

export function lookupCard({ api, workspace, id, canEdit }) {
  const query = input(null, { required: true, placeholder: "name@example.com" });
  const answer = h(".stack", { role: "status" });

  async function resend(record) {
    await api.post(`/syncs/${id}/records/resend`, { ids: [record.id] });
    toast("good", "It will be fetched afresh. Consent and the filter still apply.");
  }

  function explained(record) {
    const other = (one) => h("li", `${one.id}: ${label(one.state)}. `, one.reason);
    return h(
      ".answer",
      h(
        ".title",
        badge(record.state),
        record.id && h("code", record.id),
        record.mailable !== null && h("span.muted", record.mailable ? "Can be mailed" : "Not mailable"),
      ),
      h("p", prose(record.explanation)),
      record.run_id &&
        h(
          "p.note",
          "Last changed ",
          when(record.updated_at),
          " by ",
          h("a", { href: links.run(workspace.id, record.run_id) }, "this run"),
          ".",
        ),
      record.repairs.length > 0 && [
        h("p.note", "Written again on purpose:"),
        h("ul.note", record.repairs.map(repairNote)),
      ],
      record.others.length > 0 && [
        h("p.note", "Others with this email:"),
        h("ul.note", record.others.map(other)),
      ],
      canEdit &&
        record.id &&
        !record.erased &&
        h(
          ".actions",
          button("Send again", () => resend(record)),
        ),
    );
  }

  async function action() {
    const text = textOf(query) ?? "";
    const by = /^\S+@\S+$/.test(text) ? "email" : "id";
    fill(answer);
    fill(answer, explained(await api.post(`/syncs/${id}/records/lookup`, { [by]: text })));
  }

  const body = field("id", "Email or source id", query);
  return card(
    "Why is this customer not there?",
    form({ body, submit: "Look up", action, look: "plain" }),
    answer,
  );
}
