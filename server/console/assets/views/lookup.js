// Where one key, address, customer or route stands. A raw key is sent once, in a body; from then on the
// page and its address know only the fingerprint.

import { silence } from "../actions.js";
import { call, read } from "../api.js";
import { meter, shape } from "../charts.js";
import { h } from "../dom.js";
import { button, card, code, field, form, heading, link, loaded, note, partsOf, subject, subjectText, table } from "../parts.js";
import { alertTable } from "./alerts.js";
import { byRule, ruleName, rulesOf, standing } from "./rules.js";

export const title = "Look up";

export function load({ key, ip, customer, route }) {
  if (!(key || ip || customer || route)) return [];
  const found = read("lookup", {}, { key, ip, customer, route });
  const alertsOf = async (state) => {
    const fingerprint = (await found).subject?.key;
    return fingerprint && read("alerts", { state, key: fingerprint, limit: 20 });
  };
  return [found, read("top"), alertsOf("firing"), alertsOf("resolved")];
}

async function submit(asked, element) {
  const found = await call("POST", "lookup", asked);
  element.reset();
  location.hash = link("lookup", found.subject);
}

export function draw([found, top, firing, resolved], { key, ip, customer, route }, nodes) {
  return [
    heading(title, "Fill in any of these. A raw key is turned into its fingerprint, and is not kept."),
    form({ class: "card search" }, submit,
      field("Key or fingerprint", "key", { value: found?.subject?.key ?? key }),
      field("Address", "ip", { value: ip }),
      field("Customer", "customer", { value: customer }),
      field("Route", "route", { value: route }),
      h("button.primary", null, "Look up")),
    found && h("section.card", { "aria-label": "Counts now" }, loaded(found, () => counts(found, top.items ?? [], nodes))),
    firing && card("Firing", null, loaded(firing, ({ items }) => alertTable(items, false, " about this key"))),
    resolved && card("Latest past alerts", null, loaded(resolved, ({ items }) => alertTable(items, true, " about this key"))),
  ];
}

// counts also shows the subject's busiest pairings in rules that count by more than was asked, such as key and route.
function counts({ subject: asked, usage: exact }, top, nodes) {
  const isPairing = (one) => !exact.some(({ rule_id: id }) => id === one.rule_id) && Object.keys(asked).every((part) => one.subject[part] === asked[part]);
  const usage = [...exact, ...top.filter(isPairing)];
  const others = (row) => Object.entries(partsOf(row.subject)).filter(([part]) => !asked[part]).map(([, value]) => code(value));
  const rules = byRule(rulesOf(nodes));
  const rows = usage.map((one) => {
    const rule = rules.get(one.rule_id) ?? { name: one.rule, levels: [] };
    return { ...one, ...standing(one, rule), rule };
  });
  return [
    h("header", null, subject(Object.assign({}, ...exact.map((one) => one.subject), asked)), button("Silence", silence(partsOf(asked)))),
    table(rows, (row) => row.rule_id + subjectText(row.subject), [
      ["Rule", (row) => [h("div.tags", null, h("strong", null, ruleName(row.rule)), others(row)), note(row.rule.levels.at(-1)?.alerts_on)], "lead"],
      ["Now", (row) => row.words],
      ["Window", (row) => shape(row.shape), "trend"],
      ["Share of the limit", (row) => meter(row.share), "gauge"],
    ], "No rule counts by this alone. A rule that counts by key and route, say, needs both."),
  ];
}
