// Numbers, times and the API's names, as people read them.

import { h } from "./dom.js";

const UNITS = [
  ["day", 86400],
  ["hour", 3600],
  ["minute", 60],
  ["second", 1],
];
const RELATIVE = new Intl.RelativeTimeFormat("en", { style: "short" });
const ABSOLUTE = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
const ACRONYMS = /\b(api|ca|id|sms|url)\b/gi;

export const number = (value) => value.toLocaleString("en");
export const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const exactly = (moment) => ABSOLUTE.format(new Date(moment));

/** `on_new_consent` and `On New Consent` both give "On new consent". */
export function label(name) {
  const words = name.replace("opt_out", "opt-out").replaceAll("_", " ").toLowerCase();
  return (words[0].toUpperCase() + words.slice(1))
    .replace(ACRONYMS, (word) => word.toUpperCase())
    .replace("Oauth", "OAuth");
}

export const runName = ({ kind }) => `${label(kind.replace(/s$/, ""))} run`;

export function when(moment) {
  if (!moment) return null;
  const seconds = (new Date(moment) - Date.now()) / 1000;
  const [unit, size] = UNITS.find(([, size]) => Math.abs(seconds) >= size * 0.97) ?? UNITS.at(-1);
  const near = seconds > 5 ? "in under a minute" : "just now";
  const text = size === 1 ? near : RELATIVE.format(Math.round(seconds / size), unit).replace(".", "");
  return h("time", { datetime: moment, title: exactly(moment) }, text);
}

export function duration({ started_at: start, finished_at: end }) {
  if (!start || !end) return null;
  const seconds = (new Date(end) - new Date(start)) / 1000;
  if (seconds < 60) return `${seconds.toFixed(1)} s`;
  const minutes = Math.round(seconds / 60);
  return minutes < 60 ? `${minutes} min` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

/** In the largest unit that divides it: 900 seconds are `[15, "minute", 60]`. */
export function inUnits(seconds) {
  const [unit, size] = UNITS.find(([, size]) => seconds % size === 0) ?? UNITS.at(-1);
  return [seconds / size, unit, size];
}

export const periodInWords = (seconds) => plural(...inUnits(seconds));

export function scheduleInWords(schedule) {
  if (!schedule) return "No schedule";
  if (schedule.cron) return `${schedule.cron} (${schedule.timezone})`;
  return `Every ${periodInWords(schedule.every_seconds).replace(/^1 /, "")}`;
}

/** What a connection leads to. */
export function accountOf({ label: account, details: { file } }) {
  return file ? `${file.name ?? "A file"}, ${plural(file.rows, "row")}` : account;
}

/** The API's messages put names in backticks. */
export const prose = (text) =>
  text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? h("code", part) : part));

/** A value, exactly. */
export function literal(value) {
  if (typeof value === "string") return value || '""';
  const isWords = Array.isArray(value) && value.length && value.every((one) => /^[\w.]+$/.test(one));
  return isWords ? value.join(", ") : JSON.stringify(value);
}
