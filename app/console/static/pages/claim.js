// Where an installation that the vendor started ends: the account still needs a workspace.

import { client } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { field, form, input, select } from "../lib/forms.js";
import { filterOf, links } from "../lib/links.js";
import { empty, heading, linkButton, toast } from "../lib/ui.js";

export async function claimPage({ api, me }) {
  const [shop, claim] = [filterOf("shop"), filterOf("claim")];
  const workspaces = me.workspace_id
    ? [await api.get(`/workspaces/${me.workspace_id}`)]
    : (await api.list("/workspaces")).items;
  const workspace = select(workspaces.map(({ id, name }) => [id, name]));
  const name = input(shop, { required: true });

  async function action() {
    const body = { claim, name: name.value };
    const { label } = await client(`/workspaces/${workspace.value}`).post("/installs/claim", body);
    location.replace(links.connections(workspace.value));
    toast("good", `${label} is connected.`);
  }

  const body = [field("", "Workspace", workspace), field("name", "Name of the connection", name)];
  const about = "Go on only if you have just installed the app in this shop yourself.";
  return h(
    ".card.narrow",
    heading({ title: `Connect the shop ${shop}?`, about }),
    workspaces.length
      ? form({ body, submit: "Connect", action })
      : empty(
          "No workspaces yet",
          "Make one, then come back here.",
          linkButton("Go to workspaces", "#/workspaces"),
        ),
  );
}
