// Finds the page for the address, and draws the frame around it.

import { client, Problem } from "./lib/api.js";
import { fill, h } from "./lib/dom.js";
import { currentPath, links } from "./lib/links.js";
import { signOut, storedKey, takeKeyFromAddress } from "./lib/session.js";
import { button, heading, linkButton, notice } from "./lib/ui.js";
import { label } from "./lib/words.js";
import { auditPage } from "./pages/audit.js";
import { channelsPage } from "./pages/channels.js";
import { claimPage } from "./pages/claim.js";
import { connectionsPage } from "./pages/connections.js";
import { editorPage } from "./pages/editor.js";
import { keysPage } from "./pages/keys.js";
import { overviewPage } from "./pages/overview.js";
import { peoplePage } from "./pages/people.js";
import { previewPage } from "./pages/preview.js";
import { recordsPage } from "./pages/records.js";
import { runPage } from "./pages/run.js";
import { signInPage } from "./pages/sign-in.js";
import { syncPage } from "./pages/sync.js";
import { usagePage } from "./pages/usage.js";
import { workspacesPage } from "./pages/workspaces.js";

const ROLES = ["viewer", "editor", "owner", "operator"];

// The path, the page, the least role that may open it, and its name in the menu.
// A page takes `{me, workspace, api, id, canEdit, isOwner, signal}` and returns its content.
const ROUTES = [
  ["/", overviewPage, "operator", "All syncs"],
  ["/workspaces", workspacesPage, "operator", "Workspaces"],
  ["/usage", usagePage, "operator", "All usage"],
  ["/claim", claimPage, "editor"],
  ["/w/:workspace", overviewPage, "viewer", "Overview"],
  ["/w/:workspace/connections", connectionsPage, "viewer", "Connections"],
  ["/w/:workspace/channels", channelsPage, "viewer", "Channels"],
  ["/w/:workspace/people", peoplePage, "viewer", "People"],
  ["/w/:workspace/usage", usagePage, "viewer", "Usage"],
  ["/w/:workspace/keys", keysPage, "owner", "API keys"],
  ["/w/:workspace/audit", auditPage, "owner", "Audit log"],
  ["/w/:workspace/syncs/new", editorPage, "editor"],
  ["/w/:workspace/syncs/:id", syncPage, "viewer"],
  ["/w/:workspace/syncs/:id/edit", editorPage, "editor"],
  ["/w/:workspace/syncs/:id/preview", previewPage, "editor"],
  ["/w/:workspace/syncs/:id/records", recordsPage, "viewer"],
  ["/w/:workspace/runs/:id", runPage, "viewer"],
].map(([path, page, role, name]) => {
  const pattern = new RegExp(`^${path.replace(/:(\w+)/g, "(?<$1>[0-9a-f-]{36})")}$`);
  return { path, pattern, page, role, name };
});

const main = document.getElementById("page");
let visit = new AbortController();

const hasRole = (me, role) => ROLES.indexOf(me.role) >= ROLES.indexOf(role);

function drawFrame(me, workspaceId) {
  function place({ path, name }) {
    const to = path.replace(":workspace", workspaceId);
    return h("a", { href: `#${to}`, "aria-current": to === currentPath() && "page" }, name);
  }
  const isOffered = ({ path, role, name }) =>
    me && name && hasRole(me, role) && (workspaceId || !path.includes(":"));
  fill(document.getElementById("places"), ROUTES.filter(isOffered).map(place));
  fill(
    document.getElementById("account"),
    me && [h("span.muted", label(me.role)), button("Sign out", () => signOut(), { look: "bare" })],
  );
}

function refuse(me, route, workspace, canEdit) {
  if (route.role === "editor" && !canEdit) {
    return workspace?.suspended_at
      ? "This workspace is suspended, so its syncs cannot be changed. The operator can reinstate it."
      : "This key can look at syncs and cannot change them.";
  }
  return !hasRole(me, route.role) && `This page needs the role ${route.role}, and this key's is ${me.role}.`;
}

async function open(signal, signedInJustNow) {
  const root = client();
  const me = await root.get("/me");
  signal.throwIfAborted();
  const home = me.workspace_id && links.workspace(me.workspace_id);
  // The page that an earlier key had open may not be this one's.
  const isLeftOver = signedInJustNow && !location.hash.startsWith(home) && currentPath() !== "/claim";
  if (home && (currentPath() === "/" || isLeftOver)) {
    history.replaceState(null, "", home);
  }
  drawFrame(me, me.workspace_id ?? currentPath().match(/^\/w\/([0-9a-f-]{36})/)?.[1]);
  const route = ROUTES.find(({ pattern }) => pattern.test(currentPath()));
  if (!route) throw new Problem({ status: 404, detail: "There is no such page." });

  const { workspace: workspaceId, id } = currentPath().match(route.pattern).groups ?? {};
  const api = workspaceId ? client(`/workspaces/${workspaceId}`) : root;
  const workspace = workspaceId && (await api.get(""));
  signal.throwIfAborted();
  const canEdit = me.role === "operator" || (hasRole(me, "editor") && !workspace?.suspended_at);
  const detail = refuse(me, route, workspace, canEdit);
  if (detail) throw new Problem({ status: 403, detail });
  return route.page({ me, workspace, api, id, canEdit, isOwner: hasRole(me, "owner"), signal });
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
    for (const dialog of document.querySelectorAll("dialog")) dialog.remove();
    fill(document.getElementById("toasts"));
    fill(main, signInPage(event?.detail)).querySelector("input").focus();
    return;
  }
  fill(main, h("p.loading", "Loading…"));
  const content = await open(signal, event?.type === "sessionchange").catch(
    (error) => !signal.aborted && failure(error),
  );
  if (signal.aborted) return;
  fill(main, content).focus({ preventScroll: true });
  scrollTo(0, 0);
}

addEventListener("hashchange", show);
addEventListener("sessionchange", show);
show();
