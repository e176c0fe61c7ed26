// What the explorer shows is in the address's fragment, so that views can be shared and Back works.

import { parameters } from "./api.js";

const FIELDS = ["user", "item", "search", "profile", "channel", "relation", "filter"];

/** `kind` is what is on show: a search, else an item, else a user or an anonymous visitor. */
export function wanted() {
  const values = new URLSearchParams(location.hash.slice(1));
  const view = Object.fromEntries(FIELDS.map((name) => [name, values.get(name) ?? ""]));
  return { ...view, basket: values.getAll("basket"), kind: view.search ? "search" : view.item ? "item" : "user" };
}

/** The present view's address with these changes. The rest, such as the profile and the channel, is kept. */
export function address(changes) {
  const { kind, ...view } = wanted();
  return `#${parameters({ ...view, ...changes })}`;
}

export const userAddress = (user) => address({ user, item: "", search: "" });
export const itemAddress = (item) => address({ item, search: "" });
