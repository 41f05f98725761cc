// A list that keeps itself fresh, and the controls that filter it.

import { h, redraw } from "./dom.js";
import { filterOf, setFilter } from "./links.js";
import { LATER, live, refresh } from "./live.js";
import { showMore, table } from "./ui.js";

const STEP = 50;
const TYPING_MILLISECONDS = 250;

/** `load` takes how many items are wanted. `none` stands in for an empty table, and `above` gets the page. */
export async function liveList(signal, { load, columns, row, none, above }) {
  const [top, list] = [h(".stack"), h(".card")];
  let count = STEP;

  function draw(page) {
    redraw(top, above?.(page));
    redraw(
      list,
      page.items.length ? table(columns.filter(Boolean), page.items.map(row)) : none(),
      showMore(page, () => (count += STEP)),
    );
    return LATER;
  }

  return [await live(signal, () => load(count), draw), top, list];
}

/** Makes an input or a select the control of the filter `name`, which `filterOf` reads. */
export function filtering(name, control) {
  let timer;
  control.value = filterOf(name) ?? control.value;
  control.addEventListener("input", () => {
    setFilter(name, control.value.trim());
    clearTimeout(timer);
    timer = setTimeout(refresh, control.matches("select") ? 0 : TYPING_MILLISECONDS);
  });
  return control;
}
