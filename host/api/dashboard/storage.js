// Web storage that may be full or forbidden. A value then lasts until the page is loaded again.

/** @param {"sessionStorage" | "localStorage"} area @param {string} key */
export function stored(area, key) {
  let value = "";
  try {
    value = window[area].getItem(key) ?? "";
  } catch {
    // It starts empty.
  }
  return {
    get: () => value,
    /** @param {string} next Empty to forget it. */
    set(next) {
      value = next;
      try {
        window[area].removeItem(key);
        if (next) window[area].setItem(key, next);
      } catch {
        // The copy in memory serves.
      }
    },
  };
}
