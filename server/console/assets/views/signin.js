// Asks for the token. The address is left alone, so a link to an alert still leads there afterwards.

import { keepToken } from "../api.js";
import { h } from "../dom.js";
import { code, field, form, note } from "../parts.js";

export function signIn(brand, refused, proceed) {
  function submit({ token = "", stay }, element) {
    keepToken(token, Boolean(stay));
    element.elements.token.value = "";
    return proceed();
  }
  return h("div.gate", null, brand, form({ class: "card" }, submit,
    h("h1", null, "Sign in"),
    field("Token", "token", { type: "password", required: true, autocomplete: "current-password" }),
    refused && h("p.problem", { role: "alert" }, "That token was not accepted."),
    h("label.check", null, h("input", { type: "checkbox", name: "stay" }), "Stay signed in on this device"),
    h("button.primary", null, "Sign in"),
    note("Unless the configuration sets one, it is in the file ", code("token"), " in ", code("data_dir"), ".")));
}
