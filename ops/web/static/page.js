// Polls the worker and redraws. Each reading has a loop of its own, so that one that hangs holds up no other.

import { failure, get, send, storedToken, storeToken } from "./api.js";
import { refreshExplorer } from "./explorer.js";
import { duration } from "./format.js";
import { healthOf, verdict } from "./health.js";
import { showBehind, showOverview } from "./overview.js";
import { showDeadLetters, showFacts, showKinds, showWorkers } from "./panels.js";
import { byId, fill, toned } from "./view.js";

const POLL_MS = 1000;
const SLOW_POLL_MS = 3000;
const LAG_KEPT_MS = 5000; // a measurement older than this is not shown
const TIMELINE_MS = 600_000;
const LETTERS = 8;

const main = document.querySelector("main");
const latest = { status: null, timeline: { samples: [] }, lag: null, lagAt: 0, workers: [], letters: null };
let locked = false;
let pausedAt = null;

function showState({ text, tone, advice = "" }) {
  fill(toned(byId("state"), tone), [text]);
  fill(toned(byId("advice"), tone), [advice]);
  toned(byId("flow"), tone);
  document.title = tone === "good" ? "freshrecall" : `${text} · freshrecall`;
}

const freshLag = () => (performance.now() - latest.lagAt < LAG_KEPT_MS ? latest.lag : null);

/** A pause leaves the state and the lag live, so that the page is never green during a stall. */
function draw() {
  const { status, timeline } = latest;
  const lag = status.ready && !status.broker_up ? null : freshLag();
  showState(verdict(status, lag, healthOf(latest.workers)));
  showBehind(status.lags, lag);
  if (pausedAt) return;
  fill(byId("identity"), [`${status.group} · ${status.name} · version ${status.version} · up ${duration(status.uptime_seconds)}`]);
  showOverview(status, timeline);
  showWorkers(status, latest.workers, lag);
  showFacts(status);
  showKinds(status);
  if (latest.letters) showDeadLetters(status, latest.letters);
}

async function readStatus() {
  const kept = latest.timeline.samples;
  let status, timeline;
  try {
    [status, timeline] = await Promise.all([get("status"), get("timeline", { after: kept.at(-1)?.ts ?? 0 })]);
  } catch (error) {
    latest.status = null;
    if (locked) return;
    showState({ text: failure(error), tone: "bad", advice: "The other figures are the last that it gave." });
    showBehind(null, null);
    main.classList.add("stale");
    return;
  }
  if (locked) return;
  const samples = [...kept, ...timeline.samples.map((sample) => ({ ...sample, started: timeline.started }))];
  latest.status = status;
  latest.timeline = { ...timeline, samples: samples.filter(({ ts }) => ts >= timeline.now - TIMELINE_MS) };
  main.hidden = byId("pause").hidden = false;
  main.classList.remove("stale");
  draw();
}

async function readLag() {
  latest.lag = await get("lag").catch(() => null);
  latest.lagAt = performance.now();
}

async function readWorkers() {
  latest.workers = (await get("workers").catch(() => ({ workers: [] }))).workers;
}

async function readLetters() {
  const read = async (stored) => ({ ...(await get("dead-letters", { limit: LETTERS, stored })), stored });
  const remembered = () => read(false).catch(() => null);
  latest.letters = latest.status.broker_up ? await read(true).catch(remembered) : await remembered();
}

/** Repeats `work` while the page is in view. Unless it is the reading of the status, it waits for one. */
async function repeat(work, pause) {
  const due = !document.hidden && !locked && (work === readStatus || latest.status);
  try {
    if (due) await work();
  } finally {
    setTimeout(repeat, due ? pause : POLL_MS / 10, work, pause);
  }
}

addEventListener("tokenrefused", () => {
  if (locked) return;
  locked = true;
  showState({ text: "locked", tone: "warn" });
  main.hidden = byId("pause").hidden = true;
  byId("login").hidden = false;
  byId("refused").hidden = !storedToken();
  byId("token").select();
});

byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  storeToken(byId("token").value.trim());
  byId("login").hidden = true;
  locked = false;
});

byId("pause").addEventListener("click", () => {
  pausedAt = pausedAt ? null : new Date();
  byId("pause").textContent = pausedAt ? "Resume" : "Pause";
  byId("paused").textContent = pausedAt ? `paused at ${pausedAt.toLocaleTimeString()}` : "";
});

// A plain link cannot carry the token, so with one the page fetches the document and opens the copy.
for (const link of document.querySelectorAll("a.guarded")) {
  link.addEventListener("click", async (event) => {
    if (!storedToken()) return;
    event.preventDefault();
    const text = await send(link.getAttribute("href")).then((response) => response.text(), failure);
    open(URL.createObjectURL(new Blob([text], { type: "text/plain;charset=utf-8" })));
  });
}

repeat(readStatus, POLL_MS);
repeat(readLag, POLL_MS);
repeat(() => refreshExplorer(latest.status, () => pausedAt != null), POLL_MS);
repeat(readWorkers, SLOW_POLL_MS);
repeat(readLetters, SLOW_POLL_MS);
