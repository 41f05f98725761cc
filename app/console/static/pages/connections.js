import { connectionDialog, warnOfStoppedSyncs } from "../editor/connection-dialog.js";
import { replaceFile, takesFile } from "../editor/upload.js";
import { client } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { dialog } from "../lib/forms.js";
import { trailTo } from "../lib/links.js";
import { liveList } from "../lib/lists.js";
import { button, empty, heading, rowActions, toast } from "../lib/ui.js";
import { accountOf, when } from "../lib/words.js";

async function check(api, { id, name }) {
  try {
    const checked = await api.post(`/connections/${id}/check`);
    const { label, details } = checked;
    warnOfStoppedSyncs(checked);
    const found = new Set([details.checked ?? `${label} accepts these credentials.`, details.warning]);
    toast(details.warning ? "warn" : "good", `${name}: ${[...found].filter(Boolean).join(" ")}`);
  } catch (problem) {
    toast("bad", `${name} failed its check. ${problem.errors[0]?.message ?? problem.message}`);
  }
}

function remove(api, connection) {
  const lost = connection.details.file
    ? `Its file goes for good: ${accountOf(connection)}.`
    : "Its secret, and any records that were pushed to it, go for good.";
  dialog(`Delete ${connection.name}?`, {
    body: h("p", lost),
    submit: "Delete the connection",
    look: "danger",
    action: () => api.send("DELETE", `/connections/${connection.id}`),
  });
}

/** A vendor's approval comes back with its outcome in the query. */
function reportApproval() {
  const outcome = new URLSearchParams(location.search);
  history.replaceState(null, "", location.pathname + location.hash);
  if (outcome.has("connection_id")) toast("good", "The account is connected.");
  // Anybody can write a link, so its `detail` is not shown.
  const code = outcome.get("error")?.match(/^[a-z_]{1,40}$/)?.[0];
  if (code) toast("bad", `The approval failed (\`${code}\`). Start it again.`);
}

export async function connectionsPage({ api, workspace, canEdit, signal }) {
  reportApproval();
  const returnTo = location.href;
  const { items: connectors } = await client().get("/connectors");

  function actionsFor(connection) {
    const edit = async () =>
      connectionDialog(api, connectors, {
        returnTo,
        existing: await api.get(`/connections/${connection.id}`),
      });
    return rowActions(connection, {
      ...(takesFile(connection) && { "Replace file": () => replaceFile(api, connection) }),
      Check: () => check(api, connection),
      Edit: edit,
      Delete: () => remove(api, connection),
    });
  }

  function row(connection) {
    const connector = connectors.find((one) => one.kind === connection.kind);
    const kind = connector?.title ?? connection.kind;
    const address = new URL(`../v1/hooks/${connection.id}`, location.href).href;
    const hook = connector?.webhooks && h("p.note", "Webhooks: ", h("code", address));
    return [
      h("div", h("span.name", connection.name), kind !== connection.name && h("p.note", kind)),
      h("div", accountOf(connection), h("p.caution", connection.details.warning), hook),
      when(connection.updated_at),
      ...(canEdit ? [actionsFor(connection)] : []),
    ];
  }

  const list = await liveList(signal, {
    load: (count) => api.list("/connections", {}, count),
    columns: ["Connection", "Account", "Changed", canEdit && "#Actions"],
    row,
    none: () =>
      empty("No connections yet", "A connection is an account, database or file that syncs can use."),
  });
  const actions =
    canEdit &&
    button("New connection", () => connectionDialog(api, connectors, { returnTo }), { look: "primary" });
  return [heading({ title: "Connections", trail: trailTo(workspace), actions }), list];
}
