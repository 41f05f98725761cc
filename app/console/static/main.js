// Finds the page for the address, and draws the frame around it.

import { client, Problem } from "./lib/api.js";
import { fill, h } from "./lib/dom.js";
import { links } from "./lib/links.js";
import { signOut, storedKey, takeKeyFromAddress } from "./lib/session.js";
import { button, heading, linkButton, notice } from "./lib/ui.js";
import { label } from "./lib/words.js";
import { channelsPage } from "./pages/channels.js";
import { connectionsPage } from "./pages/connections.js";
import { editorPage } from "./pages/editor.js";
import { overviewPage } from "./pages/overview.js";
import { previewPage } from "./pages/preview.js";
import { runPage } from "./pages/run.js";
import { signInPage } from "./pages/sign-in.js";
import { syncPage } from "./pages/sync.js";
import { workspacesPage } from "./pages/workspaces.js";

// A page takes `{me, workspace, api, id, canEdit, signal}` and returns its content.
const ROUTES = [
  ["/", overviewPage],
  ["/workspaces", workspacesPage],
  ["/w/:workspace", overviewPage],
  ["/w/:workspace/connections", connectionsPage],
  ["/w/:workspace/channels", channelsPage],
  ["/w/:workspace/syncs/new", editorPage],
  ["/w/:workspace/syncs/:id", syncPage],
  ["/w/:workspace/syncs/:id/edit", editorPage],
  ["/w/:workspace/syncs/:id/preview", previewPage],
  ["/w/:workspace/runs/:id", runPage],
].map(([path, page]) => [new RegExp(`^${path.replace(/:(\w+)/g, "(?<$1>[0-9a-f-]{36})")}$`), page]);

const NEEDS_EDITOR = [editorPage, previewPage];
const main = document.getElementById("page");
let visit = new AbortController();

function drawFrame({ me, workspace } = {}) {
  const places = [];
  if (me?.role === "operator") places.push(["All syncs", "#/"], ["Workspaces", "#/workspaces"]);
  if (workspace) {
    places.push(
      ["Overview", links.workspace(workspace.id)],
      ["Connections", links.connections(workspace.id)],
      ["Channels", links.channels(workspace.id)],
    );
  }
  const here = location.hash || "#/";
  const place = ([text, href]) => h("a", { href, "aria-current": href === here && "page" }, text);
  fill(document.getElementById("places"), places.map(place));
  fill(
    document.getElementById("account"),
    me && [h("span.muted", label(me.role)), button("Sign out", () => signOut(), { look: "bare" })],
  );
}

async function open(signal) {
  const root = client();
  const me = await root.get("/me");
  signal.throwIfAborted();
  if (me.workspace_id && ["", "#/"].includes(location.hash)) {
    history.replaceState(null, "", links.workspace(me.workspace_id));
  }
  const path = location.hash.slice(1) || "/";
  const [pattern, page] = ROUTES.find(([pattern]) => pattern.test(path)) ?? [];
  if (!page) throw new Problem({ status: 404, detail: "There is no such page." });

  const { workspace: workspaceId, id } = path.match(pattern).groups ?? {};
  const api = workspaceId ? client(`/workspaces/${workspaceId}`) : root;
  const workspace = workspaceId && (await api.get(""));
  signal.throwIfAborted();
  const canEdit = me.role === "operator" || (me.role !== "viewer" && !workspace?.suspended_at);
  drawFrame({ me, workspace });
  if (NEEDS_EDITOR.includes(page) && !canEdit) {
    const detail = workspace.suspended_at
      ? "This workspace is suspended, so its syncs cannot be changed. The operator can reinstate it."
      : "This key can look at syncs and cannot change them.";
    throw new Problem({ status: 403, detail });
  }
  return page({ me, workspace, api, id, canEdit, signal });
}

function failure(error) {
  if (!(error instanceof Problem)) reportError(error);
  const mayPass = ![403, 404].includes(error.status);
  return [
    heading({ title: error.status === 404 ? "Not found" : "This page cannot be shown" }),
    notice("bad", null, error.message),
    h(".actions", linkButton("Go to the overview", "#/"), mayPass && button("Try again", show)),
  ];
}

async function show(event) {
  visit.abort();
  visit = new AbortController();
  const { signal } = visit;
  takeKeyFromAddress();
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  if (storedKey() === null) {
    drawFrame();
    fill(document.getElementById("toasts"));
    fill(main, signInPage(event?.detail)).querySelector("input").focus();
    return;
  }
  fill(main, h("p.loading", "Loading…"));
  const content = await open(signal).catch((error) => !signal.aborted && failure(error));
  if (signal.aborted) return;
  fill(main, content).focus({ preventScroll: true });
  scrollTo(0, 0);
}

addEventListener("hashchange", show);
addEventListener("sessionchange", show);
show();
