// Fetches each page with the session's key, without which the cookie opens nothing. Then keeps each part that is marked
// data-live current, without losing what the reader has opened, focused or selected.
"use strict";

const PERIOD_MS = 2000;
const PATIENCE_MS = 5000;
const FOCUSABLE = "a, summary, button";
const KEY = "epochgate-session-key";
const served = new Map();
let heardAt = new Date();

function fetchPage(key, options) {
  return fetch(location.href, { headers: key ? { [KEY]: key } : {}, ...options });
}

async function parse(response) {
  return new DOMParser().parseFromString(await response.text(), "text/html");
}

// Puts the page that was asked for in place of the sign-in form, if `key` opens it. Any site can link to us with a key
// of its own, so only one that works is kept.
async function resume(key) {
  const response = key && (await fetchPage(key).catch(() => null));
  const page = response && (await parse(response));
  if (!page?.querySelector("[name=form_token]")) return false;
  localStorage.setItem(KEY, key);
  document.title = page.title;
  document.body.replaceChildren(...page.body.childNodes);
  return true;
}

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
  const banner = document.getElementById("lost");
  if (banner.textContent !== text) banner.textContent = text;
  document.body.classList.toggle("stale", Boolean(trouble));
}

async function refresh() {
  try {
    const response = await fetchPage(localStorage.getItem(KEY), { signal: AbortSignal.timeout(PATIENCE_MS) });
    if (response.status === 401) return say("You are no longer signed in; load the page again.");
    if (!response.ok) return say(`The process answers ${response.status}; load the page again to see why.`);
    const page = await parse(response);
    for (const part of served.keys()) update(part, page.getElementById(part.id));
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

const givenKey = /^#key=([\w-]+)$/.exec(location.hash)?.[1];
if (givenKey) history.replaceState(null, "", location.pathname + location.search);
// Before anything is drawn, so that the form does not flash by.
document.documentElement.classList.add("resuming");

document.addEventListener("DOMContentLoaded", async () => {
  try {
    if (document.querySelector("[data-resume]") && !(await resume(givenKey))) await resume(localStorage.getItem(KEY));
  } finally {
    document.documentElement.classList.remove("resuming");
    document.querySelector("[autofocus]")?.focus();
  }
  for (const part of document.querySelectorAll("[data-live]")) served.set(part, part.innerHTML);
  if (served.size) setTimeout(keepCurrent, PERIOD_MS);
});
