export const links = {
  workspace: (workspace) => `#/w/${workspace}`,
  connections: (workspace) => `#/w/${workspace}/connections`,
  channels: (workspace) => `#/w/${workspace}/channels`,
  newSync: (workspace) => `#/w/${workspace}/syncs/new`,
  sync: (workspace, sync) => `#/w/${workspace}/syncs/${sync}`,
  edit: (workspace, sync) => `#/w/${workspace}/syncs/${sync}/edit`,
  preview: (workspace, sync) => `#/w/${workspace}/syncs/${sync}/preview`,
  run: (workspace, run) => `#/w/${workspace}/runs/${run}`,
};

export function go(link) {
  location.hash = link;
}
