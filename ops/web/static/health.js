// Says in a few words how a worker is doing, and where records wait.

import { duration } from "./format.js";

const BEHIND_SECONDS = 5;
const FAR_BEHIND_SECONDS = 60; // as in the alert FreshrecallLagHigh
const BACKLOG = "No stall is seen. A backlog, as after a restart or in a backfill, clears by itself.";

/** In the order of a record's way. The `usual` ones are always shown, and the others when records wait there. */
export const STAGES = {
  transaction: { name: "an open transaction", tone: "brown", advice: "A producer's open transaction holds records back. End it, or wait for its timeout." },
  unassigned: { name: "no owner", tone: "red", advice: "The consumer group has given this worker no partition. If that lasts, look for a foreign consumer in the group." },
  intake: { name: "intake", tone: "blue", usual: true, advice: "Records wait to join the journal. Look for too few in-sync replicas, or a quota, on the journal and dead letters." },
  learning: { name: "learning", tone: "violet", usual: true, advice: "Records wait for the engine. If it stays at one journal offset across a restart, skip that entry." },
  lists: { name: "lists", tone: "orange", usual: true, advice: "Records are learned, but their users' lists are not delivered. Look for too few in-sync replicas, or a quota, on the candidates topics." },
  commit: { name: "commit", tone: "cyan", usual: true, advice: "Lists are delivered, but the records' offsets are not committed. Check the group's coordinator." },
  other_worker: { name: "another worker", tone: "grey", advice: "Records wait in partitions that this worker does not own. Look at their owner." },
};

export const healthOf = (workers) => workers.map(({ health }) => health).filter(Boolean);
export const owns = (worker, { topic, partition }) => worker.partitions[topic]?.includes(partition) ?? false;

/** Where the deployment's oldest record waits. Its owner knows best, if that is one of the `peers`. */
function holdUp(worker, lag, peers) {
  const { stage, stalled } = worker.lags;
  const oldest = lag?.partitions.find(({ seconds }) => seconds === lag.seconds);
  if (!oldest || owns(worker, oldest) || (stalled && stage !== "other_worker")) return { stage, stalled };
  const owner = peers.find((peer) => owns(peer, oldest) && peer.lags.stage);
  if (owner) return { stage: owner.lags.stage, stalled: stalled || owner.lags.stalled, on: owner.name };
  return { stage: Object.keys(worker.partitions).length ? "other_worker" : "unassigned", stalled };
}

/** Gives {text, tone, advice}. `lag` is the answer of /lag; without it, this goes by the worker's own figures. */
export function verdict(worker, lag = null, peers = []) {
  const { stage, stalled, on } = holdUp(worker, lag, peers);
  const seconds = lag?.seconds ?? worker.lags.seconds;
  if (!worker.ready && !stalled) return { text: worker.reason ?? "not ready", tone: "warn" };
  if (!worker.broker_up) {
    const advice = "Kafka, or a partition's leader, does not answer, so the lag is not known. Lists are served from the model as it is.";
    return { text: "Kafka is out of reach", tone: "bad", advice };
  }
  if (stalled || seconds >= BEHIND_SECONDS) {
    const place = stage ? `, at ${STAGES[stage]?.name ?? stage}${on ? ` on ${on}` : ""}` : "";
    const text = `${duration(Math.round(seconds))} behind${place}`;
    const advice = stalled || stage === "other_worker" ? STAGES[stage]?.advice : BACKLOG;
    return { text, tone: stalled || seconds >= FAR_BEHIND_SECONDS ? "bad" : "warn", advice };
  }
  if (worker.replicas?.drifted) return { text: "its model differs from the others'", tone: "bad" };
  return { text: "ready", tone: "good" };
}
