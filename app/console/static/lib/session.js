// The key stays in this tab, unless its owner asks to stay signed in.

const NAME = "syncward.key";

export const storedKey = () => sessionStorage.getItem(NAME) ?? localStorage.getItem(NAME);

export function storeKey(key, lasting = false) {
  (lasting ? localStorage : sessionStorage).setItem(NAME, key);
}

/** `reason` is shown on the sign-in page. Without one, the person asked for it. */
export function signOut(reason) {
  sessionStorage.removeItem(NAME);
  localStorage.removeItem(NAME);
  if (!reason) dispatchEvent(new Event("signedout"));
  dispatchEvent(new CustomEvent("sessionchange", { detail: reason }));
}

/** Signs in from `#key=KEY`, and takes the key out of the address bar. */
export function takeKeyFromAddress() {
  const key = new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B")).get("key");
  if (key === null) return;
  history.replaceState(null, "", "#/");
  storeKey(key);
}
