import { all, change, keepingFocus, one, parsed, poll, refuse, request, tell } from "./common.js";

const REFRESH_MS = 3000; // while a search runs

const currentRound = () => one("#rounds").dataset.round;
const atOnce = (work) => work().catch(refuse);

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
  if (number === previews) keepingFocus(() => (one("#preview").innerHTML = html)); // else a later tick has overtaken it
  lockWhileSearching();
}

function lockWhileSearching() {
  const busy = one("#search").dataset.state !== "idle";
  for (const button of all("[data-when-idle]")) button.disabled = busy;
  one("#narrow").disabled = busy || !one("#decision").dataset.ready;
}

async function load(details) {
  details.ariaBusy = "true";
  try {
    one(":scope > div", details).innerHTML = await request(details.dataset.load);
  } finally {
    details.ariaBusy = null;
  }
}

async function refreshOverview() {
  const fresh = parsed(await request("overview"));
  const sameRound = one("#rounds", fresh).dataset.round === currentRound();
  const ticked = sameRound ? restrictions() : [];
  const reload = [];
  keepingFocus(() => {
    for (const old of all(".loop details[open], #leaderboard details[open]")) {
      const details = fresh.getElementById(old.id);
      if (!details || (!sameRound && old.closest(".choice"))) continue;
      details.open = true;
      one(":scope > div", details).replaceWith(one(":scope > div", old));
      if (old.closest(".choice")) reload.push(details);
    }
    // The choices keep their order, as someone may be ticking them.
    if (sameRound) one("#choices", fresh)?.append(...all(".choice").map(({ id }) => fresh.getElementById(id)));
    if (ticked.length) one("#preview", fresh).replaceWith(one("#preview"));
    if (one("#result") && one("#result").dataset.model === one("#result", fresh)?.dataset.model) {
      one("#result", fresh).replaceWith(one("#result"));
    }
    one("main").replaceChildren(fresh);
    ticked.forEach(tick);
    lockWhileSearching();
  });
  await Promise.all([...reload.map(load), ticked.length && preview()]);
}

let shown = { version: one("#search").dataset.version, at: Date.now(), controls: one("#controls").innerHTML };
async function update(force) {
  const fresh = one("#search", parsed(await request("search")));
  const { state, version } = fresh.dataset;
  const controls = one("#controls", fresh).innerHTML;
  // The form is left alone unless it has changed, as someone may be typing in it.
  if (controls !== shown.controls) keepingFocus(() => one("#controls").replaceWith(one("#controls", fresh)));
  shown.controls = controls;
  one("#progress").replaceWith(one("#progress", fresh));
  one("#search").dataset.state = state;
  lockWhileSearching();
  if (force || (version !== shown.version && (state === "idle" || Date.now() - shown.at > REFRESH_MS))) {
    await refreshOverview();
    Object.assign(shown, { version, at: Date.now() });
  }
}

function send(path, body, then) {
  change(async () => {
    await request(path, { round: currentRound(), ...body });
    await update(Boolean(then));
    if (then) then();
  });
}

function showRounds() {
  one("#rounds").scrollIntoView({ block: "nearest" });
  one("#rounds").focus({ preventScroll: true });
}

async function exportModel(button) {
  button.disabled = true;
  one("#exported").textContent = "Exporting…";
  const html = await request("export", {}).catch(refuse);
  one("#exported").innerHTML = html ?? "";
  button.disabled = false;
}

document.addEventListener("click", ({ target, detail }) => {
  if (detail > 1) return;
  tell("");
  const button = target.closest("button");
  if (button?.dataset.keep) tick(button.dataset.keep);
  if (button?.id === "reset") for (const box of all(".choice input")) box.checked = true;
  if (button?.dataset.keep || button?.id === "reset") atOnce(preview);
  if (button?.id === "narrow") send("narrow", { keep: restrictions() }, showRounds);
  if (button?.id === "undo") send("undo", {}, showRounds);
  if (button?.id === "survey") send("survey", { survey: Number(button.dataset.survey) });
  if (button?.id === "stop") send("stop");
  if (button?.id === "export") exportModel(button);
});

document.addEventListener("submit", (event) => {
  event.preventDefault();
  const keep = restrictions();
  send("start", { keep, ...Object.fromEntries(new FormData(event.target)) }, keep.length && showRounds);
});

document.addEventListener("keydown", ({ key, target }) => {
  if (key === "Enter" && target.matches(".choice input")) one("#narrow").focus();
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

lockWhileSearching();
poll(update);
