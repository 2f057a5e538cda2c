// The pieces that every view is made of.

import { query } from "./api.js";
import { h } from "./dom.js";
import { ago, date, sentence } from "./format.js";

export const link = (view, parameters = {}) => `#/${view}${query(parameters)}`;
export const badge = (text, tone = "plain") => h(`span.badge.${tone}`, null, text);
export const note = (...text) => h("div.note", null, text);
export const empty = (...text) => h("p.empty", null, text);
export const code = (text) => h("bdi.code", null, text);
export const moment = (time, text = ago(time)) => h("time", { datetime: time, title: date(time) }, text);
export const laneBadge = (lane) => badge(lane, lane === "critical" ? "bad" : "plain");

// button takes a longer label where its text alone would not tell a screen reader which row it is for.
export const button = (text, onclick, label) => h("button", { type: "button", onclick, "aria-label": label }, text);

export function heading(title, subtitle, ...actions) {
  return h("div.heading", null, h("div", null, h("h1", null, title), subtitle && h("p", null, subtitle)), h("div.actions", null, actions));
}

export function card(title, aside, ...content) {
  return h("section.card", { key: title, "aria-label": title }, h("header", null, h("h2", null, title), aside), content);
}

// loaded draws a part of a page, or says why it cannot: a failure must never look like an empty list.
export function loaded(answer, draw) {
  return answer.error ? h("p.empty.failed", null, sentence(`could not be loaded: ${answer.error.message}`)) : draw(answer);
}

// table takes columns of [title, cell, class]. On a phone each row becomes a block that repeats the titles.
export function table(items, key, columns, whenEmpty) {
  if (!items.length) return empty(whenEmpty);
  const row = (item) => columns.map(([title, cell, kind]) => h("td", { class: kind, "data-title": title }, cell(item)));
  return h("table", null,
    h("thead", null, h("tr", null, columns.map(([title, , kind]) => h("th", { scope: "col", class: kind }, h("span", null, title))))),
    h("tbody", null, items.map((item) => h("tr", { key: key(item) }, row(item)))));
}

export function pager(view, parameters, page) {
  return (page.next || parameters.after) && h("footer", null,
    parameters.after && h("a", { key: "first", href: link(view, { ...parameters, after: "" }) }, "First page"),
    page.next && h("a", { key: "next", href: link(view, { ...parameters, after: page.next }) }, "Next page"));
}

// facts lists [name, value] pairs, leaving out those without a value.
export function facts(kind, pairs) {
  return h(`dl.${kind}`, null, pairs.filter(([, value]) => value).map(([name, value]) =>
    h("div", { key: name }, h("dt", null, name), h("dd", null, value))));
}

export function field(label, name, attributes) {
  return h("label.field", null, h("span", null, label),
    h("input", { name, autocomplete: "off", autocapitalize: "off", spellcheck: "false", ...attributes }));
}

// form hands its filled-in fields to submit, and shows what that throws.
export function form(attributes, submit, ...content) {
  async function onsubmit(event) {
    event.preventDefault();
    const element = event.currentTarget;
    if (element.busy) return;
    const values = [...new FormData(element)].map(([name, value]) => [name, value.trim()]).filter(([, value]) => value);
    const output = element.querySelector("output");
    element.busy = true;
    output.value = "";
    try {
      await submit(Object.fromEntries(values), element);
    } catch (error) {
      output.value = sentence(error.message);
    }
    element.busy = false;
  }
  return h("form", { ...attributes, onsubmit }, content, h("output.problem", { role: "alert" }));
}

// partsOf gives what identifies a subject: a key implies its customer, and either its plan.
export const partsOf = ({ key, customer, ip, route }) =>
  Object.fromEntries(Object.entries({ key, customer: !key && customer, ip, route }).filter(([, value]) => value));

export const subjectText = ({ customer, key, ip, route }) => [customer, key, ip, route].filter(Boolean).join(", ") || "all traffic";

// subject shows who is counted: the best name first, as a link if there is one, and the rest beneath.
export function subject({ customer, key, ip, route }, href) {
  const codes = (customer ? [route, ip, key] : [key, ip, route]).filter(Boolean).map(code);
  const [first, ...rest] = customer ? [h("bdi", null, customer), ...codes] : codes;
  return h("div.subject", null, h(href ? "a.name" : "span.name", { href }, first ?? "All traffic"),
    rest.length > 0 && note(rest.map((part, i) => [i > 0 && " · ", part])));
}

// prose sets the `commands` in the server's advice as code.
export const prose = (text) => text.split("`").map((part, i) => (i % 2 ? code(part) : part));
