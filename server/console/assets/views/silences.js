// The silences in force.

import { endSilence, silence } from "../actions.js";
import { read } from "../api.js";
import { h } from "../dom.js";
import { date, until } from "../format.js";
import { button, code, heading, loaded, moment, note, table } from "../parts.js";

export const title = "Silences";

export const load = () => [read("silences")];

const matchersOf = ({ matchers }) => Object.entries(matchers).map(([name, value]) => `${name}=${value}`);

export function draw([silences]) {
  return [
    heading(title, "A silenced alert is recorded, but not sent.", h("button.primary", { onclick: silence() }, "New silence")),
    h("div.card", null, loaded(silences, ({ items }) => table(items, (item) => item.id, [
      ["Matches", (item) => matchersOf(item).map((matcher) => h("div", null, code(matcher))), "lead"],
      ["Comment", (item) => [item.comment && h("bdi", null, item.comment), note("made ", moment(item.created))], "wide"],
      ["Ends in", (item) => [until(item.until), note(date(item.until))]],
      ["Action", (item) => button("End now", endSilence(item.id), `End now: ${matchersOf(item).join(", ")}`), "action"],
    ], "Nothing is silenced."))),
  ];
}
