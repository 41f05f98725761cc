import { signOut, storedKey } from "./session.js";

const LARGEST_PAGE = 200;
const UNREACHABLE = "Syncward cannot be reached. Check your connection and that it is running.";

// The idempotency keys of POSTs whose answer was lost. Trying one again then creates nothing twice.
const unanswered = new Map();
addEventListener("hashchange", () => unanswered.clear());

/** The API's problem document, or one in its shape. */
export class Problem extends Error {
  constructor({ detail, status = 0, errors }) {
    super(detail);
    this.status = status;
    this.errors = errors ?? [];
  }
}

export const invalid = (field, message) => new Problem({ detail: message, errors: [{ field, message }] });

/** A number that JavaScript would round keeps its digits. `literal` shows them. */
function keepDigits(_, value, context) {
  const isRounded = typeof value === "number" && context?.source.length > 15 && `${value}` !== context.source;
  return isRounded ? JSON.rawJSON(context.source) : value;
}

const readJson = (response) =>
  response
    .text()
    .then((text) => JSON.parse(text, keepDigits))
    .catch(() => null);

/** `read` turns a good response into the answer. */
export async function request(method, path, options = {}) {
  const { query = {}, body, headers, key = storedKey(), read = readJson } = options;
  const url = new URL(`../v1${path}`, location.href);
  for (const [name, value] of Object.entries(query)) {
    if (value != null) url.searchParams.set(name, value);
  }
  const isFile = body instanceof Blob;
  const content = isFile ? body : JSON.stringify(body);
  const sent = new Headers({ "Content-Type": isFile ? "text/csv" : "application/json", ...headers });
  if (!/^[ -~]+$/.test(key ?? "")) throw refusal(key, { status: 401, detail: "That is not a key." });
  sent.set("Authorization", `Bearer ${key}`);
  const asked = `${method} ${url} ${content}`;
  if (method === "POST") {
    unanswered.set(asked, unanswered.get(asked) ?? crypto.getRandomValues(new Uint32Array(4)).join("-"));
    sent.set("Idempotency-Key", unanswered.get(asked));
  }

  const response = await fetch(url, { method, headers: sent, body: content }).catch(() => {
    throw new Problem({ detail: UNREACHABLE });
  });
  const answer = response.status === 204 ? {} : await (response.ok ? read : readJson)(response);
  if (response.ok && answer) {
    unanswered.delete(asked);
    return answer;
  }
  const detail = `Syncward gave an answer that cannot be read (HTTP ${response.status}). Try again.`;
  throw refusal(key, { detail, ...answer, status: response.status });
}

function refusal(key, problem) {
  if (problem.status === 401 && key !== null && key === storedKey()) signOut(problem.detail);
  return new Problem(problem);
}

/** The API below a prefix, such as one workspace. */
export function client(prefix = "") {
  const get = (path, query) => request("GET", prefix + path, { query });
  const read = (response) => response.blob().catch(() => null);
  return {
    get,
    post: (path, body) => request("POST", prefix + path, { body }),
    send: (method, path, options) => request(method, prefix + path, options),
    csv: (path, query) => request("GET", prefix + path, { query, headers: { Accept: "text/csv" }, read }),

    /** The first `count` items of a list, as one page. */
    async list(path, query = {}, count = Infinity) {
      const items = [];
      let page;
      do {
        const limit = Math.min(count - items.length, LARGEST_PAGE);
        page = await get(path, { ...query, limit, cursor: page?.next_cursor });
        items.push(...page.items);
      } while (page.next_cursor && items.length < count);
      return { ...page, items };
    },
  };
}

export const ifMatch = (sync) => ({ "If-Match": `"${sync.revision}"` });
