// A user's history and candidates, or an item's neighbours. The address's fragment says which, so views can be shared.

import { get, Refusal } from "./api.js";
import { ago, byId, cell, channelTone, element, emptyRow, fill, tag } from "./view.js";

const ROWS = 12;
const FRESH_MS = 4000; // how long a candidate stays marked as new
const KIND_TONES = { dislike: "bad", purchase: "good", cart: "good" };
const REASONS = {
  trending: "popular now",
  usercf: "liked by similar users",
  content: "has similar features",
  itemcf: "clicked along with the history",
};

let shown = { fragment: null, arrivals: new Map() };
let asked = 0;

const fragment = (values) => `#${new URLSearchParams(Object.entries(values).filter(([, value]) => value))}`;
const link = (kind, id) => element("a", { href: fragment({ [kind]: id }) }, element("bdi", {}, id));

function wanted() {
  const values = new URLSearchParams(location.hash.slice(1));
  const kind = values.has("item") ? "item" : "user";
  return { kind, id: values.get(kind), profile: values.get("profile") ?? "", channel: values.get("channel") ?? "" };
}

function fillForm() {
  const view = wanted();
  for (const name of ["kind", "profile", "channel"]) byId(name).value = view[name];
  byId("subject").value = view.id ?? "";
}

function submit(event) {
  event.preventDefault();
  const [kind, subject, profile, channel] = ["kind", "subject", "profile", "channel"].map((id) => byId(id).value);
  location.hash = fragment({ [kind]: subject, profile, channel });
}

function reason(because, sources) {
  if (because != null) return [element("span", { className: "quiet" }, "because of "), link("item", because)];
  const source = sources.find((name) => name !== "trending") ?? sources[0];
  const told = source ? (REASONS[source] ?? "is a close match") : "fills the list";
  return [element("span", { className: "quiet" }, told)];
}

function showList(list) {
  const first = shown.fragment !== location.hash;
  const arrivals = new Map(list.items.map((item) => [item, first ? 0 : (shown.arrivals.get(item) ?? Date.now())]));
  shown = { fragment: location.hash, arrivals };
  const [low, high] = [Math.min(0, ...list.scores), Math.max(...list.scores)];
  const rows = list.items.map((item, i) => {
    const bar = element("i");
    bar.style.width = `${Math.round(4 + (96 * (list.scores[i] - low)) / (high - low || 1))}%`;
    return element(
      "tr",
      { className: Date.now() - arrivals.get(item) < FRESH_MS ? "fresh" : "" },
      cell("rank", i + 1),
      cell("item", link("item", item)),
      cell("tight quiet", element("span", { className: "bar" }, bar), list.scores[i].toPrecision(3)),
      cell("", ...list.sources[i].map((name) => tag(name, channelTone(name)))),
      cell("reason", ...reason(list.because[i], list.sources[i])),
    );
  });
  fill(byId("candidates"), rows.length ? rows : [emptyRow("No item is eligible.")]);
}

function showHistory(entries) {
  const rows = entries.map(({ item, kind, ts }) =>
    element(
      "tr",
      {},
      cell("item", link("item", item), kind === "click" ? "" : tag(kind, KIND_TONES[kind] ?? "quiet")),
      cell("number quiet", ago(ts)),
    ),
  );
  fill(byId("history"), rows.length ? rows : [emptyRow("Nothing yet.")]);
}

function showNote(text, hasLists, isProblem = false) {
  Object.assign(byId("note"), { textContent: text, className: isProblem ? "problem" : "quiet" });
  document.querySelector(".columns").hidden = !hasLists;
}

async function showSubject() {
  const { kind, id, profile, channel } = wanted();
  if (!id) return showNote("Enter a user's id to see their history, their candidates and the reason for each.", false);
  const turn = ++asked;
  // The id goes in the query: in a path, browsers would rewrite "." and "..".
  const query = { id, k: ROWS, profile, channels: channel };
  try {
    const [list, past] = await Promise.all([
      get(kind === "user" ? "candidates/-" : "items/-/similar", query),
      kind === "user" ? get("users/-/history", { id, limit: ROWS }) : null,
    ]);
    if (turn !== asked) return;
    showNote(past?.known === false ? "No event has been learned for this user, so they get what is trending." : "", true);
    byId("history-column").hidden = !past;
    byId("list-title").replaceChildren(past ? "Candidates " : "Similar items ", element("small", {}, "best first; new arrivals are tinted"));
    if (past) showHistory(past.history);
    showList(list);
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    if (turn === asked) showNote(error.message, false, true);
  }
}

function offer(id, anyLabel, names) {
  const before = byId(id).options.length;
  fill(byId(id), [new Option(anyLabel, ""), ...names.map((name) => new Option(name, name))]);
  byId(id).hidden = !names.length;
  if (before !== byId(id).options.length) byId(id).value = wanted()[id];
}

export async function refreshExplorer(status) {
  offer("profile", "Default profile", status.profiles);
  offer("channel", "All channels", status.channels);
  // The offered users hold still while someone is about to pick one.
  if (status.ready && !byId("recent").matches(":hover, :focus-within")) {
    const { users } = await get("recent-users");
    const label = element("span", { className: "quiet" }, "Active now");
    fill(byId("recent"), users.length ? [label, ...users.slice(0, 4).map((user) => link("user", user))] : []);
    if (users.length && !wanted().id && !byId("subject").value) location.replace(fragment({ user: users[0] }));
  }
  await showSubject();
}

byId("ask").addEventListener("submit", submit);
for (const id of ["profile", "channel"]) byId(id).addEventListener("change", submit);
addEventListener("hashchange", () => {
  fillForm();
  // The lists on show belong to the previous id, so they must not stay if this one cannot be fetched.
  showSubject().catch(() => showNote("The worker does not answer.", false, true));
});
fillForm();
