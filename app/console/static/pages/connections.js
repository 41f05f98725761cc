import { client } from "../lib/api.js";
import { h, redraw } from "../lib/dom.js";
import { dialog } from "../lib/forms.js";
import { links } from "../lib/links.js";
import { LATER, live } from "../lib/live.js";
import { button, empty, heading, rowActions, table, toast } from "../lib/ui.js";
import { when } from "../lib/words.js";
import { connectionDialog } from "../parts/connection-dialog.js";

export async function connectionsPage({ api, workspace, canEdit, signal }) {
  const { items: connectors } = await client().get("/connectors");
  const list = h(".card");

  function actionsFor({ id, name }) {
    const path = `/connections/${id}`;
    const check = () =>
      api.post(`${path}/check`).then(
        () => toast("good", `${name} works.`),
        (problem) => toast("bad", `${name} failed its check. ${problem.errors[0]?.message ?? problem.message}`),
      );
    const edit = async () => connectionDialog(api, connectors, { existing: await api.get(path) });
    const remove = () =>
      dialog(`Delete ${name}?`, {
        body: h("p", "Its secret, and any file or records kept for it, go for good."),
        submit: "Delete the connection",
        look: "danger",
        action: () => api.send("DELETE", path),
      });
    return rowActions({ id, name }, { Check: check, Edit: edit, Delete: remove });
  }

  function row(connection) {
    const connector = connectors.find((one) => one.kind === connection.kind);
    const kind = connector?.title ?? connection.kind;
    const address = new URL(`../v1/hooks/${connection.id}`, location.href).href;
    const hook = connector?.webhooks && h("p.note", "Webhooks: ", h("code", address));
    return [
      h("div", h("span.name", connection.name), kind !== connection.name && h("p.note", kind)),
      h("div", connection.label, hook),
      when(connection.updated_at),
      ...(canEdit ? [actionsFor(connection)] : []),
    ];
  }

  function draw({ items }) {
    const columns = ["Connection", "Account", "Changed", ...(canEdit ? ["#Actions"] : [])];
    const none = empty(
      "No connections yet",
      "A connection is an account, database or file that syncs can use.",
    );
    redraw(list, items.length ? table(columns, items.map(row)) : none);
    return LATER;
  }

  const status = await live(signal, () => api.list("/connections"), draw);
  const actions =
    canEdit && button("New connection", () => connectionDialog(api, connectors), { look: "primary" });
  const trail = [[workspace.name, links.workspace(workspace.id)]];
  return [heading({ title: "Connections", trail, actions }), status, list];
}
