import { fill, h } from "../lib/dom.js";
import { dialog, field, input, select, textOf } from "../lib/forms.js";
import { schemaFields } from "../lib/schema.js";
import { takesFile, uploadFields } from "./upload.js";

/** Makes a connection of one of `connectors`, or changes `existing`. */
export function connectionDialog(api, connectors, { existing, onSaved } = {}) {
  const kinds = connectors.map(({ kind, title }) => [kind, title]);
  const kind = select(kinds, existing?.kind, { disabled: Boolean(existing), onchange: drawSettings });
  const name = input(existing?.name);
  const settings = h(".stack");
  // Once it is stored, a second try (after a file was refused) changes it and makes no twin.
  let stored = existing;
  let config, secret, upload;

  function drawSettings() {
    const connector = connectors.find((one) => one.kind === kind.value);
    name.placeholder = connector.title;
    config = schemaFields(connector.config, "config", { values: existing?.config });
    secret = schemaFields(connector.secret, "secret", { secret: true, optional: Boolean(existing) });
    upload = takesFile(connector) ? uploadFields(!existing) : null;
    const keeps = existing && secret.element.hasChildNodes();
    fill(
      settings,
      config.element,
      keeps &&
        h("p.note", "Leave the fields below empty to keep the secret. Filling any replaces all of it."),
      secret.element,
      upload?.element,
    );
  }

  async function action() {
    const body = { name: textOf(name) ?? name.placeholder, config: config.read(), secret: secret.read() };
    if (stored && !Object.keys(body.secret).length) delete body.secret;
    stored = stored
      ? await api.send("PATCH", `/connections/${stored.id}`, { body })
      : await api.post("/connections", { kind: kind.value, ...body });
    kind.disabled = true;
    await upload?.send(api, stored);
    onSaved?.(stored);
  }

  drawSettings();
  dialog(existing ? `Edit ${existing.name}` : "New connection", {
    body: [h(".fields", field("kind", "Kind", kind), field("name", "Name", name)), settings],
    submit: "Check and save",
    action,
  });
}
