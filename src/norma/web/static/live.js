// Keeps the page up with the journal, and sends answers to waiting calls.
import { morph } from "./morph.js";

const main = document.querySelector("main");
const pulse = document.querySelector(".pulse");

function report(text, tone) {
  if (pulse.textContent !== text) pulse.textContent = text;
  pulse.className = `pulse ${tone}`;
}

async function refresh() {
  const response = await fetch(location.href, { headers: { "Norma-Version": main.dataset.version } });
  if (response.status === 204) return;
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const root = document.documentElement;
  const following = scrollY > 0 && scrollY + innerHeight > root.scrollHeight - 40;
  morph(main, page.querySelector("main"));
  if (following && main.querySelector(".run")) scrollTo(0, root.scrollHeight);
}

async function watch() {
  const start = performance.now();
  try {
    if (!document.hidden) await refresh();
    report("Live", "good");
  } catch {
    report("Disconnected", "bad");
  }
  // A page that is slow to draw is asked for less often.
  setTimeout(watch, Math.max(1000, 4 * (performance.now() - start)));
}

// A card that has only just come under the pointer was not read, as after a double click.
let settled = 0;

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  event.preventDefault();
  if (performance.now() < settled) return;
  settled = Infinity;
  try {
    const body = new URLSearchParams(new FormData(form, event.submitter));
    const response = await fetch(form.action, { method: "POST", body });
    if (!response.ok) alert(`Not sent: ${await response.text()}`);
    await refresh();
  } catch {
    alert("Not sent: norma ui is no longer running.");
  }
  settled = performance.now() + 500;
});

document.addEventListener("keydown", (event) => {
  const search = document.querySelector("[type=search]");
  if (event.key === "/" && search && event.target !== search) {
    event.preventDefault();
    search.select();
  }
});

if (!location.hash) document.querySelector("details[open]")?.scrollIntoView({ block: "center" });
if ("version" in main.dataset) watch();
