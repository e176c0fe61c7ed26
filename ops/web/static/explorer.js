// The explorer's form, and when its results are fetched and drawn.

import { address, userAddress, wanted } from "./address.js";
import { failure, get } from "./api.js";
import { MAX_ROWS, showBasket, showMatches, showParts, showPreview } from "./results.js";
import { byId, element, fill, inUse, span } from "./view.js";

const FIRST_ROWS = 12;
const MORE_ROWS = 5; // times as many, at each press of "Show more"
const RECENT_USERS = 4;
const SEARCH_MS = 120_000; // a search reads the whole catalogue
const CHOICES = ["profile", "channel", "relation"];
const PLACEHOLDERS = { user: "id; none for a visitor", item: "id", search: "words of a title" };
const LIVE_PARTS = ["history", "candidates", "features", "basket"].map(byId);

let rows = FIRST_ROWS;
let asked = 0; // counts the calls, since only the last one's answer is wanted
let answered = 0;
let upToDate = false; // what is drawn belongs to the present address

function fillForm() {
  const view = wanted();
  for (const name of ["kind", "filter", ...CHOICES]) byId(name).value = view[name];
  byId("subject").value = view[view.kind];
  fitFormToKind();
}

function fitFormToKind() {
  const kind = byId("kind").value;
  byId("subject").placeholder = PLACEHOLDERS[kind];
  byId("relation").hidden = kind !== "item";
}

function submit(event) {
  event.preventDefault();
  const options = Object.fromEntries(["filter", ...CHOICES].map((name) => [name, byId(name).value.trim()]));
  const before = location.hash;
  location.hash = address({ ...options, item: "", search: "", [byId("kind").value]: byId("subject").value });
  if (location.hash === before) show();
}

async function fetchResults(view) {
  if (view.kind === "search") return [showMatches, await get("search", { q: view.search, limit: rows }, SEARCH_MS)];
  const { user, item, basket, profile, channel, filter } = view;
  const relation = item && view.relation;
  return [showPreview, await get("preview", { user, item, basket, profile, channels: channel, filter, relation, rows })];
}

/** Fetches the present view. `mustWait` is asked when the answer is in, and can keep the old one on show. */
async function show(mustWait = () => false) {
  const [view, turn] = [wanted(), ++asked];
  const [draw, answer] = await fetchResults(view).catch((error) => [null, failure(error)]);
  if (turn !== asked) return;
  answered = turn;
  if (mustWait()) return;
  const focused = byId("results").contains(document.activeElement) && document.activeElement;
  if (draw) draw(view, answer, rows);
  else showParts([], [`${answer[0].toUpperCase()}${answer.slice(1)}.`], true);
  // After a link is followed, its place holds another item. The keyboard goes on from the top of the results.
  if (focused && (!upToDate || !focused.checkVisibility())) byId("results").focus({ preventScroll: true });
  upToDate = draw != null;
}

function offer(id, anyLabel, names) {
  const before = byId(id).options.length;
  fill(byId(id), [new Option(anyLabel, ""), ...names.map((name) => new Option(name, name))]);
  byId(id).hidden = !names.length;
  if (before !== byId(id).options.length) byId(id).value = wanted()[id];
}

async function offerRecentUsers() {
  const { users } = await get("recent-users").catch(() => ({ users: [] }));
  if (inUse(byId("recent"))) return;
  const links = users.slice(0, RECENT_USERS).map((user) => element("a", { href: userAddress(user) }, element("bdi", {}, user)));
  fill(byId("recent"), links.length ? [span("quiet", "Active now"), ...links] : []);
  const untouched = !location.href.includes("#") && !byId("subject").value && !byId("ask").matches(":focus-within");
  if (users.length && untouched) location.replace(userAddress(users[0]));
}

export async function refreshExplorer(status, isPaused) {
  offer("profile", "Default profile", status.profiles);
  offer("channel", "All channels", status.channels);
  if (!status.ready && !upToDate) showParts([], ["The explorer opens once the worker is ready."]);
  if (!status.ready || isPaused()) return;
  await offerRecentUsers();
  const mustWait = () => {
    const held = upToDate && LIVE_PARTS.some(inUse);
    byId("held").hidden = !held;
    return held || isPaused();
  };
  const isSearched = upToDate && wanted().kind === "search"; // a search is too costly to repeat
  if (answered === asked && !isSearched) await show(mustWait);
}

byId("ask").addEventListener("submit", submit);
for (const id of CHOICES) byId(id).addEventListener("change", submit);
byId("kind").addEventListener("change", fitFormToKind);
for (const button of document.querySelectorAll("#results .extent button")) {
  button.addEventListener("click", () => {
    rows = Math.min(rows * MORE_ROWS, MAX_ROWS);
    show();
  });
}
addEventListener("hashchange", () => {
  [rows, upToDate] = [FIRST_ROWS, false];
  byId("held").hidden = true;
  fillForm();
  showBasket(wanted());
  if (wanted().kind === "search") fill(byId("note"), [span("quiet", "Searching…")]);
  show();
});
fillForm();
showBasket(wanted());
