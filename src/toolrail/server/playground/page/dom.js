// The only way in which the page makes elements. A string child always becomes a text node.

export const byId = (id) => document.getElementById(id);

/** `el("p.note", "text")`, or with properties: `el("button", { onclick }, "Go")`. */
export function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  if (children[0]?.constructor === Object) Object.assign(element, children.shift());
  fill(element, ...children);
  return element;
}

/** Replaces the children, leaving out those that are false, null or empty. */
export function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) if (child) element.append(child);
}

export const badge = (tone, text) => el(`span.badge.${tone}`, text);
