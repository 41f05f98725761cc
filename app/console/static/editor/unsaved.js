// Nobody's edit is lost: not by leaving the editor, and not by saving after somebody else.

import { ifMatch } from "../lib/api.js";
import { merged } from "../lib/changes.js";
import { h } from "../lib/dom.js";
import { dialog } from "../lib/forms.js";
import { currentPath, go } from "../lib/links.js";
import { button, notice, toast } from "../lib/ui.js";
import { scheduleInWords } from "../lib/words.js";
import { changesView } from "../parts/rule.js";

// Editors with unsaved changes, by path. They outlast a key that expires, and go when their owner signs out.
const kept = new Map();
let reminder;
addEventListener("beforeunload", (event) => kept.size && event.preventDefault());
addEventListener("signedout", () => kept.clear());

export const forgetChanges = (path) => kept.delete(path);

/** The editor that was left at this address with unsaved changes, or else a new one from `build`. */
export async function keptEditor(signal, build) {
  const path = currentPath();
  const earlier = kept.get(path);
  if (earlier) reminder?.remove();
  const editor = earlier ?? (await build(path));
  const keep = () => kept.set(path, editor);
  editor.addEventListener("input", keep, { signal });
  signal.addEventListener("abort", () => {
    if (kept.has(path))
      reminder = toast("info", "Your changes are not saved. They are kept until you close this tab.");
  });

  function startOver() {
    forgetChanges(path);
    dispatchEvent(new Event("hashchange"));
  }

  const again = h(".actions", button("Start over", startOver));
  return [earlier && h(".narrow", notice("info", null, "These are your unsaved changes.", again)), editor];
}

export function leave(path, link) {
  if (!kept.has(path)) return go(link);
  dialog("Discard your changes?", {
    submit: "Discard",
    dismiss: "Keep editing",
    look: "danger",
    async action() {
      forgetChanges(path);
      go(link);
    },
  });
}

const partsOf = ({ name, rule, schedule, policy }) => ({ name, rule, schedule, policy });
const asRule = ({ name, rule, schedule, policy }) => ({
  name,
  ...rule,
  schedule: scheduleInWords(schedule),
  policy,
});

/** Saves `body` over `base`. If the sync has changed since, it shows how and offers to save both edits. */
export async function saveOver(api, base, body, onSaved) {
  const path = `/syncs/${base.id}`;
  try {
    onSaved(await api.send("PATCH", path, { body, headers: ifMatch(base) }));
  } catch (problem) {
    if (problem.status !== 412) throw problem;
    const theirs = await api.get(path);
    const both = merged(partsOf(base), body, partsOf(theirs));
    dialog("Somebody else has changed this sync", {
      body: [
        changesView(api, asRule(base), asRule(theirs)),
        h("p", "Your changes can be added to these. Where you both changed one setting, yours is used."),
      ],
      submit: "Save both",
      dismiss: "Keep editing",
      action: () => saveOver(api, theirs, both, onSaved),
    });
  }
}
