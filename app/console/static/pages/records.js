import { h } from "../lib/dom.js";
import { field, select } from "../lib/forms.js";
import { trailTo } from "../lib/links.js";
import { filtering, liveList } from "../lib/lists.js";
import { button, empty, heading } from "../lib/ui.js";
import { downloadRecords, LISTS, loadRecords, RECORD_COLUMNS, recordRow } from "../parts/records.js";

export async function recordsPage(context) {
  const { api, workspace, id, signal } = context;
  const sync = await api.get(`/syncs/${id}`);
  const show = filtering("show", select(Object.entries(LISTS).map(([list, [name]]) => [list, name])));
  show.value ||= "rejected";
  const list = await liveList(signal, {
    load: (count) => loadRecords(context, sync, show.value, count),
    above: ({ items }) => items.length > 0 && h("p.muted", LISTS[show.value][2]),
    columns: RECORD_COLUMNS,
    row: recordRow,
    none: () => empty("This list is empty"),
  });
  const actions = button("Download", () => downloadRecords(context, sync, show.value));
  return [
    heading({ title: "Records", trail: trailTo(workspace, sync), actions }),
    h(".filters", field("", "Show", show)),
    list,
  ];
}
