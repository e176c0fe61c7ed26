// A chart of the worker's timeline. Pointing at it makes the legend show that moment.

import { duration } from "./format.js";
import { element, fill, toned } from "./view.js";

const LEFT = 46;
const BOTTOM = 18;
const SPANS = [30, 60, 120, 240, 360, 600]; // seconds; the axis widens as the timeline fills
const GAP_MS = 6000; // without a sample, after which nothing is known. A stuck engine is sampled every 3 s

function shape(tag, attributes, text = "") {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return node;
}

/** The least round number that is at or above `value` and whose half is round too. */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 3, 4, 6, 8, 10].find((step) => power * step >= value * (1 - 1e-9));
}

/** Whether `sample` still holds at the time `ts` of the process that began at `started`. */
const holds = (sample, { ts, started }) => sample?.started === started && ts - sample.ts < GAP_MS;

/** The newest sample, unless it is old or of an earlier process. */
export const present = ({ samples, now, started }) => (holds(samples.at(-1), { ts: now, started }) ? samples.at(-1) : null);

/** Runs of samples that have a value, with no gap or restart between them. */
function runs(samples, value) {
  const found = [];
  samples.forEach((sample, i) => {
    if (value(sample) == null) return;
    if (holds(samples[i - 1], sample) && value(samples[i - 1]) != null) found.at(-1).push(sample);
    else found.push([sample]);
  });
  return found;
}

export class Chart {
  /** `floor` is the least top of the axis, so that an idle worker's noise does not look like a storm. */
  constructor(figure, format, floor, { stacked = false } = {}) {
    Object.assign(this, { format, floor, stacked, timeline: null, series: [], pointer: null });
    this.svg = shape("svg", { role: "img", "aria-label": figure.textContent.trim() });
    this.legend = element("figcaption");
    figure.append(this.svg, this.legend);
    this.svg.addEventListener("pointermove", (event) => this.point(event.clientX - this.svg.getBoundingClientRect().x));
    this.svg.addEventListener("pointerleave", () => this.point(null));
    new ResizeObserver(() => this.draw()).observe(figure);
  }

  /** `series` is a list of {name, tone, value(sample)}. The first is the main one, or the lowest of a stack. */
  show(timeline, series) {
    Object.assign(this, { timeline, series });
    this.draw();
  }

  point(pointer) {
    this.pointer = pointer;
    this.draw();
  }

  /** What the series at `index` stands on. */
  base(index, sample) {
    return this.stacked ? this.series.slice(0, index).reduce((sum, { value }) => sum + value(sample), 0) : 0;
  }

  draw() {
    const { width, height } = this.svg.getBoundingClientRect();
    if (!this.timeline || !width) return;
    const { series, timeline: { samples, now } } = this;
    const span = SPANS.find((seconds) => seconds * 1000 >= now - (samples[0]?.ts ?? now)) ?? SPANS.at(-1);
    const level = (index, sample) => this.base(index, sample) + series[index].value(sample);
    const top = roundUp(Math.max(this.floor, ...series.flatMap((_, index) => samples.map((s) => level(index, s) || 0))));
    const x = (ts) => width - ((now - ts) / (span * 1000)) * (width - LEFT);
    const y = (value) => 4 + (1 - value / top) * (height - BOTTOM - 4);
    const path = (run, value) => run.map((sample) => `${x(sample.ts).toFixed(1)},${y(value(sample)).toFixed(1)}`).join("L");

    const parts = [0, top / 2, top].flatMap((value) => [
      shape("line", { class: "grid", x1: LEFT, x2: width, y1: y(value), y2: y(value) }),
      shape("text", { x: LEFT - 6, y: y(value) + 4, "text-anchor": "end" }, value ? this.format(value) : "0"),
    ]);
    for (const [back, anchor] of [[span, "start"], [span / 2, "middle"], [0, "end"]]) {
      const label = back ? `${duration(back)} ago` : "now";
      parts.push(shape("text", { x: x(now - back * 1000), y: height - 2, "text-anchor": anchor }, label));
    }
    for (const [index, { tone, value }] of [...series.entries()].reverse()) {
      const add = (kind, d) => parts.push(toned(shape("path", { class: kind, d }), tone));
      for (const run of runs(samples, value)) {
        const line = `M${path(run, (sample) => level(index, sample))}`;
        const area = `${line}L${path(run.toReversed(), (sample) => this.base(index, sample))}Z`;
        if (this.stacked || !index) add(this.stacked ? "band" : "area", area);
        if (!this.stacked) add(index ? "series" : "series main", `${line}h0`);
      }
    }
    let shown = present(this.timeline);
    if (this.pointer != null) {
      const pointed = now - ((width - this.pointer) / (width - LEFT)) * span * 1000;
      shown = samples.findLast(({ ts }) => ts <= pointed && pointed - ts < GAP_MS);
      const ts = shown?.ts ?? pointed;
      parts.push(shape("line", { class: "cursor", x1: x(ts), x2: x(ts), y1: 0, y2: y(0) }));
      parts.push(shape("text", { x: width, y: 0, "text-anchor": "end" }, new Date(ts).toLocaleTimeString()));
    }
    this.svg.replaceChildren(...parts);
    fill(this.legend, series.map(({ name, tone, value }) =>
      toned(element("span", {}, `${name} `, element("b", {}, this.format(shown && value(shown)))), tone),
    ));
  }
}
