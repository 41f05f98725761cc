import { fill, h } from "../lib/dom.js";
import { dialog, field, input, secondary, select, textOf } from "../lib/forms.js";
import { schemaFields } from "../lib/schema.js";
import { toast } from "../lib/ui.js";
import { takesFile, uploadFields } from "./upload.js";

export function warnOfStoppedSyncs({ name, affected_syncs: syncs = [] }) {
  if (!syncs.length) return;
  const names = syncs.map((sync) => sync.name).join(", ");
  toast("warn", `${name} now leads to another account. These write nothing until published again: ${names}.`);
}

/** Makes a connection of one of `connectors`, or changes `existing`. With `returnTo` it may leave the page. */
export function connectionDialog(api, connectors, { existing, onSaved, returnTo } = {}) {
  const kinds = connectors.map(({ kind, title }) => [kind, title]);
  const kind = select(kinds, existing?.kind, { disabled: Boolean(existing), onchange: drawSettings });
  const name = input(existing?.name);
  const settings = h(".stack");
  let config, secret, upload;

  function approval({ title }) {
    async function install() {
      const body = { kind: kind.value, name: textOf(name) ?? title, config: config.read() };
      location.assign((await api.post("/installs", { ...body, return_url: returnTo })).url);
    }
    const hint = `If the operator has an app at ${title}, approve that and leave the fields below empty.`;
    return h(".stack", h(".actions", secondary(`Approve at ${title}`, install)), h("p.note", hint));
  }

  function drawSettings() {
    const connector = connectors.find((one) => one.kind === kind.value);
    name.placeholder = connector.title;
    config = schemaFields(connector.config, "config", { values: existing?.config });
    secret = schemaFields(connector.secret, "secret", { secret: true, optional: Boolean(existing) });
    upload = takesFile(connector) && !existing ? uploadFields() : null;
    const keeps = existing && secret.element.hasChildNodes();
    fill(
      settings,
      config.element,
      returnTo && connector.install && approval(connector),
      keeps &&
        h("p.note", "Leave the fields below empty to keep the secret. Filling any replaces all of it."),
      secret.element,
      upload?.element,
    );
  }

  /** A connection whose file is refused is not kept. */
  async function create(body) {
    const created = await api.post("/connections", { kind: kind.value, ...body });
    if (!upload) return created;
    const path = `/connections/${created.id}`;
    await upload.send(api, created).catch(async (problem) => {
      await api.send("DELETE", path);
      throw problem;
    });
    return api.get(path);
  }

  async function action() {
    const body = { name: textOf(name) ?? name.placeholder, config: config.read(), secret: secret.read() };
    if (existing && !Object.keys(body.secret).length) delete body.secret;
    const saved = await (existing
      ? api.send("PATCH", `/connections/${existing.id}`, { body })
      : create(body));
    if (saved.details.warning) toast("warn", `${saved.name}: ${saved.details.warning}`);
    warnOfStoppedSyncs(saved);
    onSaved?.(saved);
  }

  drawSettings();
  dialog(existing ? `Edit ${existing.name}` : "New connection", {
    body: [h(".fields", field("kind", "Kind", kind), field("name", "Name", name)), settings],
    submit: "Check and save",
    action,
  });
}
