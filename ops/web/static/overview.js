// The top of the page: totals, where records wait, and the charts.

import { Chart, present } from "./chart.js";
import { compact, duration, percent, whole } from "./format.js";
import { STAGES } from "./health.js";
import { byId, channelTone, code, element, fill, terms, toned } from "./view.js";

const charts = {
  rate: new Chart(byId("rate"), compact, 10),
  lag: new Chart(byId("lag"), compact, 100, { stacked: true }),
  latency: new Chart(byId("latency"), duration, 0.01),
  recall: new Chart(byId("recall"), percent, 0.1),
};

const isLoaded = (status) => "items" in status.caps;
const recordsAt = (stage, lags) => (lags?.measured ? (lags.stages[stage] ?? 0) : null);

function showTotals(status, timeline) {
  const model = isLoaded(status) ? status : {};
  fill(byId("totals"), terms([
    ["Events learned", whole(model.events)],
    ["Users", whole(model.users)],
    ["Items", whole(model.items)],
    ["Latency, p99", duration(present(timeline)?.latency_p99)],
    ["Recall@20", percent(status.quality.recall.blend)],
    ["Item coverage", percent(status.quality.coverage)],
    ["Fallback lists", percent(status.quality.fallback_share)],
  ]));
}

/** `lags` is the worker's account, by stage, and `lag` is Kafka's. Either may be missing. */
export function showBehind(lags, lag) {
  fill(byId("behind"), terms([
    ["Time behind", duration(lag?.seconds)],
    ["Records behind", whole(lags?.measured ? lags.total : lag?.records)],
  ]));
  const stages = Object.entries(STAGES)
    .map(([stage, look]) => ({ ...look, records: recordsAt(stage, lags) }))
    .filter(({ usual, records }) => usual || records);
  fill(byId("shares"), stages.map(({ tone, records }) => {
    const share = toned(element("i"), tone);
    share.style.flexGrow = records ?? 0;
    return share;
  }));
  fill(byId("stages"), stages.map(({ name, tone, records }) => toned(terms([[name, whole(records)]])[0], tone)));
}

function showCharts(status, timeline) {
  const lines = (...specs) => specs.map(([name, tone, value]) => ({ name, tone, value }));
  charts.rate.show(timeline, lines(
    ["events", "green", (s) => s.events_per_second],
    ["lists delivered", "orange", (s) => s.delivered_lists_per_second],
    ["lists made", "blue", (s) => s.lists_per_second],
    ["dead letters", "red", (s) => s.dead_letters_per_second],
  ));
  const stages = Object.entries(STAGES).filter(([stage, { usual }]) => usual || timeline.samples.some((s) => recordsAt(stage, s.lag)));
  charts.lag.show(timeline, lines(...stages.map(([stage, { name, tone }]) => [name, tone, (s) => recordsAt(stage, s.lag)])));
  charts.latency.show(timeline, lines(["p99", "violet", (s) => s.latency_p99], ["p50", "blue", (s) => s.latency_p50]));
  const names = new Set(["blend", ...status.channels]);
  names.delete("repeat"); // live recall is of new items
  charts.recall.show(timeline, lines(...[...names].map((name) => [name, channelTone(name), (s) => s.recall[name]])));
}

function showWelcome(status) {
  byId("welcome").hidden = !isLoaded(status) || status.events > 0;
  fill(byId("inputs"), status.inputs.flatMap((topic, i) => [i ? ", " : "", code(topic)]));
  byId("all-refused").hidden = !Object.keys(status.dead_letters).length;
}

export function showOverview(status, timeline) {
  showWelcome(status);
  showTotals(status, timeline);
  showCharts(status, timeline);
}
