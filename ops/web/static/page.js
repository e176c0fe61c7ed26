// Polls the worker once a second and redraws.

import { get, Refusal, send, storedToken, storeToken } from "./api.js";
import { Chart } from "./chart.js";
import { refreshExplorer } from "./explorer.js";
import {
  ago, byId, bytes, cell, channelTone, compact, duration, element, emptyRow, fill, percent, tag, toned, whole,
} from "./view.js";

const KEPT_MS = 600_000;
const main = document.querySelector("main");
const charts = {
  rate: new Chart(byId("rate"), compact, 10),
  lag: new Chart(byId("lag"), compact, 100),
  latency: new Chart(byId("latency"), duration, 0.01),
  recall: new Chart(byId("recall"), percent, 0.1),
};
let samples = [];

const terms = (pairs) => pairs.map(([name, value]) => element("div", {}, element("dt", {}, name), element("dd", {}, value)));

function showState(text, tone) {
  toned(byId("state"), tone).textContent = text;
}

function showTotals(status) {
  fill(byId("totals"), terms([
    ["Events learned", whole(status.events)],
    ["Users", whole(status.users)],
    ["Items", whole(status.items)],
    ["Records behind", whole(status.lag)],
    ["Latency, p99", duration(samples.at(-1)?.latency_p99)],
    ["Recall@20", percent(status.quality.recall.blend)],
    ["Catalogue coverage", percent(status.quality.coverage)],
    ["Fallback lists", percent(status.quality.fallback_share)],
  ]));
}

function showCharts(status) {
  const lines = (...specs) => specs.map(([name, tone, value]) => ({ name, tone, value }));
  charts.rate.show(samples, lines(
    ["events", "green", (s) => s.events_per_second],
    ["lists", "blue", (s) => s.lists_per_second],
    ["dead letters", "red", (s) => s.dead_letters_per_second],
  ));
  charts.lag.show(samples, lines(
    ["in all", "orange", (s) => s.lag.total],
    ["to learn", "violet", (s) => s.lag.intake],
    ["lists owed", "cyan", (s) => s.lag.lists],
  ));
  charts.latency.show(samples, lines(["p99", "violet", (s) => s.latency_p99], ["p50", "blue", (s) => s.latency_p50]));
  const names = new Set(["blend", ...status.channels]);
  names.delete("repeat"); // live recall is of new items
  charts.recall.show(samples, lines(...[...names].map((name) => [name, channelTone(name), (s) => s.recall[name]])));
}

function showFacts(status) {
  const { backup, checkpoint, milvus, quality, replicas } = status;
  const stores = Object.entries(status.memory).sort((a, b) => b[1] - a[1]);
  const drift = quality.drift.blend;
  const agreement = replicas.agreeing > 1 ? `${replicas.agreeing} agree` : replicas.agreeing ? "only this one" : "not compared yet";
  const trouble = (text) => element("span", { className: "problem" }, text);
  fill(byId("facts"), terms([
    ["Kafka", status.broker_up ? `${Object.values(status.partitions).flat().length} input partitions` : trouble("out of reach")],
    ["Checkpoint", checkpoint.error ? trouble(checkpoint.error) : checkpoint.time ? ago(checkpoint.time * 1000) : "none yet"],
    ["Backup", !backup ? "off" : backup.error ? trouble(backup.error) : backup.time ? ago(backup.time * 1000) : "none yet"],
    ["Replicas", replicas.differing.length ? trouble(`differing: ${replicas.differing.join(", ")}`) : agreement],
    ...[...status.weaknesses, status.sweep.error].filter(Boolean).map((text) => ["Warning", trouble(text)]),
    ["Milvus", !milvus ? "off" : milvus.up ? `${duration(milvus.behind_seconds)} behind` : trouble(milvus.error ?? "starting")],
    ["Recall drift", drift ? `${drift.direction}, ${ago(drift.ts)}` : "none seen"],
    ["Model memory", bytes(stores.reduce((sum, [, size]) => sum + size, 0))],
    ...stores.slice(0, 1).map(([name, size]) => ["Largest store", `${name}, ${bytes(size)}`]),
  ]));
}

function showKinds(status) {
  const rows = Object.entries(status.kinds).map(([kind, { events, taken_as }]) =>
    element(
      "tr",
      {},
      cell("free", element("bdi", {}, kind)),
      cell(taken_as.startsWith("unknown") ? "free problem" : "free", taken_as),
      cell("number", whole(events)),
    ),
  );
  fill(byId("kinds"), rows.length ? rows : [emptyRow("No event yet.")]);
}

function showDeadLetters(status, letters) {
  const counts = Object.entries(status.dead_letters).filter(([, count]) => count);
  byId("causes").textContent = counts.map(([cause, count]) => `${whole(count)} ${cause}`).join(", ");
  const rows = letters.map((letter) =>
    element(
      "tr",
      {},
      cell("tight quiet", ago(letter.time * 1000)),
      cell("free", tag(letter.cause, "bad"), element("bdi", {}, letter.detail)),
      cell("", element("code", {}, letter.value)),
      cell("tight quiet", `${letter.topic}/${letter.partition} at ${letter.offset}`),
    ),
  );
  fill(byId("dead-letters"), rows.length ? rows : [emptyRow("This worker has refused no record since it started.")]);
}

async function refresh() {
  const [status, timeline, dead] = await Promise.all([
    get("status"),
    get("timeline", { after: samples.at(-1)?.ts ?? 0 }),
    get("dead-letters", { limit: 8 }),
  ]);
  samples.push(...timeline.samples);
  samples = samples.filter((sample) => sample.ts >= samples.at(-1).ts - KEPT_MS);
  main.hidden = false;
  main.classList.remove("stale");
  byId("login").hidden = true;
  if (!status.ready) showState(status.reason ?? "not ready", "warn");
  else if (!status.broker_up) showState("Kafka is out of reach", "bad");
  else if (status.lags.stalled) showState(`stalled for ${duration(status.lags.seconds)}: ${status.lags.stage}`, "bad");
  else if (status.replicas.drifted) showState("its model differs from the others'", "bad");
  else showState("ready", "good");
  byId("identity").textContent = `${status.group} · ${status.name} · version ${status.version} · up ${duration(status.uptime_seconds)}`;
  showTotals(status);
  showCharts(status);
  showFacts(status);
  showKinds(status);
  showDeadLetters(status, dead.dead_letters);
  await refreshExplorer(status);
}

async function poll() {
  try {
    if (!document.hidden) await refresh();
  } catch (error) {
    if (error instanceof Refusal && error.status === 401) return askForToken();
    showState(error instanceof Refusal ? error.message : "the worker does not answer", "bad");
    main.classList.add("stale");
  }
  setTimeout(poll, 1000);
}

function askForToken() {
  showState("locked", "warn");
  main.hidden = true;
  byId("login").hidden = false;
  byId("refused").hidden = !storedToken();
  byId("token").select();
}

byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  storeToken(byId("token").value.trim());
  byId("login").hidden = true;
  poll();
});

// A plain link cannot carry the token, so with one the page fetches the document and opens the copy.
document.querySelector("nav").addEventListener("click", async (event) => {
  if (!storedToken() || !event.target.href) return;
  event.preventDefault();
  const text = await (await send(event.target.getAttribute("href"))).text();
  open(URL.createObjectURL(new Blob([text], { type: "text/plain;charset=utf-8" })));
});

poll();
