// Draws what the explorer found: a visitor's history and candidates, an item and its neighbours, or a search's matches.

import { address, userAddress } from "./address.js";
import { ago, counted, whole } from "./format.js";
import { basketLink, brief, details, flags, itemLink, itemName } from "./items.js";
import { byId, cell, channelTone, element, emptyRow, fill, row, span, tag } from "./view.js";

export const MAX_ROWS = 200; // that the worker describes
const FRESH_MS = 4000; // how long a candidate stays marked as new
const PARTS = ["history-part", "item-part", "list-part", "matches-part"];
const KIND_TONES = { dislike: "bad", purchase: "good", cart: "good" };
const REASONS = {
  trending: "popular now",
  usercf: "liked by similar users",
  content: "has similar features",
  itemcf: "clicked along with the history",
};

let shown = { fragment: null, arrivals: new Map() };
const described = new Map(); // the basket's items, which a search's answer does not hold

/** Shows a note, and only these parts. */
export function showParts(parts, note = [], isProblem = false) {
  for (const part of PARTS) byId(part).hidden = !parts.includes(part);
  byId("note").className = isProblem ? "problem" : "quiet";
  fill(byId("note"), note);
}

/** Says under a table how much of it is shown, and offers more. */
function showExtent(id, text, isCut, rows) {
  fill(byId(id).querySelector("span"), [text]);
  byId(id).querySelector("button").hidden = !isCut || rows >= MAX_ROWS;
}

function reason(because, sources, items) {
  if (because != null) return [span("quiet", "because of "), itemLink(because, items.get(because))];
  const source = sources.find((name) => name !== "trending") ?? sources[0];
  return [span("quiet", source ? (REASONS[source] ?? "is a close match") : "fills the list")];
}

function showList(title, list, items, rows) {
  const first = shown.fragment !== location.hash;
  const arrivals = new Map(list.items.map((item) => [item, first ? 0 : (shown.arrivals.get(item) ?? Date.now())]));
  shown = { fragment: location.hash, arrivals };
  const [low, high] = [Math.min(0, ...list.scores), Math.max(...list.scores)];
  const lines = list.items.slice(0, rows).map((id, i) => {
    const bar = element("i");
    bar.style.width = `${Math.round(4 + (96 * (list.scores[i] - low)) / (high - low || 1))}%`;
    return element(
      "tr",
      { className: Date.now() - arrivals.get(id) < FRESH_MS ? "fresh" : "" },
      cell("rank", `${i + 1}`),
      cell("lead", itemName(id, items.get(id)), brief(items.get(id))),
      cell("score tight quiet", span("bar", bar), list.scores[i].toPrecision(3)),
      cell("sources", ...list.sources[i].map((name) => tag(name, channelTone(name)))),
      cell("reason", ...reason(list.because[i], list.sources[i], items)),
      cell("act", basketLink(id, items.get(id))),
    );
  });
  fill(byId("list-title"), [title]);
  fill(byId("candidates"), lines.length ? lines : [emptyRow("No item is eligible.")]);
  const isCut = list.items.length > rows;
  const extent = `${isCut ? `The first ${rows} of ` : ""}${counted(list.items.length, "candidate")}.`;
  showExtent("list-extent", lines.length ? extent : "", isCut, rows);
}

function showHistory({ history, more_history: isCut }, items, rows) {
  const lines = history.map(({ item, kind, ts }) =>
    row(
      cell("lead", itemName(item, items.get(item)), ...(kind === "click" ? [] : [tag(kind, KIND_TONES[kind] ?? "grey")])),
      cell("number quiet", ago(ts)),
    ),
  );
  fill(byId("history"), lines.length ? lines : [emptyRow("Nothing yet.")]);
  showExtent("history-extent", isCut ? `The newest ${rows}; there are older ones.` : "", isCut, rows);
}

function showItem(view, preview, items, rows) {
  const item = items.get(view.item);
  if (!item) {
    const search = element("a", { href: address({ item: "", search: view.item }) }, "Search the titles for it.");
    return showParts([], ["No record or event has named this item, or it was evicted. ", search], true);
  }
  showParts(["item-part", "list-part"], item.offered ? [] : ["This item is not on offer, so it is in no list."], true);
  fill(byId("item-title"), [element("bdi", {}, item.title ?? item.item), ...flags(item), basketLink(item.item, item)]);
  fill(byId("features"), details(item));
  showList("Similar items", preview.candidates, items, rows);
}

export function showPreview(view, preview, rows) {
  const items = new Map(preview.items.map((item) => [item.item, item]));
  for (const id of view.basket) described.set(id, items.get(id));
  showBasket(view);
  if (view.kind === "item") return showItem(view, preview, items, rows);
  const gets = view.basket.length ? "candidates for the basket alone" : "what is trending";
  if (!view.user) showParts(["list-part"], [`An anonymous visitor gets ${gets}. Enter a user's id to see their history and candidates.`]);
  else showParts(["history-part", "list-part"], preview.known ? [] : [`No event has been learned for this user, so they get ${gets}.`], true);
  showHistory(preview, items, rows);
  showList("Candidates", preview.candidates, items, rows);
}

export function showMatches(view, { total, items }, rows) {
  for (const item of items) described.set(item.item, item);
  showBasket(view);
  showParts(["matches-part"]);
  const lines = items.map((item) =>
    row(
      cell("lead", itemName(item.item, item), brief(item)),
      cell("number quiet", whole(item.clicks)),
      cell("act", basketLink(item.item, item)),
    ),
  );
  fill(byId("matches"), lines.length ? lines : [emptyRow("No title or id holds all of these words.")]);
  showExtent("matches-extent", total > rows ? `The ${rows} most clicked of ${whole(total)}.` : "", total > rows, rows);
}

/** The basket, and the way back to the list that it is for. */
export function showBasket({ kind, user, basket }) {
  const chips = basket.map((id) => {
    const item = described.get(id);
    return span("chip", itemLink(id, item), ...(described.has(id) ? flags(item) : []), basketLink(id, item));
  });
  const back = element("a", { className: "back", href: userAddress(user) }, "Candidates for ", element("bdi", {}, user || "this basket"));
  fill(byId("basket"), [
    span("quiet", basket.length ? "Basket" : "Add to the basket with +"),
    ...chips,
    ...(kind !== "user" && (user || basket.length) ? [back] : []),
  ]);
}
