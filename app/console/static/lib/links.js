// The console's addresses. What a page filters by is kept in its address, so Back and a reload keep it too.

const within = (path) => (workspace) => `#/w/${workspace}${path}`;
const ofSync = (path) => (workspace, sync) => `#/w/${workspace}/syncs/${sync}${path}`;

export const links = {
  workspace: within(""),
  connections: within("/connections"),
  channels: within("/channels"),
  people: within("/people"),
  usage: within("/usage"),
  keys: within("/keys"),
  audit: within("/audit"),
  newSync: within("/syncs/new"),
  sync: ofSync(""),
  edit: ofSync("/edit"),
  preview: ofSync("/preview"),
  records: (workspace, sync, show) => ofSync(`/records?show=${show}`)(workspace, sync),
  run: (workspace, run) => `#/w/${workspace}/runs/${run}`,
};

/** The `trail` of a heading. */
export const trailTo = (workspace, sync) => [
  ...(workspace ? [[workspace.name, links.workspace(workspace.id)]] : []),
  ...(sync ? [[sync.name, links.sync(workspace.id, sync.id)]] : []),
];

export function go(link) {
  location.hash = link;
}

export const currentPath = () => location.hash.slice(1).split("?")[0] || "/";

const currentQuery = () => new URLSearchParams(location.hash.split("?")[1]);

export const filterOf = (name) => currentQuery().get(name);

export function setFilter(name, value) {
  const query = currentQuery();
  if (value) query.set(name, value);
  else query.delete(name);
  history.replaceState(null, "", `#${currentPath()}${query.size ? `?${query}` : ""}`);
}
