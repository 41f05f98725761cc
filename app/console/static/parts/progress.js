import { h } from "../lib/dom.js";
import { number } from "../lib/words.js";

/** Of an unfinished run. The total is the source's estimate, so it can be too low. */
export function progress({ progress: { read, total }, status }) {
  const known = total !== null && total >= read && total > 0;
  const text = known ? `${number(read)} of about ${number(total)} read` : `${number(read)} read so far`;
  const bar = (known || status === "running") && h("progress", { max: known && total, value: known && read });
  return h("label.progress", text, bar);
}
