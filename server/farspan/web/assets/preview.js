// Sends the transcript in the form to the server, and shows what compaction would make of it.

import { byId, say } from "./dom.js";
import { view } from "./preview_view.js";
import { ask } from "./server.js";
import { requestOf } from "./transcripts.js";
import { whole } from "./units.js";
import { textOf } from "./uploads.js";

// A browser takes seconds to lay out a longer text in a field.
const MOST_SHOWN_CHARS = 100_000;
const form = byId("transcript"), field = byId("text"), PLACEHOLDER = field.placeholder;
let held = "", inFlight = null;

async function transcript() {
  const [file] = byId("file").files;
  const text = file ? await textOf(file) : held || field.value;
  if (text === null) throw new Error(`${file.name} is not a text file.`);
  return text;
}

async function answer(signal) {
  const body = requestOf(await transcript()), window = byId("window").value.trim();
  if (byId("policy").value) body.farspan = { ...body.farspan, compaction: byId("policy").value };
  const reply = await ask(`v1/compaction/preview${window && `?${new URLSearchParams({ window })}`}`, { body, signal });
  return view(await reply.json());
}

function show(nodes, error) {
  byId("answer").replaceChildren(...nodes);
  say("refusal", error);
  byId("empty").hidden = Boolean(error || nodes.length);
  form.querySelector("button").textContent = "Preview";
  byId("answer").classList.remove("stale");
}

// A newer question ends the work on an older one.
async function refresh() {
  inFlight?.abort();
  const { signal } = (inFlight = new AbortController());
  form.querySelector("button").textContent = "Working…";
  byId("answer").classList.add("stale");
  const [nodes, error] = await answer(signal).then((shown) => [shown, null], (fault) => [[], fault.message]);
  if (!signal.aborted) show(nodes, error);
}

function hold(text) {
  held = text;
  field.placeholder = text ? `${whole(text.length)} characters were pasted: too many to show here.` : PLACEHOLDER;
}

// Typing, pasting or choosing a file clears the other inputs.
field.addEventListener("paste", (event) => {
  const text = event.clipboardData.getData("text/plain");
  if (text.length <= MOST_SHOWN_CHARS) return;
  event.preventDefault();
  field.value = byId("file").value = "";
  hold(text);
});
field.addEventListener("input", () => { byId("file").value = ""; hold(""); });
byId("file").addEventListener("change", () => { field.value = ""; hold(""); refresh(); });
form.addEventListener("submit", (event) => { event.preventDefault(); refresh(); });
form.addEventListener("reset", () => { inFlight?.abort(); hold(""); show([], null); });
