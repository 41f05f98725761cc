import { ifMatch } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { checkbox, dialog, field, numberInput, numberOf } from "../lib/forms.js";
import { go, links } from "../lib/links.js";
import { button, linkButton } from "../lib/ui.js";
import { plural } from "../lib/words.js";
import { countFirst, offersHistory } from "./plan.js";

const TEST_RECORDS = 10;

/** `published` is the latest version, if there is one. */
export function syncActions(context, sync, published) {
  const { api, workspace, id } = context;
  const path = `/syncs/${id}`;
  // Such as orders. Only a manual run sends those from before the sync was published.
  const hasHistory = published?.events;

  async function start(body) {
    const run = await api.post(`${path}/runs`, body);
    go(links.run(workspace.id, run.id));
  }

  function test() {
    const [limit, fromStart] = [numberInput(TEST_RECORDS, { required: true }), checkbox(false)];
    dialog("Test run", {
      body: [
        h("p", "It reads a few records and really writes them to the destination."),
        hasHistory && h("p", "They may be from before this sync was published."),
        field("limit", "Records to read", limit),
        field("from_start", "Read from the beginning", fromStart),
      ],
      submit: "Start the test",
      action: () => start({ kind: "test", limit: numberOf(limit), from_start: fromStart.checked }),
    });
  }

  const sendHistory = () =>
    countFirst(context, id, "Send the history?", {
      body: h("p", "Brevo gets past orders marked as history, which sets off no automations. An HTTP endpoint gets them like new ones."),
      submit: (plan) => `Send ${plural(plan.history, "past record")}`,
      action: () => start({ kind: "manual", from_start: true }),
    });

  const sweep = () =>
    countFirst(context, id, "Sweep now?", {
      body: h("p", "A sweep reads the whole source, to find deletions and changes that were missed."),
      submit: () => "Start the sweep",
      action: () => start({ kind: "sweep" }),
    });

  function pause() {
    const everything = checkbox(false);
    const risk = "People who opt out meanwhile stay mailable until you publish again.";
    dialog("Pause this sync?", {
      body: [
        h(
          "p",
          `It will write nothing${published.audience ? " but opt-outs" : ""} until it is published again.`,
        ),
        published.audience && field("everything", "Stop opt-outs too", everything, risk),
      ],
      submit: "Pause the sync",
      action: () => api.post(`${path}/pause`, { everything: everything.checked }),
    });
  }

  const stopOptOuts = () =>
    dialog("Stop opt-outs too?", {
      body: h("p", "People who opt out meanwhile stay mailable until you publish again."),
      submit: "Stop opt-outs",
      look: "danger",
      action: () => api.post(`${path}/pause`, { everything: true }),
    });

  async function remove() {
    const current = await api.get(path);
    const effect = "Its runs, versions and ledger go for good. No record is removed at the destination";
    dialog(`Delete ${current.name}?`, {
      body: h("p", `${effect}${published?.audience ? ", and opt-outs no longer reach it" : ""}.`),
      submit: "Delete the sync",
      look: "danger",
      async action() {
        await api.send("DELETE", path, { headers: ifMatch(current) });
        go(links.workspace(workspace.id));
      },
    });
  }

  const edit = linkButton("Edit", links.edit(workspace.id, id));
  if (sync.state === "active") {
    return [
      button("Run now", () => start({ kind: hasHistory ? "scheduled" : "manual" }), { look: "primary" }),
      hasHistory && offersHistory(sync.rule) && button("Send history", sendHistory),
      button("Test", test),
      button("Sweep", sweep),
      button("Pause", pause),
      edit,
    ];
  }
  const publish = sync.state === "paused" ? "Publish again" : "Preview and publish";
  return [
    linkButton(publish, links.preview(workspace.id, id), "primary"),
    edit,
    published?.audience && !sync.opt_outs_stopped && button("Stop opt-outs too", stopOptOuts),
    button("Delete", remove),
  ];
}
