import { signOut, storedKey } from "./session.js";

const LARGEST_PAGE = 200;

/** The API's problem document, or one in its shape. */
export class Problem extends Error {
  constructor({ detail, status = 0, errors }) {
    super(detail);
    this.status = status;
    this.errors = errors ?? [];
  }
}

export const invalid = (field, message) => new Problem({ detail: message, errors: [{ field, message }] });

export async function request(method, path, { query = {}, body, headers, key = storedKey() } = {}) {
  const url = new URL(`../v1${path}`, location.href);
  for (const [name, value] of Object.entries(query)) {
    if (value != null) url.searchParams.set(name, value);
  }
  const isFile = body instanceof Blob;
  const sent = new Headers({ "Content-Type": isFile ? "text/csv" : "application/json", ...headers });
  if (!/^[ -~]+$/.test(key ?? "")) throw refusal(key, { status: 401, detail: "That is not a key." });
  sent.set("Authorization", `Bearer ${key}`);

  let response;
  try {
    response = await fetch(url, { method, headers: sent, body: isFile ? body : JSON.stringify(body) });
  } catch {
    throw new Problem({
      detail: "Syncward cannot be reached. Check your connection and that it is running.",
    });
  }
  if (response.status === 204) return null;
  const answer = await response.json().catch(() => null);
  if (response.ok && answer) return answer;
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
  return {
    get,
    post: (path, body) => request("POST", prefix + path, { body }),
    send: (method, path, options) => request(method, prefix + path, options),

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
