// The server renders every view. This script fetches them, and keeps the reader's place when they change.

const POLL_MS = 1000;
const REFRESH_MS = 3000; // while a search runs

const one = (selector, root = document) => root.querySelector(selector);
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const currentRound = () => one("#rounds").dataset.round;
const OFFLINE = "The page has lost ktgraph ui. Is it still running?";

async function request(path, body) {
  const headers = { "Content-Type": "application/json", "X-Token": one("meta[name=token]").content };
  const options = body && { method: "POST", headers, body: JSON.stringify(body) };
  const response = await fetch(path, options).catch(() => Promise.reject(new Error(OFFLINE)));
  const text = await response.text();
  if (!response.ok) throw new Error(text);
  return text;
}

function parsed(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  return template.content;
}

function tell(text) {
  one("#message").textContent = text.charAt(0).toUpperCase() + text.slice(1);
  one("#message").hidden = !text;
}

function restrictions() {
  return all(".choice")
    .filter((choice) => one("input:not(:checked)", choice))
    .map((choice) => `${choice.dataset.choice}=${all("input:checked", choice).map((box) => box.value)}`);
}

function tick(restriction) {
  const [, name, values] = restriction.match(/^([^=]*)=(.*)$/s);
  const choice = all(".choice").find((each) => each.dataset.choice === name);
  for (const box of all("input", choice)) box.checked = values.split(",").includes(box.value);
}

let previews = 0;
async function preview() {
  const number = ++previews;
  const html = await request("preview", { keep: restrictions() });
  if (number === previews) one("#preview").innerHTML = html; // else a later tick has overtaken it
  lockWhileSearching();
}

function lockWhileSearching() {
  const busy = one("#search").dataset.state !== "idle";
  for (const button of all("#narrow, #undo")) {
    button.disabled = busy || (button.id === "narrow" && !one("#decision").dataset.ready);
    button.title = busy ? "Stop the search first" : "";
  }
}

async function load(details) {
  one(":scope > div", details).innerHTML = await request(details.dataset.load);
}

async function refreshOverview() {
  const fresh = parsed(await request("overview"));
  const sameRound = one("#rounds", fresh).dataset.round === currentRound();
  const ticked = sameRound ? restrictions() : [];
  const focused = document.activeElement;
  const reload = [];
  for (const old of all("details[open]")) {
    const details = fresh.getElementById(old.id);
    if (!details || (!sameRound && old.closest(".choice"))) continue;
    details.open = true;
    if (details.dataset.load) one(":scope > div", details).replaceWith(one(":scope > div", old));
    if (old.closest(".choice")) reload.push(details);
  }
  if (ticked.length) one("#preview", fresh).replaceWith(one("#preview"));
  const focusedChoice = focused.closest(".choice")?.dataset.choice;
  one("main").replaceChildren(fresh);
  ticked.forEach(tick);
  all(".choice input")
    .find((box) => box.value === focused.value && box.closest(".choice").dataset.choice === focusedChoice)
    ?.focus({ preventScroll: true });
  lockWhileSearching();
  await Promise.all([...reload.map(load), ticked.length && preview()]);
}

let shown = { version: one("#search").dataset.version, at: Date.now(), controls: one("#controls").innerHTML };
async function update(force) {
  const fresh = one("#search", parsed(await request("search")));
  const { state, version } = fresh.dataset;
  const controls = one("#controls", fresh).innerHTML;
  // The form is left alone unless it has changed, as someone may be typing in it.
  if (controls !== shown.controls) one("#controls").replaceWith(one("#controls", fresh));
  shown.controls = controls;
  one("#progress").replaceWith(one("#progress", fresh));
  one("#search").dataset.state = state;
  lockWhileSearching();
  if (force || (version !== shown.version && (state === "idle" || Date.now() - shown.at > REFRESH_MS))) {
    await refreshOverview();
    Object.assign(shown, { version, at: Date.now() });
  }
}

// Updates take turns, so that an old answer never lands on top of a newer one.
let queue = Promise.resolve();
const inTurn = (work) => (queue = queue.then(work).catch((error) => tell(error.message)));
const atOnce = (work) => work().catch((error) => tell(error.message));

function change(path, body, force) {
  inTurn(async () => {
    await request(path, body);
    await update(force);
  });
}

document.addEventListener("click", (event) => {
  tell("");
  const button = event.target.closest("button");
  if (button?.dataset.keep) tick(button.dataset.keep);
  if (button?.id === "reset") for (const box of all(".choice input")) box.checked = true;
  if (button?.dataset.keep || button?.id === "reset") atOnce(preview);
  if (button?.id === "narrow") change("narrow", { round: currentRound(), keep: restrictions() }, true);
  if (button?.id === "undo") change("undo", { round: currentRound() }, true);
  if (button?.id === "stop") change("stop", {});
});

document.addEventListener("submit", (event) => {
  event.preventDefault();
  change("start", Object.fromEntries(new FormData(event.target)));
});

document.addEventListener("change", (event) => {
  const choice = event.target.closest(".choice");
  if (!choice) return;
  if (!one("input:checked", choice)) {
    event.target.checked = true;
    tell(`Keep at least one value of ${choice.dataset.choice}.`);
  }
  atOnce(preview);
});

document.addEventListener(
  "toggle",
  ({ target }) => {
    if (target.open && target.dataset.load && !one(":scope > div > *", target)) atOnce(() => load(target));
  },
  true,
);

async function poll() {
  await inTurn(async () => {
    if (!document.hidden) await update();
    if (one("#message").textContent === OFFLINE) tell("");
  });
  setTimeout(poll, POLL_MS);
}

lockWhileSearching();
setTimeout(poll, POLL_MS);
