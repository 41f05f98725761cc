import { ifMatch } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { dialog, disclosure } from "../lib/forms.js";
import { go, links } from "../lib/links.js";
import { badge, button, card } from "../lib/ui.js";
import { when } from "../lib/words.js";
import { changesView, ruleView } from "./rule.js";

async function showVersion({ api, workspace, id, canEdit }, { number, rule }) {
  const sync = await api.get(`/syncs/${id}`);
  const earlier = number > 1 && (await api.get(`/syncs/${id}/versions/${number - 1}`));
  const body = earlier
    ? [
        h("p.muted", `What changed since version ${number - 1}.`),
        changesView(api, earlier.rule, rule),
        disclosure("The whole rule", ruleView(api, rule)),
      ]
    : ruleView(api, rule);

  async function restore() {
    await api.send("POST", `/syncs/${id}/versions/${number}/restore`, { headers: ifMatch(sync) });
    go(links.preview(workspace.id, id));
  }

  const restorable = canEdit && (number !== sync.version || sync.state === "draft");
  const warning = h("p.note", "Restoring makes this rule the draft. The sync stops until you publish it.");
  dialog(
    `Version ${number}`,
    restorable
      ? {
          body: [body, warning],
          submit: "Restore and preview",
          action: restore,
          dismiss: "Close",
          look: "plain",
        }
      : { body, submit: "Close", action: async () => {}, dismiss: null, look: "plain" },
  );
}

export function versionsCard(context, sync, page, more) {
  const item = (version) =>
    h(
      "li",
      button(`Version ${version.number}`, () => showVersion(context, version), { look: "link" }),
      version.number === sync.version && sync.state === "active" && badge("healthy", "Live"),
      when(version.created_at),
    );
  return card(
    "Versions",
    page.items.length ? h("ul.rows", page.items.map(item)) : h("p.muted", "None published."),
    more,
  );
}
