// The server renders every view. The scripts fetch them, and keep the reader's place when they change.

export const POLL_MS = 1000;
export const OFFLINE = "The page has lost ktgraph ui. Is it still running?";
const FOCUSABLE = "a, button, input, summary, [tabindex]";

export const one = (selector, root = document) => root.querySelector(selector);
export const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);

export async function request(path, body) {
  const options = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(path, options).catch(() => Promise.reject(new Error(OFFLINE)));
  const text = await response.text();
  if (!response.ok) throw new Error(text);
  return text;
}

export function parsed(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  return template.content;
}

export function tell(text) {
  one("#message").textContent = sentence(text);
  one("#message").hidden = !text;
}

// A message about an option goes to its field, if the page has one.
export function refuse({ message }) {
  const [, name, reason] = message.match(/^--(\w+): (.*)/s) ?? [];
  const field = name && one(`#controls [name=${name}]`);
  if (!field) return tell(message);
  one("#refusal").textContent = sentence(reason);
  field.ariaInvalid = "true";
  field.focus();
}

document.addEventListener("input", ({ target }) => {
  if (!target.closest("#controls")) return;
  one("#refusal").textContent = "";
  for (const field of all("#controls input")) field.ariaInvalid = null;
});

// The focus goes to the same place in whatever replaces the nearest element that has an id.
export function keepingFocus(change) {
  const focused = document.activeElement;
  const home = focused.closest("[id]");
  const place = home && all(FOCUSABLE, home).indexOf(focused);
  change();
  const fresh = home && document.getElementById(home.id);
  if (fresh && document.activeElement !== focused) (all(FOCUSABLE, fresh)[place] ?? fresh).focus({ preventScroll: true });
}

// Updates take turns, so that an old answer never lands on top of a newer one.
let queue = Promise.resolve();
export const inTurn = (work) => (queue = queue.then(work).catch(refuse));

// A second click or key before the answer to the first is not meant.
let isChanging = false;
export async function change(work) {
  if (isChanging) return;
  isChanging = true;
  await inTurn(work);
  isChanging = false;
}

export async function poll(update) {
  await new Promise((resolve) => setTimeout(resolve, POLL_MS));
  await inTurn(async () => {
    if (!document.hidden) await update();
    if (one("#message").textContent === OFFLINE) tell("");
  });
  poll(update);
}
