import { invalid, request } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { checkbox, field, form, input } from "../lib/forms.js";
import { storeKey } from "../lib/session.js";
import { heading, notice } from "../lib/ui.js";

export function signInPage(reason) {
  const key = input(null, { type: "password", required: true, autocomplete: "current-password" });
  const lasting = checkbox(false);

  async function action() {
    const given = key.value.trim();
    await request("GET", "/me", { key: given }).catch((problem) => {
      throw problem.status === 401 ? invalid("key", problem.message) : problem;
    });
    storeKey(given, lasting.checked);
    dispatchEvent(new Event("sessionchange"));
  }

  const body = [
    field(
      "key",
      "Key",
      key,
      "An API key, or the operator's token. `syncward serve` prints where that is kept.",
    ),
    field("lasting", "Stay signed in on this device", lasting),
  ];
  return h(
    ".card.sign-in",
    heading({ title: "Sign in" }),
    reason && notice("warn", "You were signed out", reason),
    form({ body, submit: "Sign in", action }),
  );
}
