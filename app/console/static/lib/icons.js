const RING = "M8 2.2a5.8 5.8 0 1 0 0 11.6a5.8 5.8 0 1 0 0-11.6";

const PATHS = {
  check: "M3.2 8.6l3.2 3.2l6.4-7.2",
  cross: "M4 4l8 8M12 4l-8 8",
  warning: "M8 2.4l6.2 10.8H1.8zM8 6.8v2.6M8 11.3v.1",
  stop: "M5.5 2h5L14 5.5v5L10.5 14h-5L2 10.5v-5zM5.4 8h5.2",
  pause: "M5.6 3.6v8.8M10.4 3.6v8.8",
  clock: `${RING}M8 5v3.2l2 1.3`,
  info: `${RING}M8 7.6v3M8 5.3v.1`,
  pencil: "M2.8 13.2l.7-3l7.3-7.3l2.3 2.3l-7.3 7.3z",
  dash: "M4 8h8",
  arrow: "M2.8 8h10.4M9.4 4.2L13.2 8l-3.8 3.8",
  ring: "M8 4a4 4 0 1 0 0 8a4 4 0 1 0 0-8",
  question: "M5.4 5.8a2.6 2.6 0 1 1 3.8 2.3c-.8.4-1.2.9-1.2 1.9M8 12.7v.1",
};

const SVG = "http://www.w3.org/2000/svg";

export function icon(name) {
  const svg = document.createElementNS(SVG, "svg");
  svg.classList.add("icon");
  svg.setAttribute("viewBox", "0 0 16 16");
  svg.setAttribute("aria-hidden", "true");
  svg.appendChild(document.createElementNS(SVG, "path")).setAttribute("d", PATHS[name]);
  return svg;
}
