// Count first, then act. A plan is a run that reads everything and writes nothing.

import { h, redraw } from "../lib/dom.js";
import { dialog, disclosure } from "../lib/forms.js";
import { LATER, live, SOON } from "../lib/live.js";
import { facts, findings, notice } from "../lib/ui.js";
import { number } from "../lib/words.js";
import { progress } from "./progress.js";

const CHANGES = {
  add: "added",
  change: "changed",
  remove: "removed",
  block: "blocked",
  unblock: "unblocked",
  rename: "given a new address",
  history: "sent as history",
};

/** Of a source of events. An abandoned checkout is only worth sending while it is new. */
export const offersHistory = (rule) => rule.source.stream !== "checkouts";

/** Shows the ids at once, and asks for their addresses when it is opened. */
function examplesList({ api, canEdit }, syncId, title, ids) {
  const list = h(
    "ul.chips",
    ids.map((id) => h("li", h("code", id))),
  );
  async function addEmail(id, index) {
    const options = { query: { emails: true }, body: { id } };
    const { email } = await api.send("POST", `/syncs/${syncId}/records/lookup`, options);
    if (email && email !== id) list.children[index].append(` ${email}`);
  }
  const element = disclosure(title, list);
  if (canEdit)
    element.addEventListener("toggle", () => Promise.allSettled(ids.map(addEmail)), { once: true });
  return element;
}

/** Of a plan or a hold. `counts` and `examples` are by kind of change. */
export function whoWouldChange(context, syncId, counts, examples) {
  function some([kind, done]) {
    const ids = examples[kind] ?? [];
    const share = ids.length < counts[kind] ? `${number(ids.length)} of ${number(counts[kind])}` : "all";
    return ids.length > 0 && examplesList(context, syncId, `Who would be ${done} (${share})`, ids);
  }
  return Object.entries(CHANGES).map(some);
}

export function planView(context, { plan, sync_id: syncId }) {
  const counts = Object.entries(CHANGES).filter(([kind]) => plan[kind]);
  if (!counts.length) return h("p", "Nothing would change.");
  return [
    facts(counts.map(([kind, done]) => [`Would be ${done}`, number(plan[kind])])),
    whoWouldChange(context, syncId, plan, plan.examples),
  ];
}

function stateOf(context, run) {
  if (run.plan) return [planView(context, run), findings(run.warnings)];
  if (run.finished_at) return notice("bad", "The records could not be counted", run.error?.message);
  return [h("p.muted", run.wait_reason ?? "Counting. Nothing is written meanwhile."), progress(run)];
}

/** A dialog whose `action` is offered only once a plan has shown what it would do. `submit` gets the plan. */
export async function countFirst(context, syncId, title, { body, submit, action }) {
  const { api } = context;
  let run = await api.post(`/syncs/${syncId}/runs`, { kind: "plan" });
  const [counts, closed] = [h(".stack"), new AbortController()];
  const element = dialog(title, { body: [body, counts], submit: "Counting…", action });
  const send = element.querySelector("button.primary");
  send.disabled = true;

  element.addEventListener("close", () => {
    closed.abort();
    // It may have ended since it was last loaded.
    if (!run.finished_at) api.post(`/runs/${run.id}/cancel`).catch(() => {});
  });

  function draw(latest) {
    run = latest;
    redraw(counts, stateOf(context, run));
    send.hidden = Boolean(run.finished_at && !run.plan);
    send.disabled = !run.plan;
    if (run.plan) send.textContent = submit(run.plan);
    return run.finished_at ? LATER : SOON;
  }

  const load = async () => (run.finished_at ? run : api.get(`/runs/${run.id}`));
  counts.before(await live(closed.signal, load, draw));
}
