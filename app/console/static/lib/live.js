import { fill, h } from "./dom.js";
import { notice } from "./ui.js";

export const SOON = 1000;
export const LATER = 10_000;

/** Has every live page load again now. */
export const refresh = () => dispatchEvent(new Event("acted"));

/**
 * Loads and draws now, and again until `signal` aborts: after the delay that `draw` returns, after any
 * action, and when the tab is shown again. A failure of the first load is thrown. A later one leaves the
 * page as it was, and says so in `status`.
 */
export async function live(signal, load, draw) {
  const status = h(".stack", { role: "status" });
  let timer;
  let latest = 0;

  function schedule(delay) {
    if (!signal.aborted) timer = setTimeout(reload, delay);
  }

  async function reload() {
    clearTimeout(timer);
    if (document.hidden) return;
    const turn = ++latest;
    const outcome = await load().then(
      (data) => ({ data }),
      (error) => ({ error }),
    );
    if (turn !== latest || signal.aborted) return;
    fill(status, outcome.error && notice("warn", "This page may be out of date", outcome.error.message));
    schedule(outcome.error ? LATER : draw(outcome.data));
  }

  schedule(draw(await load()));
  addEventListener("acted", reload, { signal });
  document.addEventListener("visibilitychange", reload, { signal });
  signal.addEventListener("abort", () => clearTimeout(timer));
  return status;
}
