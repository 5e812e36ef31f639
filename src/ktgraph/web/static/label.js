import { all, change, keepingFocus, one, parsed, poll, request, tell } from "./common.js";

let opensStudy = false;

function show(html) {
  const fresh = parsed(html);
  const budget = one("#budget", fresh);
  if (budget && one("#budget")) budget.value = one("#budget").value;
  keepingFocus(() => one("#desk").replaceWith(fresh));
  if (opensStudy && one("#desk").dataset.study) location.assign("study");
}

const send = (path, body = {}) => change(async () => show(await request(path, body)));

function give(label) {
  if (!one("#shown img")?.complete) return; // nobody has seen it yet
  document.activeElement.blur();
  send("give", { id: one("#desk").dataset.image, label });
}

document.addEventListener("click", ({ target, detail }) => {
  const button = target.closest("button");
  if (!button || detail > 1) return;
  tell("");
  if ("label" in button.dataset) give(button.dataset.label);
  if (button.id === "none") give(null);
  if (button.id === "take-back" || button.id === "ignore-folders") send(button.id);
});

document.addEventListener("submit", (event) => {
  event.preventDefault();
  const { label, budget } = Object.fromEntries(new FormData(event.target));
  if (event.target.id === "new") return give(label);
  change(async () => {
    const html = await request("search-labels", { budget });
    opensStudy = true;
    show(html);
  });
});

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (key === "Escape") target.blur();
  if (event.repeat || event.ctrlKey || event.metaKey || event.altKey || target.matches("input")) return;
  if (key === " " && target.matches("button")) return;
  const button = key === " " ? one(".guess") : all("[data-key]").find((each) => each.dataset.key === key.toLowerCase());
  const field = key.toLowerCase() === "n" && one("#name");
  if (button || field) event.preventDefault();
  if (field) field.focus();
  button?.click();
});

poll(async () => {
  const isTyping = document.activeElement.matches("input") && one("#desk").dataset.image;
  if (one("#desk").dataset.waits && !isTyping) show(await request("desk"));
});
