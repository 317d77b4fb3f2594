// Keeps each part that is marked data-live current, without losing what the reader has opened, focused or selected.
"use strict";

const PERIOD_MS = 2000;
const PATIENCE_MS = 5000;
const FOCUSABLE = "a, summary, button";
const parts = [...document.querySelectorAll("[data-live]")];
const served = new Map(parts.map((part) => [part, part.innerHTML]));
const banner = document.getElementById("lost");
let heardAt = new Date();

function update(part, fresh) {
  const selection = getSelection();
  const isSelected = !selection.isCollapsed && part.contains(selection.anchorNode);
  if (!fresh || isSelected || served.get(part) === fresh.innerHTML) return;
  served.set(part, fresh.innerHTML);
  const nameOf = (element) => element.getAttribute("href") ?? element.parentElement.id;
  const focused = [...part.querySelectorAll(FOCUSABLE)].find((element) => element === document.activeElement);
  const focusedName = focused && nameOf(focused);
  for (const details of fresh.querySelectorAll("details")) {
    details.open = document.getElementById(details.id)?.open ?? details.open;
  }
  part.replaceChildren(...fresh.childNodes);
  if (focused) {
    [...part.querySelectorAll(FOCUSABLE)].find((element) => nameOf(element) === focusedName)?.focus({ preventScroll: true });
  }
}

function say(trouble) {
  const text = trouble ? `${trouble} This page is as it was at ${heardAt.toISOString().slice(11, 19)} UTC.` : "";
  if (banner.textContent !== text) banner.textContent = text;
  document.body.classList.toggle("stale", Boolean(trouble));
}

async function refresh() {
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE_MS) });
    if (response.status === 401) return say("You are no longer signed in; load the page again.");
    if (!response.ok) return say(`The process answers ${response.status}; load the page again to see why.`);
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    parts.forEach((part) => update(part, page.getElementById(part.id)));
    heardAt = new Date();
    say("");
  } catch {
    say("The connection to epochgate is lost; trying again.");
  }
}

async function keepCurrent() {
  if (!document.hidden) await refresh();
  setTimeout(keepCurrent, PERIOD_MS);
}

if (parts.length) setTimeout(keepCurrent, PERIOD_MS);
