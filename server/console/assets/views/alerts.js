// Firing and past alerts, a page at a time.

import { silence } from "../actions.js";
import { read } from "../api.js";
import { sparkline } from "../charts.js";
import { h } from "../dom.js";
import { ago, counted, now, number, since, span, until } from "../format.js";
import { badge, button, heading, link, loaded, moment, note, pager, partsOf, subject, subjectText, table } from "../parts.js";
import { ruleName, rulesOf } from "./rules.js";

export const title = "Alerts";

export const load = ({ state, rule, after }) => [read("alerts", { state, rule, after, limit: 50 })];

export function draw([page], parameters, nodes) {
  const { state, rule } = parameters;
  const resolved = state === "resolved";
  const tab = (text, to, current) => h("a", { href: link("alerts", { state: to, rule }), "aria-current": current && "true" }, text);
  const names = new Set([...rulesOf(nodes).map(({ name }) => name), rule].filter(Boolean));
  const onchange = (event) => (location.hash = link("alerts", { state, rule: event.target.value }));
  return [
    heading(title, !page.error && `${counted(page.open, "alert")} firing`,
      h("select", { "aria-label": "Rule", onchange }, ["", ...names].map((name) =>
        h("option", { key: `${name} ${rule}`, value: name, selected: name === (rule ?? "") }, name || "Every rule"))),
      h("nav.switch", { "aria-label": "State" }, tab("Firing", "", !resolved), tab("Resolved", "resolved", resolved))),
    h("div.card", null, loaded(page, ({ items }) => [alertTable(items, resolved), pager("alerts", parameters, page)])),
  ];
}

export const reasons = { recovered: "Recovered", no_data: "No data", rule_changed: "Rule changed" };
export const alertRule = (alert) => ruleName({ name: alert.rule, scope: alert.scope }) + (alert.level ? ` at ${alert.level}` : "");
export const lasted = (alert) => span(Date.parse(alert.resolved_at) - Date.parse(alert.started_at));
export const lastBreach = ({ breached_at: at }) => note(now() - Date.parse(at) < 2000 ? "breaching now" : `last breach ${ago(at)}`);

export function silenceButton(alert) {
  const matchers = { rule: alert.rule, ...(alert.scope && { scope: alert.scope }), ...partsOf(alert.subject) };
  return button("Silence", silence(matchers), `Silence ${alert.rule} for ${subjectText(alert.subject)}`);
}

export const marks = (alert) => [
  alert.lane === "critical" && badge("critical", alert.resolved_at ? "plain" : "bad"),
  alert.dry_run && badge("dry run"),
  alert.silenced_until && badge(`silenced ${until(alert.silenced_until)}`),
];

// measure words a count and its limit.
export function measure({ ratio, threshold, window, distinct }, count) {
  if (ratio) return [`${number(ratio.failing)} of ${number(ratio.total)} failing`, `limit ${ratio.over} in ${window}`];
  const amount = distinct === "ip" ? counted(count, "address", "addresses") : counted(count, distinct ?? "request");
  return [amount, `limit ${number(threshold)} in ${window}`];
}

function countCell(alert) {
  const [count, limit] = measure(alert, alert.resolved_at ? alert.peak : alert.count);
  return [h("strong", null, count), note(limit)];
}

export function alertTable(alerts, resolved, about = "") {
  const when = resolved
    ? [["Resolved", (alert) => [moment(alert.resolved_at), note(`${reasons[alert.reason]} after ${lasted(alert)}`)]]]
    : [
      ["Firing for", (alert) => [moment(alert.started_at, since(alert.started_at)), lastBreach(alert)]],
      ["Action", silenceButton, "action"],
    ];
  return table(alerts, (alert) => alert.id, [
    ["Who", (alert) => subject(alert.subject, link(`alerts/${alert.id}`)), "lead"],
    ["Rule", (alert) => h("div.tags", null, h("bdi", null, alertRule(alert)), marks(alert))],
    [resolved ? "Peak" : "Count", countCell],
    ["Trend", sparkline, "trend"],
    ...when,
  ], resolved ? `No past alerts${about}.` : `No alerts${about} are firing.`);
}
