// Calls /v1 with the token, which stays in this tab unless the operator asks to keep it.

const tokenName = "ratewatch-token";
const readPatience = 5_000;
const writePatience = 60_000;

export const token = () => sessionStorage.getItem(tokenName) ?? localStorage.getItem(tokenName);

export function keepToken(text, onDevice) {
  forgetToken();
  (onDevice ? localStorage : sessionStorage).setItem(tokenName, text);
}

export function forgetToken() {
  sessionStorage.removeItem(tokenName);
  localStorage.removeItem(tokenName);
}

// query spells the parameters that have a value.
export function query(parameters) {
  const text = String(new URLSearchParams(Object.entries(parameters).filter(([, value]) => value)));
  return text && `?${text}`;
}

const failure = (status, message) => Object.assign(new Error(message), { status });

// call gives the answer, or throws an Error with the server's words and its status.
export async function call(method, path, body, patience = writePatience) {
  const headers = new Headers({ "Content-Type": "application/json" });
  try {
    headers.set("Authorization", `Bearer ${token()}`);
  } catch {
    throw failure(401, "no token has such characters");
  }
  let response, text;
  try {
    response = await fetch(`v1/${path}`, { method, headers, body: JSON.stringify(body), signal: AbortSignal.timeout(patience) });
    text = await response.text();
  } catch {
    throw failure(0, "the server is not answering");
  }
  const answer = response.headers.get("Content-Type") === "application/json" ? JSON.parse(text) : null;
  if (!response.ok) throw failure(response.status, answer?.error ?? `the server answered ${response.status}`);
  return answer;
}

// read gives {error} in place of throwing, so that one failed part does not hide the rest of a page.
export function read(path, parameters = {}, body = undefined) {
  return call(body ? "POST" : "GET", path + query(parameters), body, readPatience).catch((error) => ({ error }));
}
