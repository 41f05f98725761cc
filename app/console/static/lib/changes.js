// Comparing and merging plain values. Null and "left out" are the same.

const isObject = (value) => value?.constructor === Object;
const namesIn = (...objects) => [...new Set(objects.flatMap(Object.keys))];

/** `{a: {b: 1}}` gives `[["a.b", 1]]`. */
export function flattened(values, prefix = "") {
  return Object.entries(values).flatMap(([name, value]) =>
    isObject(value) && Object.keys(value).length
      ? flattened(value, `${prefix}${name}.`)
      : [[prefix + name, value]],
  );
}

/** Each value that differs, as `{path, before, after}`. */
export function changesBetween(before = null, after = null, path = "") {
  const sides = [before, after].map((side) => side ?? {});
  if (sides.every(isObject)) {
    return namesIn(...sides).flatMap((name) =>
      changesBetween(sides[0][name], sides[1][name], path ? `${path}.${name}` : name),
    );
  }
  return JSON.stringify(before) === JSON.stringify(after) ? [] : [{ path, before, after }];
}

/** Both sides' changes to `base`. Where they changed the same value, `mine` wins. */
export function merged(base, mine, theirs) {
  if (!changesBetween(base, mine).length) return theirs;
  if (![base, mine, theirs].every(isObject)) return mine;
  const entry = (name) => [name, merged(base[name], mine[name], theirs[name])];
  return Object.fromEntries(namesIn(mine, theirs).map(entry));
}
