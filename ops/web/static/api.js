// Calls to the worker. Addresses are relative, so the page also works under a proxy's path.

const PATIENCE_MS = 10_000; // longer than /status takes when the engine is stuck

class Refusal extends Error {}

export const storedToken = () => sessionStorage.getItem("token");
export const storeToken = (token) => sessionStorage.setItem("token", token);

/** Leaves out empty values, and repeats the name for each value of an array. */
export function parameters(values) {
  const pairs = Object.entries(values).flatMap(([name, value]) => [value].flat().map((one) => [name, one]));
  return new URLSearchParams(pairs.filter(([, value]) => value != null && value !== ""));
}

/** Tells the window `tokenrefused` if the token is missing, wrong or of too narrow a scope. */
export async function send(path, query = {}, patience = PATIENCE_MS) {
  const token = storedToken();
  const response = await fetch(`${path}?${parameters(query)}`, {
    headers: token ? { Authorization: `Bearer ${token}` } : {},
    signal: AbortSignal.timeout(patience),
  });
  if (response.ok) return response;
  const needsAnother = response.status === 401 || (response.status === 403 && token);
  if (needsAnother && token === storedToken()) dispatchEvent(new Event("tokenrefused"));
  const body = await response.json().catch(() => null); // a proxy's errors are not JSON
  throw new Refusal(body?.error?.message ?? `the answer was ${response.status} ${response.statusText}`);
}

export const get = async (...call) => (await send(...call)).json();

/** Why a call failed, for people. */
export const failure = (error) => (error instanceof Refusal ? error.message : "the worker does not answer");
