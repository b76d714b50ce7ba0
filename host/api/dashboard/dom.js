// Describes elements, and makes the document match. Elements that stay are kept, and with them focus, selection and
// scroll. Text only ever becomes text nodes and attribute values.

/**
 * @typedef {Record<string, unknown> & {key?: string | number, style?: Record<string, string>}} Props
 * @typedef {{tag: string, props: Props, children: Child[]}} View
 * @typedef {View | Node | string | number | false | null | undefined | ChildList} Child
 * @typedef {{[index: number]: Child, length: number}} ChildList
 */

const SVG_TAGS = new Set(["svg", "path"]);

/** @type {WeakMap<Node, {key: string, props: Props}>} */
const drawn = new WeakMap();

/**
 * @param {string} tag With classes after dots, as in `span.badge`.
 * @param {Props} [props] Attributes, `on…` handlers, `style`, and a `key` that tells an item from its siblings.
 * @param {Child[]} children
 * @returns {View}
 */
export function h(tag, props = {}, ...children) {
  const [name = "", ...classes] = tag.split(".");
  const all = [...classes, props.class].filter(Boolean).join(" ");
  return { tag: name, props: { ...props, class: all || null }, children };
}

/** @param {HTMLElement | SVGElement} element @param {Props} before @param {Props} after */
function update(element, before, after) {
  for (const name of Object.keys({ ...before, ...after })) {
    const value = after[name];
    if (name === "key" || value === before[name]) continue;
    if (name === "style") {
      for (const property of Object.keys({ ...before.style, ...after.style })) {
        element.style.setProperty(property, after.style?.[property] ?? "");
      }
    } else if (name.startsWith("on")) {
      Reflect.set(element, name, value ?? null);
    } else if (value === null || value === undefined || value === false) {
      element.removeAttribute(name);
    } else {
      element.setAttribute(name, value === true ? "" : String(value));
    }
  }
}

/** @param {View | string} view @param {string} key @param {Node} [old] */
function realize(view, key, old) {
  if (typeof view === "string") {
    const text = old ?? document.createTextNode("");
    if (text.nodeValue !== view) text.nodeValue = view;
    drawn.set(text, { key, props: {} });
    return text;
  }
  const space = SVG_TAGS.has(view.tag) ? "http://www.w3.org/2000/svg" : "http://www.w3.org/1999/xhtml";
  const element = /** @type {HTMLElement} */ (old ?? document.createElementNS(space, view.tag));
  update(element, drawn.get(element)?.props ?? {}, view.props);
  drawn.set(element, { key, props: view.props });
  render(element, view.children);
  return element;
}

/** Makes `children` the content of `parent`. A real node among them is left to its owner.
 * @param {Element} parent @param {Child[]} children */
export function render(parent, ...children) {
  const present = [...parent.childNodes];
  const old = new Map(present.map((node) => [drawn.get(node)?.key, node]));
  /** @type {Set<Node>} */
  const wanted = new Set();
  /** @param {Child} child @param {string} list @param {number} index */
  const visit = (child, list, index) => {
    if (child === null || child === undefined || child === false || child === "") return;
    if (child instanceof Node) return void wanted.add(child);
    if (Array.isArray(child)) return child.forEach((item, at) => visit(item, `${list}.${index}`, at));
    const view = typeof child === "object" ? /** @type {View} */ (child) : String(child);
    const key = typeof view === "string" ? `${list} ${index}` : `${list} ${view.props.key ?? index} ${view.tag}`;
    wanted.add(realize(view, key, old.get(key)));
    old.delete(key);
  };
  visit(children, "", 0);
  for (const node of present.filter((it) => !wanted.has(it))) {
    // Otherwise a keyboard would have to start again from the top of the page.
    if (node.contains(document.activeElement)) {
      /** @type {HTMLElement | null} */ (parent.closest("[tabindex]"))?.focus({ preventScroll: true });
    }
    node.remove();
  }
  let next = parent.firstChild;
  for (const node of wanted) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/** A real element, for its maker to keep.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {Props} [props] @param {Child[]} children */
export function make(tag, props = {}, ...children) {
  return /** @type {HTMLElementTagNameMap[Tag]} */ (realize(h(tag, props, ...children), "made"));
}
