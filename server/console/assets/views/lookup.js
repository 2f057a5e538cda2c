// Where one key, address, customer or route stands. A raw key is sent once, in a body; from then on the
// page and its address know only the fingerprint.

import { silence } from "../actions.js";
import { call, read } from "../api.js";
import { meter, shape } from "../charts.js";
import { h } from "../dom.js";
import { button, card, field, form, heading, link, loaded, note, partsOf, subject, table } from "../parts.js";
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
  return [found, alertsOf("firing"), alertsOf("resolved")];
}

async function submit(asked, element) {
  const found = await call("POST", "lookup", asked);
  element.reset();
  location.hash = link("lookup", found.subject);
}

export function draw([found, firing, resolved], { key, ip, customer, route }, nodes) {
  return [
    heading(title, "Fill in any of these. A raw key is turned into its fingerprint, and is not kept."),
    form({ class: "card search" }, submit,
      field("Key or fingerprint", "key", { value: found?.subject?.key ?? key }),
      field("Address", "ip", { value: ip }),
      field("Customer", "customer", { value: customer }),
      field("Route", "route", { value: route }),
      h("button.primary", null, "Look up")),
    found && h("section.card", { "aria-label": "Counts now" }, loaded(found, () => counts(found, nodes))),
    firing && card("Firing", null, loaded(firing, ({ items }) => alertTable(items, false))),
    resolved && card("Latest past alerts", null, loaded(resolved, ({ items }) => alertTable(items, true))),
  ];
}

function counts({ subject: asked, usage }, nodes) {
  const rules = byRule(rulesOf(nodes));
  const rows = usage.map((one) => {
    const rule = rules.get(one.rule_id) ?? { name: one.rule, levels: [] };
    return { ...one, ...standing(one, rule), rule };
  });
  return [
    h("header", null, subject(Object.assign({}, ...usage.map((one) => one.subject), asked)), button("Silence", silence(partsOf(asked)))),
    table(rows, (row) => row.rule_id, [
      ["Rule", ({ rule }) => [h("strong", null, ruleName(rule)), note(rule.levels.at(-1)?.alerts_on)], "lead"],
      ["Now", (row) => row.words],
      ["Window", (row) => shape(row.shape), "trend"],
      ["Share of the limit", (row) => meter(row.share), "gauge"],
    ], "No rule counts by this alone. A rule that counts by key and route, say, needs both."),
  ];
}
