// One alert: its count against the limit, where to look next, and who was told.

import { read } from "../api.js";
import { plot, shape } from "../charts.js";
import { h } from "../dom.js";
import { date, number, sentence, since } from "../format.js";
import { badge, card, code, facts, heading, link, loaded, note, pager, partsOf, subjectText } from "../parts.js";
import { alertRule, lastBreach, lasted, marks, measure, reasons, silenceButton } from "./alerts.js";
import { deliveryTable } from "./delivery.js";

export const title = "Alert";

export const load = ({ id, after }) => [
  read(`alerts/${encodeURIComponent(id)}`),
  read("deliveries", { topic: `alert.${id}`, after, limit: 25 }),
];

export function draw([alert, deliveries], { id, after }) {
  if (alert.error) return heading("This alert cannot be shown", sentence(alert.error.message));
  const parts = partsOf(alert.subject);
  const state = alert.resolved_at ? badge("resolved", "good") : badge("firing", "solid");
  const unsent = alert.dry_run ? "This rule is a dry run, so nothing is sent." : "No message about this alert has been made for any channel.";
  return [
    heading(h("bdi", null, alert.subject.customer ?? subjectText(alert.subject)), h("span.tags", null, state, h("bdi", null, alertRule(alert)), marks(alert)),
      /^https?:\/\//i.test(alert.runbook) && h("a.button", { key: "runbook", href: alert.runbook, target: "_blank", rel: "noreferrer" }, "Runbook"),
      Object.keys(parts).length > 0 && h("a.button", { href: link("lookup", parts) }, "Look up"),
      !alert.resolved_at && silenceButton(alert)),
    h("div.split", null,
      h("section.card", { "aria-label": "Count against the limit" }, summary(alert), plot(alert)),
      card("Details", null, details(alert))),
    card("Deliveries", null, loaded(deliveries, ({ items }) => [deliveryTable(items, unsent), pager(`alerts/${id}`, { after }, deliveries)])),
  ];
}

function summary(alert) {
  const [count, limit] = measure(alert, alert.count);
  return facts("totals", [
    ["At the last breach", [count, note(limit)]],
    ["Peak", number(alert.peak)],
    alert.resolved_at ? ["Lasted", lasted(alert)] : ["Firing for", [since(alert.started_at), lastBreach(alert)]],
  ]);
}

function details(alert) {
  const { customer, plan, key, ip, route } = alert.subject;
  const texts = { Customer: customer, Plan: plan, Key: key, Address: ip, Route: route, "First request": alert.request_id, Trace: alert.trace_id };
  return facts("details", [
    ...Object.entries(texts).map(([name, text]) => [name, text && code(text)]),
    ["Lane", alert.lane],
    ["Started", date(alert.started_at)],
    ["Resolved", alert.resolved_at && [date(alert.resolved_at), note(reasons[alert.reason])]],
    ["First window", alert.buckets && [shape(alert.buckets), h("span.unseen", null, alert.buckets.join(", "))]],
  ]);
}
