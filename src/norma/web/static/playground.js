// Runs the program as it is typed. A draft lasts as long as its tab.
import { paint } from "./paint.js";

const field = document.querySelector("textarea");
const painted = document.querySelector(".painted");
const results = document.querySelector("#results");
const draft = `draft of ${field.dataset.example}`;
let timer, running;

async function run() {
  const { signal } = (running = new AbortController());
  try {
    const response = await fetch("evaluate", { method: "POST", body: field.value, signal });
    if (!response.ok) throw new Error(await response.text());
    const { html, faults } = await response.json();
    results.innerHTML = html; // The server has escaped all of the program's text.
    paint(painted, field.value, faults);
  } catch (error) {
    if (signal.aborted) return;
    results.textContent = `It was not run: ${error.message}`;
  }
  results.className = "";
}

function changed(delay) {
  running?.abort();
  clearTimeout(timer);
  timer = setTimeout(run, delay);
  results.className = "stale";
  paint(painted, field.value, []);
  sessionStorage.setItem(draft, field.value);
}

field.addEventListener("input", () => changed(350));

field.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.isComposing) return;
  event.preventDefault();
  const line = field.value.slice(0, field.selectionStart).split("\n").at(-1);
  document.execCommand("insertText", false, `\n${line.match(/^ */)[0]}`); // This way can be undone.
});

document.querySelector("#reset").addEventListener("click", () => {
  field.value = field.defaultValue;
  changed(0);
});

results.addEventListener("click", ({ target }) => {
  if (!target.dataset.line) return;
  const above = field.value.split("\n").slice(0, target.dataset.line - 1);
  field.selectionStart = field.selectionEnd = above.join("").length + above.length;
  field.focus({ preventScroll: true });
  painted.children[above.length]?.scrollIntoView({ block: "center" });
});

field.value = sessionStorage.getItem(draft) ?? field.value;
changed(0);
