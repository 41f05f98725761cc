// Elements are built, never parsed, so whatever a user or a vendor wrote stays text.

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** `h("a.button.primary", {href}, "Text")`. The attributes are optional, and `onclick` and the like listen. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  if (classes.length) element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

export function fill(element, ...children) {
  element.replaceChildren(...present(children));
  return element;
}

const identity = (element) => element.dataset.key ?? element.getAttribute("href") ?? element.textContent;

// What each region was last drawn as. Opening a disclosure in it changes the region and not this.
const drawn = new WeakMap();

/** Redraws a region only if it would look different, and keeps the keyboard's place in it. */
export function redraw(region, ...children) {
  const next = fill(region.cloneNode(), children);
  if (next.isEqualNode(drawn.get(region) ?? null) || region.querySelector("[aria-busy]")) return;
  drawn.set(region, next.cloneNode(true));
  const focused = region.contains(document.activeElement) && identity(document.activeElement);
  region.replaceChildren(...next.childNodes);
  if (!focused) return;
  const successor = [...region.querySelectorAll("a, button")].find((one) => identity(one) === focused);
  (successor ?? region.closest("main")).focus({ preventScroll: true });
}

let lastId = 0;
export const newId = () => `id-${++lastId}`;
