// People read names, and the API's objects hold ids.

/** Loads each name once. `of` gives undefined until `learn` has found it, and for what is deleted. */
export function nameBook(load) {
  const [asked, names] = [new Map(), new Map()];

  async function ask(id, ...rest) {
    try {
      names.set(id, (await load(id, ...rest)).name);
    } catch (problem) {
      if (problem.status !== 404) asked.delete(id);
    }
  }

  return {
    of: (id) => names.get(id),
    know(id, name) {
      names.set(id, name);
      asked.set(id, null);
    },
    learn(id, ...rest) {
      if (id && !asked.has(id)) asked.set(id, ask(id, ...rest));
      return asked.get(id);
    },
  };
}
