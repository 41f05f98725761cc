import { ifMatch } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { checkbox, dialog, field, numberInput, numberOf } from "../lib/forms.js";
import { go, links } from "../lib/links.js";
import { button, linkButton } from "../lib/ui.js";

const TEST_RECORDS = 10;

export function syncActions({ api, workspace, id }, sync) {
  const path = `/syncs/${id}`;

  async function start(body) {
    const run = await api.post(`${path}/runs`, body);
    go(links.run(workspace.id, run.id));
  }

  function test() {
    const [limit, fromStart] = [numberInput(TEST_RECORDS, { required: true }), checkbox(false)];
    dialog("Test run", {
      body: [
        h("p", "It reads a few records and really writes them to the destination."),
        field("limit", "Records to read", limit),
        field("from_start", "Read from the beginning", fromStart),
      ],
      submit: "Start the test",
      action: () => start({ kind: "test", limit: numberOf(limit), from_start: fromStart.checked }),
    });
  }

  const sweep = () =>
    dialog("Sweep now?", {
      body: h("p", "A sweep reads the whole source, to find deletions and changes that were missed."),
      submit: "Start the sweep",
      action: () => start({ kind: "sweep" }),
    });

  const pause = () =>
    dialog("Pause this sync?", {
      body: h("p", "It will write nothing, opt-outs included, until it is published again."),
      submit: "Pause the sync",
      action: () => api.post(`${path}/pause`),
    });

  async function remove() {
    const current = await api.get(path);
    dialog(`Delete ${current.name}?`, {
      body: h("p", "Its runs, versions and ledger go for good. The destination keeps what was written."),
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
    const run = button("Run now", () => start({ kind: "manual" }), { look: "primary" });
    return [run, button("Test", test), button("Sweep", sweep), button("Pause", pause), edit];
  }
  const publish = sync.state === "paused" ? "Publish again" : "Preview and publish";
  return [linkButton(publish, links.preview(workspace.id, id), "primary"), edit, button("Delete", remove)];
}
