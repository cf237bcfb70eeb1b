// Shows a preview: the totals, the memory, and what happened to each message, a page at a time.

import { bar } from "./charts.js";
import { card, html } from "./dom.js";
import { whole } from "./units.js";

const FATES = ["kept", "shortened", "folded", "dropped"], PAGE = 100;
const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;

export function view({ report, outcomes, memory, recalled }) {
  const rows = outcomes.map((outcome, index) => ({ ...outcome, index }));
  const groups = FATES.map((fate) => [fate, rows.filter((row) => row.fate === fate)])
    .filter(([fate, group]) => fate !== "dropped" || group.length);
  const block = (title, text) => text && html("details", {}, html("summary", {}, title), html("pre", {}, text));
  return [
    html("div", { id: "verdict", class: "banner good", role: "status" },
      report.compacted ? changed(report, groups) : unchanged(report),
      block("The memory, which stands in for what has gone", memory),
      block("Passages that were recalled", recalled.join("\n\n"))),
    card("Messages", browser([["all", rows], ...groups])),
  ];
}

function unchanged({ tokens_after: tokens, window }) {
  return [
    html("strong", {}, `Unchanged: ${counted(tokens, "token")} in a window of ${whole(window)}`),
    html("p", { class: "remark" }, "Give a smaller window to see it compacted."),
  ];
}

function changed(report, groups) {
  const stages = report.stages.map(({ name, tokens_before: before, tokens_after: after }) => (
    `${name} ${after > before ? "adds" : "removes"} ${whole(Math.abs(before - after))}`));
  const sent = groups.map(([fate, rows]) => [fate, rows.reduce((sum, row) => sum + row.tokens_before, 0)]);
  return [
    html("strong", {}, `${whole(report.tokens_before)} tokens become ${whole(report.tokens_after)}, in a window of ${whole(report.window)}`),
    html("p", { class: "remark" }, `${counted(report.compactions, "compaction")}: ${stages.join(", ")}. `,
      `The memory takes ${counted(report.memory_tokens, "token")}. It leaves out ${counted(report.user_messages_left_out, "user message")}, `,
      `${counted(report.commitments_left_out, "likely order")} and ${counted(report.standing_left_out, "token")} of standing context.`),
    bar("The tokens that were sent, by their fate", sent, (tokens) => `(${counted(tokens, "token")} as sent)`),
  ];
}

// groups: [[name, rows]]
function browser(groups) {
  const choices = html("div", { class: "choices" }), list = html("div", { id: "outcomes" });
  const show = (chosen, start) => {
    const rows = groups[chosen][1], end = Math.min(start + PAGE, rows.length);
    filters.forEach((filter, i) => { filter.className = i === chosen ? "" : "plain"; filter.ariaPressed = i === chosen; });
    place.textContent = `${whole(start + 1)} to ${whole(end)} of ${whole(rows.length)}`;
    const starts = [0, start - PAGE, start + PAGE, PAGE * Math.floor((rows.length - 1) / PAGE)];
    turns.forEach((turn, i) => {
      Object.assign(turn, { hidden: rows.length <= PAGE, disabled: i < 2 ? !start : end === rows.length });
      turn.onclick = () => show(chosen, starts[i]);
    });
    list.replaceChildren(...rows.slice(start, end).map(outcomeView));
    list.scrollTop = 0;
  };
  const button = (text) => html("button", { type: "button", class: "plain" }, text);
  const filters = groups.map(([name, rows], i) => (
    Object.assign(button(`${name} ${whole(rows.length)}`), { disabled: !rows.length, onclick: () => show(i, 0) })));
  const place = html("span", { class: "hint" }), turns = ["First", "Earlier", "Later", "Last"].map(button);
  choices.append(...filters, place, ...turns);
  show(0, 0);
  return [choices, list];
}

function outcomeView({ index, role, voice, fate, stage, excerpt, shortened, tokens_before: before, tokens_after: after }) {
  const side = (title, text) => html("div", {}, html("p", { class: "hint" }, title), html("pre", {}, text || "(empty)"));
  const taken = voice === "tool" && role !== "tool" ? ", and taken for tool output" : "";
  return html("details", { class: "outcome" },
    html("summary", {},
      html("span", { class: "remark" }, String(index)),
      html("span", { class: `fate series-${FATES.indexOf(fate)}` }, fate),
      html("span", { class: "remark" }, role),
      html("span", {}, excerpt.slice(0, 200)),
      html("span", { class: "remark", title: "tokens" }, fate === "kept" ? whole(before) : `${whole(before)} → ${whole(after)}`)),
    html("div", { class: "sides" }, side(`As sent${taken}`, excerpt), stage && side(`After the ${stage} stage`, shortened)));
}
