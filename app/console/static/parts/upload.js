import { invalid } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { disclosure, field, input, numberInput, select, textOf } from "../lib/forms.js";
import { toast } from "../lib/ui.js";
import { label, plural } from "../lib/words.js";

const DETECT = ["", "Detect"];

export const takesFile = (connector) => connector.kind === "csv";

export function uploadFields(required) {
  const file = h("input", { type: "file", required, accept: ".csv,.tsv,.txt,text/csv" });
  const reading = {
    delimiter: select([DETECT, [",", "Comma"], [";", "Semicolon"], ["tab", "Tab"], ["|", "Bar"]]),
    decimal: select([DETECT, ["point", "1,234.50"], ["comma", "1.234,50"]]),
    dates: select([DETECT, ["dmy", "Day first"], ["mdy", "Month first"]]),
    encoding: input(null, { placeholder: "Detect" }),
    header_line: numberInput(null, { placeholder: "Detect" }),
    timezone: input(null, { placeholder: "UTC" }),
    types: input(null, { placeholder: "size:text,member:boolean" }),
  };
  const settings = Object.entries(reading);

  async function send(api, connection) {
    if (!file.files.length) return;
    const query = Object.fromEntries(settings.map(([name, control]) => [name, textOf(control)]));
    const upload = await api
      .send("PUT", `/connections/${connection.id}/file`, { query, body: file.files[0] })
      .catch((problem) => {
        const [cause] = problem.errors;
        throw cause?.field in reading ? problem : invalid("file", cause?.message ?? problem.message);
      });
    toast("good", `Read ${plural(upload.rows, "row")} with ${plural(upload.columns.length, "column")}.`);
    for (const note of upload.notes) toast("info", note);
  }

  const element = [
    field("file", "File", file, required ? null : "A new file replaces the one before."),
    disclosure(
      "How to read it",
      h(
        ".fields",
        settings.map(([name, control]) => field(name, label(name), control)),
      ),
    ),
  ];
  return { element, send };
}
