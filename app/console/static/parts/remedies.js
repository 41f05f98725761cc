// Where the service advises something, the button that does it.

import { h } from "../lib/dom.js";
import { links } from "../lib/links.js";
import { linkButton } from "../lib/ui.js";

const ABOUT_A_CONNECTION = ["connection_invalid", "source_unreadable"];

/** For an error, a warning or an alert of that sync. */
export function remedies({ workspace, canEdit }, syncId, { code, message, advice = "" }) {
  const said = `${message} ${advice}`;
  const offers = [
    [/\bpreview/i.test(said) || code === "publication_invalid", "Preview and publish", links.preview],
    [/\bedit the rule/i.test(said) || code === "invalid_rule", "Edit the rule", links.edit],
    [ABOUT_A_CONNECTION.includes(code), "Check the connections", links.connections],
  ].filter(([applies]) => applies && canEdit);
  return h(
    ".actions",
    offers.map(([, text, link]) => linkButton(text, link(workspace.id, syncId))),
  );
}
