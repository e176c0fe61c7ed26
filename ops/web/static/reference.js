// Writes the API reference from the worker's OpenAPI document, so that it cannot disagree with the routes.

import { failure, get } from "./api.js";
import { byId, cell, code, element, fill, row, span, tag } from "./view.js";

const EXAMPLES = {
  user: "ann", item: "boot-9", name: "event",
  post_events: '{"user": "ann", "item": "boot-9"}',
  post_candidates: '{"user": "ann", "k": 20, "filter": {"price": {"$lt": 50}}}',
};
const LIMITS = { minimum: "at least", maximum: "at most", maxLength: "length at most", maxItems: "length at most" };

const joined = (parts, between) => parts.flatMap((part, i) => (i ? [between, ...part] : part));
const prose = (text = "") => text.split("`").map((part, i) => (i % 2 ? code(part) : part));
const table = (rows) => element("table", { className: "folding" }, element("tbody", {}, ...rows));
const titled = (title, rows) => (rows.length ? [element("h3", {}, title), table(rows)] : []);

/** The schema and all its alternatives. A description or a limit may be on any of them. */
const alternatives = (schema) => [schema, ...(schema.anyOf ?? []).flatMap(alternatives)];

function typeOf(schema) {
  if (schema.$ref) {
    const name = schema.$ref.split("/").at(-1);
    return [element("a", { href: `#${name}` }, name)];
  }
  if (schema.anyOf) return joined(schema.anyOf.map(typeOf), " or ");
  if (schema.enum) return joined(schema.enum.map((value) => [code(value)]), ", ");
  if (schema.items) return ["array of ", ...(schema.items.anyOf ? ["(", ...typeOf(schema.items), ")"] : typeOf(schema.items))];
  if (schema.additionalProperties) return ["object of ", ...typeOf(schema.additionalProperties)];
  return [schema.type ?? "anything"];
}

function field(name, schema, required, description) {
  const all = Object.assign({}, ...alternatives(schema).reverse());
  const notes = Object.entries(LIMITS).filter(([key]) => key in all).map(([key, words]) => `${words} ${all[key].toLocaleString("en")}`);
  if (all.default != null && typeof all.default !== "object") notes.push(`default ${JSON.stringify(all.default)}`);
  return row(
    cell("", code(name), required ? tag("required", "orange") : ""),
    cell("", ...typeOf(schema)),
    cell("wide", ...prose(description ?? all.description), notes.length ? span("quiet", ` (${notes.join(", ")})`) : ""),
  );
}

const bodies = (label, content) => Object.entries(content).map(([media, { schema }]) =>
  row(cell("", label), cell("quiet", media), cell("wide", ...(schema ? typeOf(schema) : []))),
);

function example(path, { operationId, security }) {
  const url = new URL(`.${path.replace(/{(\w+)}/g, (_, name) => EXAMPLES[name])}`, location.href);
  const token = security.length ? ' -H "Authorization: Bearer $TOKEN"' : "";
  const body = EXAMPLES[operationId]?.startsWith("{") ? ` --data-binary '${EXAMPLES[operationId]}'` : "";
  return element("pre", {}, code(`curl${token} ${url}${body}`));
}

const heading = (method, path) => [tag(method.toUpperCase(), method === "get" ? "blue" : "green"), code(path)];

function route({ method, path, operation }) {
  const { operationId, summary, description, parameters, requestBody, responses } = operation;
  return element(
    "section",
    { className: "card", id: operationId },
    element("h2", {}, ...heading(method, path)),
    element("p", {}, ...prose(summary), ". ", span("quiet", ...prose(description))),
    example(path, operation),
    ...titled("Parameters", parameters.map((one) => field(one.name, one.schema, one.required, one.description ?? "In the path"))),
    ...titled("Body", bodies(method.toUpperCase(), requestBody?.content ?? {})),
    ...titled("Answers", Object.entries(responses).flatMap(([status, { content }]) => bodies(status === "default" ? "An error" : status, content))),
  );
}

const type = ([name, { description, properties, required }]) =>
  element(
    "section",
    { className: "card", id: name },
    element("h2", {}, name),
    description ? element("p", {}, ...prose(description)) : "",
    table(Object.entries(properties).map(([key, schema]) => field(key, schema, required.includes(key)))),
  );

function show({ info, paths, components }) {
  const routes = Object.entries(paths).flatMap(([path, methods]) =>
    Object.entries(methods).map(([method, operation]) => ({ method, path, operation })),
  );
  fill(byId("version"), [`version ${info.version}`]);
  fill(byId("tokens"), [...prose(components.securitySchemes.token.description), "."]);
  fill(byId("contents"), routes.map(({ method, path, operation }) => element("a", { href: `#${operation.operationId}` }, ...heading(method, path))));
  fill(byId("routes"), routes.map(route));
  fill(byId("types"), Object.entries(components.schemas).map(type));
  if (location.hash) location.replace(location.hash); // its target exists only now
}

get("openapi.json").then(show, (error) => fill(byId("routes"), [span("problem", `The routes cannot be read: ${failure(error)}.`)]));
