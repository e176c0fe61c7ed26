// The foot of the page: workers, dead letters, kinds of event, and facts about this worker.

import { ago, bytes, counted, DASH, duration, whole } from "./format.js";
import { healthOf, owns, verdict } from "./health.js";
import { byId, cell, code, element, emptyRow, fill, inUse, row, span, tag, terms } from "./view.js";

const trouble = (text) => span("problem", text);
const labelled = (label, text) => cell("number", text, span("unit", ` ${label}`));

function workerRow(name, note, state, partitions) {
  const records = partitions?.reduce((sum, { records }) => sum + records, 0);
  const seconds = partitions && Math.max(0, ...partitions.map(({ seconds }) => seconds));
  return row(
    cell("lead", element("bdi", {}, name), " ", span("quiet", note)),
    cell("wide", state),
    labelled("partitions", whole(partitions?.length)),
    labelled("records", whole(records)),
    labelled("behind", duration(seconds)),
  );
}

/** Each worker's figures are those of its partitions in Kafka's own account, `lag`. */
export function showWorkers(status, others, lag) {
  const answering = (health, note) => {
    const { text, tone } = verdict(health);
    return workerRow(health.name, note, tag(text, tone), lag?.partitions.filter((one) => owns(health, one)));
  };
  const rows = others.map(({ name, url, health, error }) => {
    if (health) return answering(health, url);
    if (error) return workerRow(url, "", tag(error, "bad"));
    return workerRow(name, "", span("quiet", `in the journal ${ago(status.replicas.time * 1000)}`));
  });
  const known = [status, ...healthOf(others)];
  const rest = lag?.partitions.filter((one) => !known.some((worker) => owns(worker, one)));
  if (rest?.length) rows.push(workerRow("Other partitions", "", span("quiet", "their owner, if any, is not a peer that answers"), rest));
  fill(byId("workers"), [answering(status, "this one"), ...rows]);
}

export function showFacts(status) {
  const { backup, checkpoint, milvus, quality, replicas } = status;
  const stores = Object.entries(status.memory).sort((a, b) => b[1] - a[1]);
  const drift = quality.drift.blend;
  const agreement = replicas.agreeing > 1 ? `${replicas.agreeing} agree` : replicas.agreeing ? "only this one" : "not compared yet";
  const saved = ({ error, time }) => (error ? trouble(error) : time ? ago(time * 1000) : "none yet");
  const kafka = status.broker_up ? "connected" : status.ready ? trouble("out of reach") : DASH;
  fill(byId("facts"), terms([
    ["Kafka", kafka],
    ["Reads", status.inputs.join(", ")],
    ["Checkpoint", saved(checkpoint)],
    ["Backup", backup ? saved(backup) : "off"],
    ["Replicas", replicas.differing.length ? trouble(`differing: ${replicas.differing.join(", ")}`) : agreement],
    ["Milvus", !milvus ? "off" : milvus.up ? `${duration(milvus.behind_seconds)} behind` : trouble(milvus.error ?? "starting")],
    ["Recall drift", drift ? `${drift.direction}, ${ago(drift.ts)}` : "none seen"],
    ["Model memory", stores.length ? bytes(stores.reduce((sum, [, size]) => sum + size, 0)) : DASH],
    ...stores.slice(0, 1).map(([name, size]) => ["Largest store", `${name}, ${bytes(size)}`]),
    ...[...status.weaknesses, status.sweep.error].filter(Boolean).map((text) => ["Warning", trouble(text)]),
  ]));
}

export function showKinds(status) {
  const rows = Object.entries(status.kinds).map(([kind, { events, taken_as }]) =>
    row(
      cell("free", element("bdi", {}, kind)),
      cell(taken_as.startsWith("unknown") ? "free problem" : "free", taken_as),
      cell("number", whole(events)),
    ),
  );
  fill(byId("kinds"), rows.length ? rows : [emptyRow("No event since this worker started.")]);
}

/** `stored` tells whether these are the topic's. If it cannot be read, they are what this worker remembers. */
export function showDeadLetters(status, { dead_letters: letters, total, stored }) {
  const held = letters.length > 0 && inUse(byId("dead-letters"));
  byId("letters-held").hidden = !held;
  if (held) return;
  const counts = Object.entries(status.dead_letters).map(([cause, count]) => `${whole(count)} ${cause}`);
  fill(byId("causes"), [counts.length ? `since this worker started: ${counts.join(", ")}` : ""]);
  const rows = letters.map((letter) =>
    row(
      cell("tight quiet", ago(letter.time * 1000)),
      cell("free wide", tag(letter.cause, "bad"), element("bdi", {}, letter.detail)),
      cell("wide", code(letter.value)),
      cell("quiet source", `${letter.topic}/${letter.partition}\u00a0at\u00a0${letter.offset}`),
    ),
  );
  const where = stored ? "on the topic" : "that this worker refused since it started; the topic has not been read";
  fill(byId("dead-letters"), rows.length ? rows : [emptyRow(`There is none ${where}.`)]);
  const cut = total > letters.length;
  const extent = `${cut ? `The newest ${letters.length} of ` : ""}${counted(total, "record")} ${where}. `;
  fill(byId("letters-extent"), rows.length ? [extent, ...(cut ? [code("freshrecall dead-letters --json"), " lists them all."] : [])] : []);
}
