import { invalid } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { dialog, disclosure, field, input, numberInput, select, textOf } from "../lib/forms.js";
import { toast } from "../lib/ui.js";
import { accountOf, label, plural } from "../lib/words.js";

/** Of a connector or a connection. */
export const takesFile = ({ kind }) => kind === "csv";

const DETECT = ["", "Detect"];

export function uploadFields() {
  const file = h("input", { type: "file", required: true, accept: ".csv,.tsv,.txt,text/csv" });
  const reading = {
    delimiter: select([DETECT, [",", "Comma"], [";", "Semicolon"], ["tab", "Tab"], ["|", "Bar"]]),
    decimal: select([DETECT, ["point", "Point (1,234.50)"], ["comma", "Comma (1.234,50)"]]),
    dates: select([DETECT, ["dmy", "Day first (dmy)"], ["mdy", "Month first (mdy)"]]),
    encoding: input(null, { placeholder: "Detect" }),
    header_line: numberInput(null, { placeholder: "Detect" }),
    timezone: input(null, { placeholder: "UTC" }),
    types: input(null, { placeholder: "size:text,member:boolean" }),
  };
  const settings = Object.entries(reading);
  const fields = settings.map(([name, control]) => field(name, label(name), control));
  const how = disclosure("How to read it", h(".fields", fields));

  async function send(api, connection) {
    const [body] = file.files;
    const query = Object.fromEntries(settings.map(([name, control]) => [name, textOf(control)]));
    const upload = await api
      .send("PUT", `/connections/${connection.id}/file`, { query: { ...query, name: body.name }, body })
      .catch((problem) => {
        const [cause] = problem.errors;
        throw cause?.field in reading ? problem : invalid("file", cause?.message ?? problem.message);
      });
    toast("good", `Read ${plural(upload.rows, "row")} with ${plural(upload.columns.length, "column")}.`);
    for (const note of upload.notes) toast("info", note);
  }

  return { element: [field("file", "File", file), how], send };
}

/** The connection stays the same, so its syncs stay published and send only what differs. */
export function replaceFile(api, connection, onReplaced) {
  const upload = uploadFields();
  const effect = "Every sync of this connection reads the new file, and removes the rows that it lacks.";
  dialog(`Replace the file of ${connection.name}`, {
    body: [
      connection.details.file && h("p", `It now has ${accountOf(connection)}. ${effect}`),
      upload.element,
    ],
    submit: "Upload",
    async action() {
      await upload.send(api, connection);
      onReplaced?.(await api.get(`/connections/${connection.id}`));
    },
  });
}
