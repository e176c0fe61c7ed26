// An item as people know it: its title, id, features and flags. `item` is its description, if the worker knows it.

import { address, itemAddress, wanted } from "./address.js";
import { counted } from "./format.js";
import { element, span, tag, terms } from "./view.js";

const BRIEF_FEATURES = 5;
const BRIEF_CHARACTERS = 30; // of a value

const valueText = (value) => [value].flat().join(", ");
const isWord = (value) => typeof value === "string" && /\p{L}/u.test(value);
const shortened = (text) => (text.length > BRIEF_CHARACTERS ? `${text.slice(0, BRIEF_CHARACTERS)}…` : text);

export const itemLink = (id, item) => element("a", { href: itemAddress(id) }, element("bdi", {}, item?.title ?? id));

/** Why it is not on offer, if it is not. */
export function flags(item) {
  if (!item) return [tag("unknown", "bad")];
  return item.offered ? [] : [tag(item.deleted ? "deleted" : item.hidden ? "hidden" : "expired", "bad")];
}

/** A link with the title, the id if that differs, and flags. */
export function itemName(id, item) {
  const number = item?.title ? [" ", element("bdi", { className: "id" }, id)] : [];
  return span("item", itemLink(id, item), ...number, ...flags(item));
}

/** A line with the first few features. Words speak for themselves, so only other values are named. */
export function brief(item) {
  const features = Object.entries(item?.features ?? {}).filter(([, value]) => `${value}` !== item.title);
  const parts = features.slice(0, BRIEF_FEATURES).map(([name, value]) => (isWord(value) ? "" : `${name} `) + shortened(valueText(value)));
  if (features.length > BRIEF_FEATURES) parts.push(`${features.length - BRIEF_FEATURES} more`);
  return element("bdi", { className: "brief" }, parts.join(" · "));
}

/** All that is stored of it. */
export function details(item) {
  return terms([
    ...Object.entries(item.features).map(([name, value]) => [element("bdi", {}, name), element("bdi", {}, valueText(value))]),
    ...(item.whole ? [] : [["Further features", "not kept as they were given"]]),
    ["Catalogue", item.catalogued ? "an item record has named it" : "known from events alone"],
    ...(item.expires ? [["Expires", new Date(item.expires).toLocaleString()]] : []),
    ["Positive events", `${counted(item.clicks, "event")}, ${counted(item.repeats, "repeat")}`],
  ]);
}

/** A link that puts it in the basket, or takes it out. */
export function basketLink(id, item) {
  const { basket } = wanted();
  const [name, held] = [item?.title ?? id, basket.includes(id)];
  const label = held ? `Take ${name} out of the basket` : `Put ${name} in the basket`;
  const href = address({ basket: held ? basket.filter((other) => other !== id) : [...basket, id] });
  return element("a", { className: "toggle", href, title: label, ariaLabel: label }, held ? "−" : "+");
}
