// Words for numbers and times.

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const clock = { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };
const timeOfDay = new Intl.DateTimeFormat("en", clock);
const dateAndTime = new Intl.DateTimeFormat("en", { month: "short", day: "numeric", ...clock, timeZoneName: "short" });

let serverTime = Date.now();

// Ages go by the server's clock, since the browser's may be wrong.
export const now = () => serverTime;
export const setNow = (time) => (serverTime = Date.parse(time));

export const number = whole.format;
export const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 }).format;
export const counted = (count, one, many = `${one}s`) => `${number(count)} ${count === 1 ? one : many}`;
export const time = (moment) => timeOfDay.format(new Date(moment));
export const date = (moment) => dateAndTime.format(new Date(moment));
export const sum = (items, pick) => items.reduce((total, item) => total + (pick(item) ?? 0), 0);
export const sentence = (text) => text[0].toUpperCase() + text.slice(1).replace(/\.?$/, ".");

// share never rounds to 100% from either side, since that is where an alert begins.
export function share(part) {
  if (part === Infinity) return "over";
  if (part >= 10) return `${compact(Math.floor(part))}×`;
  const percent = Math.round(part * 100);
  return `${percent === 100 ? percent + Math.sign(part - 1) : percent}%`;
}

const units = { ms: 1, s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 };

// lengthOf gives the milliseconds of a window such as 1h30m.
export const lengthOf = (text) => sum([...text.matchAll(/([\d.]+)(ms|[smhd])/g)], ([, size, unit]) => size * units[unit]);

export function span(milliseconds) {
  const seconds = Math.max(0, Math.round(milliseconds / 1000));
  const [days, hours, minutes] = [seconds / 86400, (seconds / 3600) % 24, (seconds / 60) % 60].map(Math.floor);
  if (days) return `${days}d ${hours}h`;
  if (hours) return `${hours}h ${minutes}m`;
  return minutes ? `${minutes}m ${seconds % 60}s` : `${seconds}s`;
}

export const since = (moment) => span(now() - Date.parse(moment));
export const ago = (moment) => (now() - Date.parse(moment) < 2000 ? "just now" : `${since(moment)} ago`);
export const until = (moment) => span(Date.parse(moment) - now());
