// Turns the form into a question for the server, and keeps it in the address so that it can be shared.

import { byId, say } from "./dom.js";
import { view } from "./plan_view.js";
import { ask } from "./server.js";
import { textOf } from "./uploads.js";

const form = byId("question"), fields = [...form.elements].filter((field) => field.name);
const BARE = ["layers", "kv_heads", "head_size", "heads", "parameters"];
const UNWANTED = /\/(\.|node_modules\/|__pycache__\/)/;
let choices = null, latest = 0;

const call = async (path, body) => (await ask(`v1/plan${path}`, { body })).json();

function typed() {
  const entries = fields.flatMap((field) => {
    if (field.type === "checkbox") return field.checked === field.defaultChecked ? [] : [[field.name, field.checked]];
    return field.value.trim() ? [[field.name, field.value.trim()]] : [];
  });
  return Object.fromEntries(entries);
}

function fill(values) {
  for (const field of fields.filter(({ name }) => name in values)) {
    const value = String(values[field.name]);
    if (field.options && ![...field.options].some((option) => option.value === value)) field.add(new Option(value));
    if (field.type === "checkbox") field.checked = value === "true";
    else field.value = value;
    field.closest("details").open = true;
  }
}

async function uploads() {
  const [config] = byId("config").files;
  const files = [...byId("files").files, ...byId("folder").files].filter((file) => !UNWANTED.test(file.webkitRelativePath));
  const texts = await Promise.all(files.map(async (file) => [file.webkitRelativePath || file.name, await textOf(file)]));
  return {
    ...(config && { model: config.name, config: (await textOf(config)) ?? "" }),
    ...(texts.length && { files: Object.fromEntries(texts) }),
  };
}

async function loadChoices() {
  choices = await call("/choices");
  const { gpu, kv_dtype: kvDtype, model } = form.elements;
  gpu.append(new Option(choices.live ? "this server's" : "H100 80GB (default)", ""), ...choices.gpus.map(({ name }) => new Option(name)));
  kvDtype.append(...choices.kv_dtypes.slice(1).map((name) => new Option(name)));
  model.placeholder = choices.model ?? model.placeholder;
  byId("dashboard").hidden = !choices.live;
  byId("suffixes").textContent = `${choices.suffixes}.`;
  fill(location.hash ? Object.fromEntries(new URLSearchParams(location.hash.slice(1))) : choices.form);
}

async function answer() {
  if (!choices) await loadChoices();
  history.replaceState(null, "", `#${new URLSearchParams(typed())}`);
  const question = { ...typed(), ...(await uploads()) };
  if (!choices.model && !question.model && !BARE.some((name) => name in question)) return [];
  return view(await call("?shown=true", question), (values) => { fill(values); refresh(); });
}

// An answer that a newer question has overtaken is dropped.
async function refresh() {
  const mine = ++latest;
  byId("answer").classList.add("stale");
  const [shown, error] = await answer().then((nodes) => [nodes, null], (fault) => [[], fault.message]);
  if (mine !== latest) return;
  byId("answer").replaceChildren(...shown);
  byId("answer").classList.remove("stale");
  say("error", error);
  byId("empty").hidden = Boolean(error || shown.length);
}

// Naming the model in one input clears the others.
function forgetOtherModels({ name, id, value }) {
  const ways = [[form.elements.model], [byId("config")], BARE.map((key) => form.elements[key])];
  const used = ways.find((way) => way.some((field) => field.name === name && field.id === id));
  if (used && value) ways.filter((way) => way !== used).flat().forEach((field) => { field.value = ""; });
}

form.addEventListener("change", (event) => { forgetOtherModels(event.target); refresh(); });
form.addEventListener("submit", (event) => { event.preventDefault(); refresh(); });
form.addEventListener("reset", () => {
  const key = byId("key").value;
  setTimeout(() => { byId("key").value = key; refresh(); });
});
refresh();
