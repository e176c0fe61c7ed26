// Building blocks of the page. Text only ever enters the document as text nodes, never as markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

export const span = (className, ...children) => element("span", { className }, ...children);
export const code = (text) => element("code", {}, text);
export const row = (...cells) => element("tr", {}, ...cells);
export const cell = (className, ...children) => element("td", { className }, ...children);
export const emptyRow = (text) => row(element("td", { className: "quiet", colSpan: 6 }, text));
export const terms = (pairs) => pairs.map(([name, ...value]) => element("div", {}, element("dt", {}, name), element("dd", {}, ...value)));

/** A tone is a colour of the style sheet. */
export function toned(node, tone) {
  node.dataset.tone = tone;
  return node;
}

export const tag = (text, tone) => toned(span("tag", text), tone);

const CHANNEL_TONES = {
  blend: "green", itemcf: "blue", usercf: "orange", two_tower: "violet", content: "pink", trending: "grey",
  mf: "cyan", fm: "olive", ffm: "brown", nfm: "red", ncf: "indigo", youtube: "warn",
};
export const channelTone = (name) => CHANNEL_TONES[name] ?? "grey";

/** Gives `parent` these children by changing only what differs, so that the focus, a selection and a click survive. */
export function fill(parent, children) {
  children.forEach((child, i) => {
    const [old, node] = [parent.childNodes[i], child instanceof Node ? child : new Text(child)];
    if (!old) parent.append(node);
    else if (old.nodeName !== node.nodeName) old.replaceWith(node);
    else if (!old.isEqualNode(node)) patch(old, node);
  });
  while (parent.childNodes.length > children.length) parent.lastChild.remove();
}

function patch(old, node) {
  if (old instanceof Text) {
    old.data = node.data;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...node.getAttributeNames()])) {
    if (name === "style") old.style.cssText = node.style.cssText; // the policy forbids setting the attribute
    else if (node.hasAttribute(name)) old.setAttribute(name, node.getAttribute(name));
    else old.removeAttribute(name);
  }
  fill(old, [...node.childNodes]);
}

/** Whether someone has the focus, a selection or the pointer in `node`. Its rows must then stay as they are. */
export function inUse(node) {
  const selection = getSelection();
  const pointed = matchMedia("(hover: hover)").matches ? ":hover" : ":active"; // a touch leaves :hover behind
  return node.matches(`:focus-within, ${pointed}`) || (!selection.isCollapsed && selection.containsNode(node, true));
}
